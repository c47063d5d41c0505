#pragma once

#include <nlohmann/json.hpp>

#include "../../../tensor/formats/file.hpp"
#include "cells.hpp"

namespace reel::detail::core::csv {

inline constexpr std::size_t kMostColumns = 1 << 20;

inline bool is_utf8(Cell cell) try {
  return std::ranges::all_of(cell, [](unsigned char c) { return c < 0x80; }) || !nlohmann::json(cell).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

/// A place in the text, which it splits into cells as RFC 4180 does.
struct Cursor {
  Cell text, source;  ///< `source` is how messages name the text.
  const char *at = text.data(), *end = at + text.size();
  char delimiter = ',', decimal = 0;  ///< `decimal` is 0 until the mark is certain.
  bool keeps_empty_cells =
      false;  ///< Whether a row of only delimiters counts. Spreadsheets write those for blank rows.

  bool ends_cell(const char* p) const { return p == end || *p == delimiter || *p == '\n' || *p == '\r'; }
  /// Whether a line ends with this byte. CRLF ends with its second.
  bool ends_line(const char* p) const { return *p == '\n' || (*p == '\r' && (p + 1 == end || p[1] != '\n')); }

  /// Moves past blank rows. False at the end of the text.
  bool next_row() {
    for (const char* p = at; p != end; p += Cell(p, end).starts_with("\"\"") ? 2 : 1) {
      if (*p == '\n' || *p == '\r') at = p + 1;
      if (*p == delimiter && keeps_empty_cells) return true;
      if (!ends_cell(p) && *p != ' ' && *p != '\t' && !Cell(p, end).starts_with("\"\"")) return true;
    }
    return false;
  }

  /// Reads a cell, and stops at what ends it.
  Cell cell(std::size_t column) {
    const auto stop_from = [&](const char* p) { return std::find_if(p, end, [&](auto& c) { return ends_cell(&c); }); };
    const char* const start = std::exchange(at, stop_from(at));
    Cell cell = trimmed({start, at});
    if (cell.starts_with('"')) {
      const Cell rest(cell.data() + 1, end);
      std::size_t closing = rest.find('"');
      while (closing != Cell::npos && rest.substr(closing + 1).starts_with('"')) closing = rest.find('"', closing + 2);
      if (closing == Cell::npos) fail_at(rest, column, "this quote is never closed");
      at = stop_from(&rest[closing] + 1), cell = trimmed(rest.substr(0, closing));
      if (!trimmed({&rest[closing] + 1, at}).empty()) fail_at(rest, column, "text follows the closing quote");
    }
    if (column >= kMostColumns) fail_at(cell, column, "the limit is {} columns", kMostColumns);
    if (!is_utf8(cell)) fail_at(cell, column, "the text is not UTF-8. Save the file as CSV in UTF-8.");
    return cell;
  }

  /// A short cut for a cell such as -12.5 at `start`, which it moves to the cell's end. Most cells are of this kind,
  /// and from_chars alone is too slow. False for any other.
  [[gnu::always_inline]] bool read_plain_number(const char*& start, double& value) const {
    static constexpr double kTens[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    if (end - start < 34) return false;
    const char *const first = start + (*start == '-' ? 1 : 0), *const limit = first + 30, *p = first;
    uint64_t digits = 0;
    for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
    if (p == first) return false;
    value = static_cast<double>(digits);
    if (*p == decimal && *p != delimiter && *p != 0) {
      const char* const fraction = ++p;
      for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
      if (p == fraction) return false;
      if (p - first <= 15) value = static_cast<double>(digits) / kTens[p - fraction];  // Exact operands: one rounding.
    }
    if (!ends_cell(p)) return false;
    if (p - first > 15) value = number_in({first, p});
    value = start == first ? value : -value, start = p;
    return true;
  }

  int64_t line_of(Cell cell) const {
    return 1 + std::ranges::count_if(text.substr(0, cell.data() - text.data()), [&](auto& c) { return ends_line(&c); });
  }
  std::string cite(Cell cell) const { return core::text("{} on line {}", excerpt(cell), line_of(cell)); }
  template <class... Args>
  [[noreturn]] void fail_at(Cell cell, std::size_t column, Format<Args...> format, const Args&... args) const {
    fail("{}: line {}, column {}: {}", source, line_of(cell), column + 1, core::text<Args...>(format, args...));
  }
};

}  // namespace reel::detail::core::csv
