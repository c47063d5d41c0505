#include "rows.hpp"

#include <algorithm>

namespace reel::core::csv {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

bool is_space(char c) { return c == ' ' || c == '\t'; }

}  // namespace

int64_t Document::line_of(Cell cell) const { return 1 + count_line_ends(text.substr(0, cell.data() - text.data())); }

Rows::Rows(const Document& document, char delimiter, int64_t skip_lines)
    : document_(document), at_(document.text.data()), end_(at_ + document.text.size()), delimiter_(delimiter) {
  for (const char c : {delimiter, '\n', '\r'}) ends_cell_[static_cast<uint8_t>(c)] = true;
  for (; skip_lines > 0 && at_ != end_; ++at_) {
    if (*at_ == '\n' || (*at_ == '\r' && (at_ + 1 == end_ || at_[1] != '\n'))) --skip_lines;
  }
}

Cell Rows::cell(std::size_t column) {
  if (column >= kMostColumns) document_.fail_at({at_, at_}, column, "the limit is {} columns", kMostColumns);
  skip_spaces();
  return at_ != end_ && *at_ == '"' ? quoted_cell(column) : plain_cell();
}

void Rows::skip_spaces() {
  while (!at_cell_end() && is_space(*at_)) ++at_;
}

Cell Rows::plain_cell() {
  const char *const start = at_, *stop = at_;
  while (stop != end_ && !ends_cell_[static_cast<uint8_t>(*stop)]) ++stop;
  at_ = stop;
  while (stop != start && is_space(stop[-1])) --stop;
  return {start, stop};
}

Cell Rows::quoted_cell(std::size_t column) {
  const std::string_view rest(at_ + 1, end_);
  std::size_t closing = rest.find('"');
  while (closing != kNowhere && rest.substr(closing + 1).starts_with('"')) closing = rest.find('"', closing + 2);
  if (closing == kNowhere) document_.fail_at(rest, column, "this quote is never closed");
  at_ = rest.data() + closing + 1;
  skip_spaces();
  if (!at_cell_end()) document_.fail_at(rest, column, "text follows the closing quote. Is a quote missing?");
  return trimmed(rest.substr(0, closing));
}

int64_t count_line_ends(std::string_view text) {
  int64_t count = 0;
  for (std::size_t at = text.find('\n'); at != kNowhere; at = text.find('\n', at + 1)) ++count;
  for (std::size_t at = text.find('\r'); at != kNowhere; at = text.find('\r', at + 1)) {
    if (!text.substr(at + 1).starts_with('\n')) ++count;
  }
  return count;
}

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string unescaped(Cell cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1) text += cell[i];
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace reel::core::csv
