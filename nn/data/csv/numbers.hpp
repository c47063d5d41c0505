#pragma once

#include <cmath>
#include <limits>

#include "../csv.hpp"
#include "cursor.hpp"

namespace reel::detail::core::csv {

/// Reads the numbers of one file, which must fit the dtype and agree on the decimal mark.
class Numbers {
 public:
  Numbers(const Cursor& in, const data::CsvOptions& options)
      : in_(in), dtype_(options.dtype), mark_(options.decimal.value_or(0)), settled_mark_(mark_) {}

  /// The decimal mark, or 0 until one is seen.
  char mark() const { return mark_; }

  /// Reads a cell such as -12.5, which needs no checks. Most are of this kind, and from_chars alone is too slow.
  bool read_plain(const char*& at, double& value) const {
    static constexpr double kTens[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    if (in_.end - at < 34) return false;
    const char *const first = at + (*at == '-' ? 1 : 0), *const limit = first + 30, *p = first;
    uint64_t digits = 0;
    for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
    if (p == first) return false;
    value = static_cast<double>(digits);
    if (*p == settled_mark_ && *p != in_.delimiter && *p != 0) {
      const char* const fraction = ++p;
      for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
      if (p == fraction) return false;
      if (p - first <= 15) value = static_cast<double>(digits) / kTens[p - fraction];  // Exact operands: one rounding.
    }
    if (!in_.ends_cell(p)) return false;
    if (p - first > 15) value = number_in({first, p});
    value = at == first ? value : -value, at = p;
    return true;
  }

  /// For any other number. Returns `value`, which is that of `cell`.
  double check(Cell cell, std::size_t column, double value) {
    if (dtype_ == DType::f32 && std::abs(value) > std::numeric_limits<float>::max())
      in_.fail_at(cell, column, "{} is too large for f32", excerpt(cell));
    const Cell digits = cell.substr(cell[0] == '-' || cell[0] == '+' ? 1 : 0);
    const std::size_t at = digits.find_first_of(".,");
    if (at == Cell::npos || digits[at] == settled_mark_) return value;
    if (mark_ == 0) mark_ = digits[at], marked_ = cell, marked_column_ = column;
    if (digits[at] != mark_)
      in_.fail_at(cell, column, "{} has a '{}', but {} has '{}'. Use one decimal mark, and none between thousands.",
                  excerpt(cell), digits[at], marked_.empty() ? "the option `decimal`" : in_.cite(marked_), mark_);
    // Such as 12,500, but not 0,125 or 1234,567. Semicolons suggest a country where a point separates thousands.
    const bool could_be_thousands =
        at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4 && digits.find_first_of("eE") == Cell::npos;
    if (!could_be_thousands || (mark_ == '.' && in_.delimiter != ';')) settled_mark_ = mark_;
    return value;
  }

  /// For the end of the file, by when some number must have shown what its mark means.
  void require_settled_mark() const {
    if (mark_ == settled_mark_) return;
    in_.fail_at(marked_, marked_column_,
                "in {0}, the '{1}' could mark decimals or thousands. For decimals, set `decimal` to '{1}'.",
                excerpt(marked_), mark_);
  }

 private:
  Cursor in_;  ///< For its text and delimiter. Through a reference, each cell would take one more load.
  DType dtype_;
  char mark_, settled_mark_;  ///< The decimal mark once seen, and once certain.
  Cell marked_;               ///< The first number with a mark.
  std::size_t marked_column_ = 0;
};

}  // namespace reel::detail::core::csv
