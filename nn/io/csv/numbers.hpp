#pragma once

// The numbers in a table's cells, whatever the locale.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "../csv.hpp"
#include "rows.hpp"

namespace reel::core::csv {

/// Its value, with either decimal mark, or NaN if it is no finite number.
double number_in(Cell cell);
inline bool is_number(Cell cell) { return !std::isnan(number_in(cell)); }
/// Whether it is empty, or one of the ways in which programs write "no value".
bool is_missing(Cell cell);

/// Reads the numbers of one file, which must agree on the decimal mark.
class Numbers {
 public:
  Numbers(const Document& document, char delimiter, const data::CsvOptions& options);
  /// The value, or an error that ends with `advice` if the cell holds text.
  double read(Cell cell, std::size_t column, const char* advice);
  /// Reads the commonest numbers, such as -12.5, from the start of a text, and returns where it stopped. It leaves to
  /// `read` all that needs a check.
  const char* scan(const char* start, const char* end, double& value) const {
    const bool negative = start != end && *start == '-';
    const char* const digits = start + (negative ? 1 : 0);
    const char* const limit = digits + std::min<std::ptrdiff_t>(end - digits, std::size(kPowersOfTen));
    uint64_t whole = 0, fraction = 0;
    const char* stop = std::from_chars(digits, limit, whole).ptr;
    if (stop == digits) return start;
    double scale = 1;
    if (stop != limit && *stop == scanned_mark_) {
      const char* const first = stop + 1;
      stop = std::from_chars(first, limit, fraction).ptr;
      if (stop == first) return start;
      scale = kPowersOfTen[stop - first];
    }
    // Both sides are exact, so the quotient is the nearest double.
    value = (static_cast<double>(whole) * scale + static_cast<double>(fraction)) / (negative ? -scale : scale);
    return stop;
  }
  /// Throws if the mark could have been one between thousands, everywhere.
  void require_settled() const;

 private:
  static constexpr double kPowersOfTen[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                            1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};

  void note_mark(Cell cell, std::size_t column);
  [[noreturn]] void fail_no_number(Cell cell, std::size_t column, const char* advice) const;

  const Document& document_;
  char delimiter_;
  DType dtype_;
  std::optional<char> mark_;
  bool settled_;
  char scanned_mark_ = '0';  ///< Until the mark is settled a digit, which never follows the digits.
  Cell first_marked_;        ///< Empty if the options gave the mark.
  std::size_t first_column_ = 0;
};

}  // namespace reel::core::csv
