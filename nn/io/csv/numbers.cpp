#include "numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#ifndef __cpp_lib_to_chars
#include <locale.h>  // NOLINT(modernize-deprecated-headers): newlocale is POSIX.

#include <cstdlib>
#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif
#endif

#include "../../../tensor/formats/file.hpp"

namespace reel::core::csv {
namespace {

constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// All of `text` as a number with a decimal point, or NaN.
double parse_with_point(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
#ifdef __cpp_lib_to_chars
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? value : kNoNumber;
#else  // libc++ has from_chars only for integers.
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  if (text.empty() || text[0] == '+' || text.find_first_not_of("0123456789.eE+-") != text.npos) return kNoNumber;
  const std::string terminated(text);
  char* end = nullptr;
  const double value = strtod_l(terminated.c_str(), &end, c_locale);
  return *end == '\0' ? value : kNoNumber;
#endif
}

double parse_with_comma(Cell cell) {
  const std::size_t comma = cell.find(',');
  if (comma == Cell::npos || comma + 1 == cell.size()) return kNoNumber;
  std::string with_point(cell);
  with_point[comma] = '.';
  return parse_with_point(with_point);
}

/// Such as 1.234 or 12,500, but not 0.123 or 1234.567.
bool could_be_thousands(Cell cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const std::size_t mark = cell.find_first_of(".,");
  return mark >= 1 && mark <= 3 && cell[0] != '0' && cell.size() == mark + 4 &&
         std::ranges::all_of(cell.substr(mark + 1), is_digit);
}

}  // namespace

double number_in(Cell cell) {
  double value = parse_with_point(cell);
  if (!std::isfinite(value)) value = parse_with_comma(cell);
  return std::isfinite(value) ? value : NAN;
}

bool is_missing(Cell cell) {
  constexpr std::string_view kSpellings[] = {"",    "?",    "na",      "n/a",     "<na>",  "nan",    "-nan", "null",
                                             "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"};
  return cell.size() < 8 && std::ranges::count(kSpellings, lowercase(cell)) > 0;
}

Numbers::Numbers(const Document& document, char delimiter, const data::CsvOptions& options)
    : document_(document), delimiter_(delimiter), dtype_(options.dtype), mark_(options.decimal), settled_(mark_) {}

double Numbers::read(Cell cell, std::size_t column, const char* advice) {
  char mark = mark_.value_or('.');
  double value = mark == '.' ? parse_with_point(cell) : parse_with_comma(cell);
  if (std::isnan(value)) {
    mark = mark == '.' ? ',' : '.';
    value = mark == '.' ? parse_with_point(cell) : parse_with_comma(cell);
  }
  if (!std::isfinite(value)) fail_no_number(cell, column, advice);
  if (dtype_ == DType::f32 && std::abs(value) > std::numeric_limits<float>::max()) {
    document_.fail_at(cell, column, "{} is too large for f32", excerpt(cell));
  }
  if (!settled_ || mark != mark_) note_mark(cell, column);
  if (settled_ && mark == mark_ && mark != delimiter_) scanned_mark_ = mark;
  return value;
}

void Numbers::note_mark(Cell cell, std::size_t column) {
  const auto* const found = std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
  if (found == cell.end()) return;
  if (!mark_) {
    mark_ = *found;
    first_marked_ = cell;
    first_column_ = column;
  }
  if (*found != *mark_) {
    const std::string source = first_marked_.empty()
                                   ? "the option `decimal`"
                                   : text("{} on line {}", excerpt(first_marked_), document_.line_of(first_marked_));
    document_.fail_at(cell, column,
                      "{} has a '{}', but {} has the decimal mark '{}'. Use one mark, and none between thousands.",
                      excerpt(cell), *found, source, *mark_);
  }
  // Semicolons suggest a country where a point separates thousands.
  settled_ = (*mark_ == '.' && delimiter_ != ';') || !could_be_thousands(cell) || settled_;
}

void Numbers::require_settled() const {
  if (!mark_ || settled_) return;
  document_.fail_at(first_marked_, first_column_,
                    "in {0}, the '{1}' could mark decimals or thousands, and no other number tells. For decimals, set "
                    "`decimal` to '{1}'. For thousands, save the file without that mark.",
                    excerpt(first_marked_), *mark_);
}

void Numbers::fail_no_number(Cell cell, std::size_t column, const char* advice) const {
  if (cell.empty()) document_.fail_at(cell, column, "the value is missing");
  if (is_missing(cell)) document_.fail_at(cell, column, "the value is missing: the cell holds {}", excerpt(cell));
  if (std::ranges::any_of(cell, is_digit)) {
    document_.fail_at(
        cell, column,
        "{} is not a plain, finite number such as -1234.5, with no unit and no mark between thousands. {}",
        excerpt(cell), advice);
  }
  document_.fail_at(cell, column, "{} is not a finite number. {}", excerpt(cell), advice);
}

}  // namespace reel::core::csv
