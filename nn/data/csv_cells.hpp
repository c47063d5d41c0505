#pragma once

// Splits a table's text into cells: RFC 4180, with any line ends and with spaces around cells.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "../../tensor/formats/file.hpp"
#include "csv.hpp"

namespace reel::core::csv {

/// A cell's text within the file, without quotes and spaces around it. Its address gives its line.
using Cell = std::string_view;
inline constexpr std::size_t kMostColumns = 1 << 20;

inline Cell trimmed(Cell text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

inline std::string unescaped(Cell cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1) text += cell[i];
  return text;
}

/// Of ASCII letters only, so in any locale.
inline char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
inline bool same_word(Cell a, Cell b) { return std::ranges::equal(a, b, {}, lower, lower); }

inline bool is_missing(Cell cell) {
  static constexpr Cell kSpellings[] = {"",    "?",    "na",      "n/a",     "<na>",  "nan",    "-nan",  "null",
                                        "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"};
  return cell.size() < 8 && std::ranges::any_of(kSpellings, [&](Cell spelling) { return same_word(cell, spelling); });
}

/// Its value, with either decimal mark, or NaN if it is no finite number.
double number_in(Cell cell);
inline bool is_number(Cell cell) { return !std::isnan(number_in(cell)); }
/// Whether it is a number with a unit, a currency or marks between thousands, or is a date or an infinity.
bool is_quantity(Cell cell);

/// A place in the text.
struct Cursor {
  Cell text;
  std::string_view source;  ///< How messages name the text.
  const char *at = text.data(), *end = at + text.size();
  char delimiter = ',';

  bool ends_cell(const char* p) const { return p == end || *p == delimiter || *p == '\n' || *p == '\r'; }
  /// Whether a line ends with this byte. CRLF ends with its second.
  bool ends_line(const char* p) const { return *p == '\n' || (*p == '\r' && (p + 1 == end || p[1] != '\n')); }
  /// Moves past what ends a cell. False if that also ends the row.
  bool next_cell() { return at != end && *std::exchange(at, at + 1) == delimiter; }

  /// Moves past blank rows. False at the end of the text.
  bool next_row() {
    for (const char* p = at; p != end; ++p) {
      if (*p == '\n' || *p == '\r') {
        at = p + 1;
      } else if (Cell(p, end).starts_with("\"\"")) {
        ++p;
      } else if (*p != delimiter && *p != ' ' && *p != '\t') {
        return true;
      }
    }
    return false;
  }

  Cell cell(std::size_t column) {
    const auto up_to_end = [&](const char* start) {
      const char* stop = start;
      while (!ends_cell(stop)) ++stop;
      at = stop;
      return trimmed({start, stop});
    };
    const Cell plain = up_to_end(at);
    if (column >= kMostColumns) fail_at(plain, column, "the limit is {} columns", kMostColumns);
    if (!plain.starts_with('"')) return plain;
    const Cell rest(plain.data() + 1, end);
    std::size_t closing = rest.find('"');
    while (closing != Cell::npos && rest.substr(closing + 1).starts_with('"')) closing = rest.find('"', closing + 2);
    if (closing == Cell::npos) fail_at(rest, column, "this quote is never closed");
    if (!up_to_end(&rest[closing] + 1).empty())
      fail_at(rest, column, "text follows the closing quote. Is one missing?");
    return trimmed(rest.substr(0, closing));
  }

  void require_utf8(Cell cell, std::size_t column) const;
  int64_t line_of(Cell cell) const {
    return 1 + std::ranges::count_if(text.substr(0, cell.data() - text.data()),
                                     [&](const char& c) { return ends_line(&c); });
  }
  template <class... Args>
  [[noreturn]] void fail(Format<Args...> format, const Args&... args) const {
    throw Error(std::string(source) + ": " + core::text<Args...>(format, args...));
  }
  template <class... Args>
  [[noreturn]] void fail_at(Cell cell, std::size_t column, Format<Args...> format, const Args&... args) const {
    fail("line {}, column {}: {}", line_of(cell), column + 1, core::text<Args...>(format, args...));
  }
};

enum class Role : uint8_t { feature, label, ignored, blank };

struct Layout {
  std::vector<std::string> names;
  std::vector<Role> roles;
  std::size_t label = 0;
  bool has_header = false;
};

/// Sets the cursor's delimiter, and moves it to the first row of data.
Layout find_layout(Cursor& cursor, const data::CsvOptions& options);

}  // namespace reel::core::csv
