#pragma once

// The data: images, or the user's own table.

#include <algorithm>
#include <bit>
#include <reel/reel.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "options.hpp"

struct Problem {
  reel::data::Dataset train;
  reel::data::Dataset test;
  std::vector<std::string> class_names;
  std::string description;
  int64_t missing_values = 0;  ///< Cells of a table, which stay NaN until the model fills them.

  int64_t classes() const { return std::ssize(class_names); }
};

inline Problem load_images(const std::string& folder) {
  const auto [train, test] = reel::data::load_mnist(folder);
  if (train.x.numel() == 0 || test.x.numel() == 0) {
    throw reel::Error("'" + folder + "' needs images both for training and for testing");
  }
  const std::string size = std::to_string(train.x.size(2)) + " by " + std::to_string(train.x.size(3));
  Problem problem{train, test, {}, "images of " + size + " pixels"};
  const int64_t last_class = std::max(train.y.max().item<int64_t>(), test.y.max().item<int64_t>());
  for (int64_t i = 0; i <= last_class; ++i) problem.class_names.push_back(std::to_string(i));
  return problem;
}

/// Sets a random fifth of each class aside for the test, to the nearest row.
inline reel::data::Splits split_by_class(const reel::data::Dataset& all, int64_t classes) {
  const auto labels = all.y.to_vector<int64_t>();
  std::vector<int64_t> seen(classes), train, test;
  for (const int64_t row : reel::randperm(all.size()).to_vector<int64_t>()) {
    (seen[labels[row]]++ % 5 == 2 ? test : train).push_back(row);
  }
  if (test.empty())
    throw reel::Error("no class has 3 rows, so none is left for the test. Is --label the right column?");
  const auto take = [&](const std::vector<int64_t>& rows) -> reel::data::Dataset {
    const reel::Tensor index = reel::from_data(rows, {std::ssize(rows)});
    return {reel::index_select(all.x, 0, index), reel::index_select(all.y, 0, index)};
  };
  return {take(train), take(test)};
}

/// Reads a table. Where a message names one of read_csv's options, it names this program's flag instead.
inline reel::data::Table read_table(const std::string& path, const reel::data::CsvOptions& format) {
  constexpr std::pair<std::string_view, std::string_view> kFlags[] = {{"read_csv: ", ""},
                                                                      {"`ignore`", "--ignore"},
                                                                      {"`categorical`", "--categorical"},
                                                                      {"`header`", "--header or --no-header"},
                                                                      {"`delimiter`", "--delimiter"},
                                                                      {"`decimal`", "--decimal"},
                                                                      {"`skip_lines`", "--skip-lines"}};
  try {
    return reel::data::read_csv(path, format);
  } catch (const reel::Error& error) {
    std::string message = error.what();
    for (const auto& [option, flag] : kFlags) {
      for (std::size_t at = 0; (at = message.find(option, at)) != std::string::npos;)
        message.replace(at, option.size(), flag);
    }
    throw reel::Error(message);
  }
}

/// A missing category is NaN in each of its features, but counts once.
inline int64_t count_missing(const reel::data::Table& table) {
  const auto counts = reel::isnan(table.x).to(reel::DType::i64).sum(0).to_vector<int64_t>();
  int64_t total = 0;
  for (std::size_t feature = 0; const auto& column : table.columns) {
    total += counts[feature];
    feature += std::max<std::size_t>(column.categories.size(), 1);
  }
  return total;
}

inline Problem load_table(const Options& options) {
  constexpr int64_t kMostClasses = 1000;
  // f64, since f32 would blur a column such as a timestamp before it is standardised.
  reel::data::CsvOptions format{.label = options.label,
                                .labels = reel::data::Labels::classes,
                                .ignore = options.ignore,
                                .dtype = reel::DType::f64,
                                .header = options.header,
                                .skip_lines = options.skip_lines,
                                .missing = reel::data::Missing::nan,
                                .categorical = options.categorical};
  if (!options.delimiter.empty()) format.delimiter = options.delimiter[0];
  if (!options.decimal.empty()) format.decimal = options.decimal[0];
  const reel::data::Table table = read_table(options.data, format);

  const int64_t classes = std::ssize(table.class_names);
  if (classes < 2 || classes > kMostClasses) {
    throw reel::Error("a classifier needs 2 to " + std::to_string(kMostClasses) + " classes, but column '" +
                      table.label_name + "' has " + std::to_string(classes) + ". Is --label the right column?");
  }
  if (table.x.size(1) == 0) throw reel::Error("there is no column to learn from besides '" + table.label_name + "'");
  const auto [train, test] = split_by_class({table.x, table.y}, classes);
  return {train, test, table.class_names,
          "rows of " + std::to_string(table.x.size(1)) + " features, labelled by '" + table.label_name + "'",
          count_missing(table)};
}

inline Problem load_problem(const Options& options) {
  return options.is_table() ? load_table(options) : load_images(options.data);
}

/// A hash of the training set, small enough for a double, by which a checkpoint knows its data.
inline double fingerprint(const Problem& problem) {
  uint64_t hash = 0;
  for (const reel::Tensor& part : {problem.train.x, problem.train.y}) {
    for (const reel::Tensor& rows : part.split(256)) {
      for (const double value : rows.to_vector<double>()) {
        hash = std::rotl(hash ^ std::bit_cast<uint64_t>(value), 29) * 0x9e3779b97f4a7c15;
      }
    }
  }
  return static_cast<double>(hash >> 12);
}
