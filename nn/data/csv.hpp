#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../../autograd/tensor.hpp"

namespace reel::data {

enum class Labels : uint8_t {
  automatic,  ///< Numbers if all are numbers, and classes if none is.
  classes,    ///< Also if they are numbers: 3, 5 and 7 become classes 0, 1 and 2.
  numbers,
};

enum class Missing : uint8_t {
  error,
  nan,  ///< In all features of its column. A missing class is still an error.
};

struct Table {
  Tensor x;  ///< (rows, features).
  Tensor y;  ///< (rows): i64 indices into `class_names`, or numbers if that is empty.
  /// A column's name, or its number without a header. A category's is `column=category`.
  std::vector<std::string> feature_names;
  std::string label_name;
  /// Sorted, so they do not depend on the order of the rows.
  std::vector<std::string> class_names;

  /// A column of the file, which gives one feature, or one per category.
  struct Column {
    std::string name;
    std::vector<std::string> categories = {};  ///< Empty for numbers.
  };
  std::vector<Column> columns = {};  ///< Those that the features come from, in their order.
};

struct CsvOptions {
  /// The column to predict: its name, in any letter case, or its number from 1. By default the last.
  std::string label = {};
  Labels labels = Labels::automatic;
  /// Columns to leave out, by name or number. All others are features.
  std::vector<std::string> ignore = {};
  /// Of the features, and of labels that are numbers.
  DType dtype = default_dtype();

  // These settle what the file leaves open. A message says when one is needed.
  std::optional<bool> header = {};
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};
  /// Lines to pass over at the top.
  int64_t skip_lines = 0;

  /// What an empty cell, `NA` and the like become.
  Missing missing = Missing::error;

  /// Columns that are categories whatever they hold, such as codes or `<18`, by name or number.
  std::vector<std::string> categorical = {};

  /// An earlier table, such as the training rows. The result has its features and classes, in its order. Columns are
  /// matched by name, and a category or class that it lacks is an error.
  std::optional<Table> like = {};
};

/// Reads a UTF-8 table of up to 4 GiB, as spreadsheets and programs save it. A column of text becomes one feature
/// per category. Anything ambiguous is an error that gives the line and column. docs/tables.md has the rules.
Table read_csv(const std::string& path, const CsvOptions& options = {});
/// The same for text in memory.
Table parse_csv(std::string_view text, const CsvOptions& options = {});

}  // namespace reel::data
