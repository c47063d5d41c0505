#pragma once

// The words of a column of text, which become the categories of a feature or the classes of the label.

#include <unordered_map>

#include "numbers.hpp"

namespace reel::detail::core::csv {

struct Categories {
  std::vector<Cell> words;  ///< Until all rows are read, a word stands as its index here.
  std::unordered_map<Cell, std::size_t> indices;

  /// Gives the names in sorted order, and replaces each index in `values` with its word's place among them. Two
  /// spellings of one name are an error.
  std::vector<std::string> sort(const Cursor& in, std::size_t column, Numbers& numbers,
                                std::vector<double>& values) const;
};

}  // namespace reel::detail::core::csv
