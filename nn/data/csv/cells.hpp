#pragma once

// What the text of one cell says.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>
#include <string>

namespace reel::detail::core::csv {

/// A cell's text within the file, without quotes and spaces around it. Its address gives its line.
using Cell = std::string_view;

inline Cell trimmed(Cell text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

/// With each doubled quote as one.
inline std::string unescaped(Cell cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1) text += cell[i];
  return text;
}

/// Unlike `std::tolower`, it is the same in every locale.
inline char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
inline bool same_word(Cell a, Cell b) { return std::ranges::equal(a, b, {}, lower, lower); }
inline bool is_one_of(Cell cell, std::initializer_list<Cell> words) {
  return std::ranges::any_of(words, [&](Cell word) { return same_word(cell, word); });
}

inline bool is_missing(Cell cell) {
  return is_one_of(cell, {"", "?", "na", "n/a", "<na>", "nan", "-nan", "null", "\\n", "#n/a", "#name?"}) ||
         (cell.starts_with('#') && cell.ends_with('!'));  // A spreadsheet's error, such as #DIV/0!.
}

/// Its value, with either decimal mark, or NaN if it is no finite number.
inline double number_in(Cell cell) {
  if (cell.empty() || cell[0] > '9' || cell.back() == ',') return NAN;
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  std::string copy;
  if (const std::size_t comma = cell.find(','); comma != Cell::npos) copy = cell, copy[comma] = '.', cell = copy;
  double value = NAN;
#ifdef __cpp_lib_to_chars
  const bool is_whole = std::from_chars(cell.data(), cell.data() + cell.size(), value).ptr == cell.data() + cell.size();
#else  // libc++ has from_chars only for integers.
  std::istringstream stream{std::string(cell)};
  stream.imbue(std::locale::classic());
  const bool is_whole = cell.find_first_of("xX") == Cell::npos && stream >> value && stream.eof();
#endif
  return is_whole && std::isfinite(value) ? value : NAN;
}
inline bool is_number(Cell cell) { return !std::isnan(number_in(cell)); }
inline bool is_value(Cell cell) { return is_number(cell) || is_one_of(cell, {"true", "false"}); }

/// Whether it starts with a digit after any sign or currency, as amounts and dates do, or is an infinity.
inline bool is_quantity(Cell cell) {
  // Intervals such as (0, 5] name categories, but (1,200) is an accountant's negative amount.
  const Cell comma = cell.starts_with('[') || cell.ends_with(']') ? "," : ", ";
  if (cell.find_first_of("([") == 0 && cell.find_last_of(")]") == cell.size() - 1 && cell.find(comma) != Cell::npos)
    return false;
  cell.remove_prefix(std::min(cell.find_first_not_of("+-<>=~(.' "), cell.size()));
  const std::size_t first = cell.find_first_of("0123456789"), stop = cell.find_last_of("0123456789") + 1;
  if (first == Cell::npos) return is_one_of(cell, {"inf", "infinity"});
  const Cell sign = cell.substr(0, std::min(first, cell.find_first_of(" .-"))), digits(&cell[first], stop - first);
  // So do ranges such as 18-25, and ordinals such as 1st.
  if (std::ranges::count(digits, '-') == 1 || is_one_of(cell.substr(stop), {"st", "nd", "rd", "th"})) return false;
  // The signs of Unicode's currency block, such as the euro's, start with the bytes E2 82.
  return sign.ends_with('$') || sign.starts_with("\xE2\x82") ||
         is_one_of(sign, {"", "£", "¥", "￥", "\u2212", "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "Rs", "kr"});
}

/// What is left of a name without the slips of typing: letter case, width, spaces and a final full stop.
inline std::string without_slips(Cell name) {
  if (name.size() == 1) return std::string(name);  // Both a and A may well be classes.
  std::string bare;
  for (name.remove_suffix(name.ends_with('.') ? 1 : 0); !name.empty();) {
    const bool is_wide = name >= "\uFF01" && name < "\uFF5F", is_nbsp = name.starts_with("\u00A0");
    const char c = is_wide ? static_cast<char>(' ' + (name[1] & 1) * 64 + (name[2] & 63)) : name[0];
    if (c != ' ' && !is_nbsp) bare += lower(c);
    name.remove_prefix(is_wide ? 3 : is_nbsp ? 2 : 1);
  }
  return bare;
}

/// A name's ASCII without the letters that carry a combining accent, whose first byte is CC. Both forms of é vanish.
inline std::string outline_of(Cell name) {
  std::string outline;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if ((name[i] & 0x80) == 0 && !name.substr(i + 1).starts_with('\xCC')) outline += name[i];
  }
  return outline;
}

}  // namespace reel::detail::core::csv
