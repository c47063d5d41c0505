#pragma once

// Splits text into rows of cells: RFC 4180, with any line ends and with spaces around cells.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "../../../tensor/fail.hpp"

namespace reel::core::csv {

/// A cell's text within the file, without quotes and spaces around it. Its address gives its line.
using Cell = std::string_view;
/// The cells up to the last that is not empty.
using Row = std::vector<Cell>;

inline constexpr std::size_t kMostColumns = 1 << 20;

/// The whole file, and how messages name it.
struct Document {
  std::string_view text;
  std::string label;

  int64_t line_of(Cell cell) const;
  template <class... Args>
  [[noreturn]] void fail(Format<Args...> format, const Args&... args) const {
    throw Error(label + ": " + core::text<Args...>(format, args...));
  }
  template <class... Args>
  [[noreturn]] void fail_at(Cell cell, std::size_t column, Format<Args...> format, const Args&... args) const {
    fail("line {}, column {}: {}", line_of(cell), column + 1, core::text<Args...>(format, args...));
  }
};

class Rows {
 public:
  Rows(const Document& document, char delimiter, int64_t skip_lines);
  /// Reads the next row that is not blank. False at the end.
  bool next(Row& row) {
    return next(row, [](std::size_t, const char* at, const char*) { return at; });
  }
  /// `scan(column, at, end)` reads on from the start of each cell, and returns where it stopped. If the cell ends
  /// there, its bytes are not looked at again.
  template <class Scan>
  bool next(Row& row, Scan scan) {
    row.clear();
    while (row.empty() && at_ != end_) {
      do {
        const char* const start = at_;
        at_ = scan(row.size(), start, end_);
        if (at_ != start && at_cell_end()) {
          row.emplace_back(start, at_);
        } else {
          at_ = start;
          row.push_back(cell(row.size()));
        }
      } while (row_goes_on());
      while (!row.empty() && row.back().empty()) row.pop_back();
    }
    return !row.empty();
  }

 private:
  Cell cell(std::size_t column);
  Cell plain_cell();
  Cell quoted_cell(std::size_t column);
  void skip_spaces();
  /// Moves past the delimiter or line end after a cell.
  bool row_goes_on() {
    if (at_ == end_) return false;
    return *at_++ == delimiter_;
  }
  bool at_cell_end() const { return at_ == end_ || ends_cell_[static_cast<uint8_t>(*at_)]; }

  const Document& document_;
  const char *at_, *end_;
  char delimiter_;
  bool ends_cell_[256] = {};
};

/// LF, CRLF and CR each count once.
int64_t count_line_ends(std::string_view text);
std::string_view trimmed(std::string_view text);
/// With each doubled quote made single.
std::string unescaped(Cell cell);
/// Of ASCII letters only, so in any locale.
std::string lowercase(std::string_view text);

}  // namespace reel::core::csv
