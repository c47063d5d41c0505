#pragma once

#include "../../../tensor/formats/file.hpp"
#include "cells.hpp"

namespace reel::detail::core::csv {

inline constexpr std::size_t kMostColumns = 1 << 20;

/// A place in the text, which it splits into cells as RFC 4180 does.
struct Cursor {
  Cell text, source;  ///< `source` is how messages name the text.
  const char *at = text.data(), *end = at + text.size();
  char delimiter = ',';

  bool ends_cell(const char* p) const { return p == end || *p == delimiter || *p == '\n' || *p == '\r'; }
  /// Whether a line ends with this byte. CRLF ends with its second.
  bool ends_line(const char* p) const { return *p == '\n' || (*p == '\r' && (p + 1 == end || p[1] != '\n')); }

  /// Moves past blank rows. False at the end of the text.
  bool next_row();
  /// Reads a cell, and stops at what ends it.
  Cell cell(std::size_t column);

  int64_t line_of(Cell cell) const;
  std::string cite(Cell cell) const { return core::text("{} on line {}", excerpt(cell), line_of(cell)); }
  template <class... Args>
  [[noreturn]] void fail_at(Cell cell, std::size_t column, Format<Args...> format, const Args&... args) const {
    fail("{}: line {}, column {}: {}", source, line_of(cell), column + 1, core::text<Args...>(format, args...));
  }
};

}  // namespace reel::detail::core::csv
