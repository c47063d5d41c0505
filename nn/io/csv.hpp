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

struct CsvOptions {
  /// The column to predict: its name, in any letter case, or its number from 1. By default the last.
  std::string label = {};
  Labels labels = Labels::automatic;
  /// Columns to leave out, by name or number. All others are features.
  std::vector<std::string> ignore = {};
  /// Of the features, and of labels that are numbers.
  DType dtype = DType::f32;

  // These settle what the file leaves open. A message says when one is needed.
  std::optional<bool> header = {};
  std::optional<char> delimiter = {};
  std::optional<char> decimal = {};
  /// Lines to pass over at the top.
  int64_t skip_lines = 0;
};

struct Table {
  Tensor x;  ///< (rows, features).
  Tensor y;  ///< (rows): i64 indices into `class_names`, or numbers if that is empty.
  /// Without a header, each is its column's number.
  std::vector<std::string> feature_names;
  std::string label_name;
  /// Sorted, so they do not depend on the order of the rows.
  std::vector<std::string> class_names;
};

/// Reads a UTF-8 table of up to 4 GiB, as spreadsheets and programs save it. A missing value, a cell that is no number
/// and anything ambiguous are errors that give the line and column.
Table read_csv(const std::string& path, const CsvOptions& options = {});
/// The same for text in memory.
Table parse_csv(std::string_view text, const CsvOptions& options = {});

}  // namespace reel::data
