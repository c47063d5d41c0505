#pragma once

// The numbers in a table's cells, whatever the locale.

#include <optional>

#include "../csv.hpp"
#include "rows.hpp"

namespace reel::core::csv {

/// Whether it is a finite number, with either decimal mark.
bool is_number(Cell cell);
/// Whether it is empty, or one of the ways in which programs write "no value".
bool is_missing(Cell cell);

/// Reads the numbers of one file, which must agree on the decimal mark.
class Numbers {
 public:
  Numbers(const Document& document, char delimiter, const data::CsvOptions& options);
  /// The value, or an error that ends with `advice` if the cell holds text.
  double read(Cell cell, std::size_t column, const char* advice);
  /// Throws if the mark could have been one between thousands, everywhere.
  void require_settled() const;

 private:
  void note_mark(Cell cell, std::size_t column);
  [[noreturn]] void fail_no_number(Cell cell, std::size_t column, const char* advice) const;

  const Document& document_;
  char delimiter_;
  DType dtype_;
  std::optional<char> mark_;
  bool settled_;
  Cell first_marked_;  ///< Empty if the options gave the mark.
  std::size_t first_column_ = 0;
};

}  // namespace reel::core::csv
