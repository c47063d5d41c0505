#pragma once

// The data: images, or the user's own table.

#include <algorithm>
#include <bit>
#include <reel/reel.hpp>
#include <string>
#include <vector>

#include "options.hpp"

struct Problem {
  reel::data::Dataset train;
  reel::data::Dataset test;
  std::vector<std::string> class_names;
  std::string description;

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

inline Problem load_table(const Options& options) {
  constexpr int64_t kMostClasses = 1000;
  // f64, since f32 would blur a column such as a timestamp before it is standardised.
  reel::data::CsvOptions format{.label = options.label,
                                .labels = reel::data::Labels::classes,
                                .ignore = options.ignore,
                                .dtype = reel::DType::f64,
                                .header = options.header,
                                .skip_lines = options.skip_lines};
  if (!options.delimiter.empty()) format.delimiter = options.delimiter[0];
  if (!options.decimal.empty()) format.decimal = options.decimal[0];
  const reel::data::Table table = reel::data::read_csv(options.data, format);

  const int64_t classes = std::ssize(table.class_names);
  if (classes < 2 || classes > kMostClasses) {
    throw reel::Error("a classifier needs 2 to " + std::to_string(kMostClasses) + " classes, but column '" +
                      table.label_name + "' has " + std::to_string(classes) + ". Is --label the right column?");
  }
  if (table.x.size(1) == 0) throw reel::Error("there is no column to learn from besides '" + table.label_name + "'");
  const auto [train, test] = split_by_class({table.x, table.y}, classes);
  return {train, test, table.class_names,
          "rows of " + std::to_string(table.x.size(1)) + " features, labelled by '" + table.label_name + "'"};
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
