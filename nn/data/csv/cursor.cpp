#include "cursor.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace reel::detail::core::csv {
namespace {

bool is_utf8(Cell cell) try {
  return std::ranges::all_of(cell, [](unsigned char c) { return c < 0x80; }) || !nlohmann::json(cell).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

}  // namespace

bool Cursor::next_row() {
  for (const char* p = at; p != end; p += Cell(p, end).starts_with("\"\"") ? 2 : 1) {
    if (*p == '\n' || *p == '\r') at = p + 1;
    if (!ends_cell(p) && *p != ' ' && *p != '\t' && !Cell(p, end).starts_with("\"\"")) return true;
  }
  return false;
}

Cell Cursor::cell(std::size_t column) {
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

int64_t Cursor::line_of(Cell cell) const {
  return 1 + std::ranges::count_if(text.substr(0, cell.data() - text.data()), [&](auto& c) { return ends_line(&c); });
}

}  // namespace reel::detail::core::csv
