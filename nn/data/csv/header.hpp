#pragma once

// Finds a table's delimiter and its header from the top rows.

#include <map>

#include "../csv.hpp"
#include "cursor.hpp"

namespace reel::detail::core::csv {

inline constexpr Cell kDelimiters = ",;\t|";

inline bool holds_delimiter(Cell cell) { return cell.find_first_of(kDelimiters) != Cell::npos && !is_number(cell); }

/// One of the top rows, which decide the layout.
struct Row {
  const char *start, *stop = start;
  std::vector<Cell> cells = {};
  /// Spreadsheets pad rows with empty cells, so a row fits any width from `used` to the number of its cells.
  std::size_t used = 0, filled = 0;
  Cell operator[](std::size_t column) const { return column < used ? cells[column] : Cell(start, start); }
};
using Rows = std::span<const Row>;

inline void read_top_rows(Cursor in, std::vector<Row>& rows) {
  for (std::size_t cells = 0; rows.size() < 200 && cells < 4 * kMostColumns && in.next_row();) {
    Row& row = rows.emplace_back(Row{in.at});
    do {
      if (!row.cells.emplace_back(in.cell(row.cells.size())).empty()) row.used = row.cells.size(), ++row.filled;
    } while (in.at != in.end && *std::exchange(in.at, in.at + 1) == in.delimiter);
    cells += row.cells.size(), row.stop = in.at;
  }
}

/// The length and the width of the longest run of rows that fit one width of at least 2.
inline std::pair<int64_t, std::size_t> longest_run(Rows rows) {
  std::pair<int64_t, std::size_t> best;
  for (std::size_t first = 0; first < rows.size(); ++first) {
    for (std::size_t i = first, least = 0, most = kMostColumns; i < rows.size() && least <= most; ++i) {
      least = std::max(least, rows[i].used), most = std::min(most, rows[i].cells.size());
      if (least >= 2 && least <= most) best = std::max(best, {i - first + 1, least});
    }
  }
  return best;
}

inline char find_delimiter(Cursor in) {
  std::map<std::pair<int64_t, int64_t>, std::string> ranking;
  // R's write.table puts spaces between cells, and starts with a quote.
  for (const char delimiter : std::string(kDelimiters) + (Cell(in.at, in.end).starts_with('"') ? " " : "")) {
    in.delimiter = delimiter;
    std::vector<Row> rows;
    try {
      read_top_rows(in, rows);
    } catch (const Error&) {
      rows.pop_back();  // Under a wrong delimiter, quotes look misplaced.
    }
    int64_t unsplit = 0;  // In 1,5;2,5 both give one width, but the comma leaves a cell that is not fully split: 5;2.
    for (const Row& row : rows) unsplit += std::ranges::count_if(row.cells, holds_delimiter);
    if (const int64_t run = longest_run(rows).first; run > 0) ranking[{-run, unsplit}] += delimiter;
  }
  const std::string best = ranking.empty() ? "," : ranking.begin()->second;
  if (best.size() == 1) return best[0];
  in.fail_at({in.at, in.at}, 0, "both '{}' and '{}' give the rows one width. Set `delimiter`.", best[0], best[1]);
}

enum class FirstRow : uint8_t { names, text, doubtful, data };  ///< `text` is names above a table without numbers.

/// Judges the first row by what it has above the columns of numbers, and by whether its other cells come again.
inline FirstRow judge_first(Rows rows) {
  const Rows below = rows.subspan(rows.size() > 1 ? 1 : 0);
  std::size_t words = 0, missing = 0, values = 0, numeric = 0;
  bool recurs = false, counts = true, is_far = rows.size() > 3;
  double previous = NAN;
  for (std::size_t column = 0; column < rows[0].used; ++column) {
    const Cell cell = rows[0][column];
    if (cell.empty()) continue;
    if (std::ranges::none_of(below, [&](const Row& row) { return is_value(row[column]); })) {
      recurs |= std::ranges::any_of(rows.subspan(1), [&](const Row& row) { return row[column] == cell; });
      continue;
    }
    ++numeric, missing += is_missing(cell), words += !is_value(cell) && !is_missing(cell) && !is_quantity(cell);
    if (!is_value(cell)) continue;
    // Numbers may be names too: pandas' 0,1,2, years, or rising whole numbers far from those below them.
    const double name = number_in(cell);
    double low = NAN, high = NAN;
    for (const Row& row : below) low = fmin(low, number_in(row[column])), high = fmax(high, number_in(row[column]));
    counts &= cell == std::to_string(values) || (name >= 1000 && name < 3000 && (values == 0 || name == previous + 1));
    is_far &= name == std::floor(name) && !(name <= previous) && std::abs(2 * name - high - low) > 5 * (high - low);
    previous = name, ++values;
  }
  if (numeric == 0) return recurs ? FirstRow::doubtful : FirstRow::text;
  if (words > missing && values == 0 && !recurs) return FirstRow::names;
  if (rows[0][0] == "Unnamed: 0" || (rows[0][0].empty() && values >= 2 && counts)) return FirstRow::names;  // pandas
  return words > 0 || (values >= 2 && !recurs && (counts || is_far)) ? FirstRow::doubtful : FirstRow::data;
}

/// Sets the delimiter, and moves the cursor to the first row of data. Gives the names, and whether a header has them.
inline std::pair<std::vector<std::string>, bool> read_header(Cursor& in, const data::CsvOptions& options) {
  for (int64_t left = options.skip_lines; left > 0 && in.at != in.end;) left -= in.ends_line(in.at++) ? 1 : 0;
  in.delimiter = options.delimiter ? *options.delimiter : find_delimiter(in);
  std::vector<Row> rows;
  read_top_rows(in, rows);
  if (rows.empty()) fail("{}: it holds no table: it is empty", in.source);
  const std::size_t width = longest_run(rows).second;
  if (width == 0)
    fail("{}: it has only one column. Add another, such as an id, or set `delimiter` to split the rows.", in.source);
  const auto is_full = [&](const Row& row) {
    return row.filled > 1 && (options.header == false ? row.cells.size() : row.used) >= width;
  };
  auto top = std::ranges::find_if(rows, is_full);
  if (top == rows.end()) top = rows.begin();
  FirstRow first = judge_first({top, rows.end()});
  // R's write.table has no name above the row names, which it quotes or counts.
  const bool is_counted = in.delimiter == '\t' && rows.size() > 2 && rows[1][0] == "1" && rows[2][0] == "2" &&
                          std::ranges::none_of(rows[0].cells, is_value);
  if (top == rows.begin() + 1 && first != FirstRow::names && options.header != false && rows[0].filled > 1 &&
      rows[0].cells.size() + 1 == width && (is_counted || (*rows[0].start == '"' && *top->start == '"'))) {
    --top, first = FirstRow::names;
    top->cells.emplace(top->cells.begin(), top->start, 0), ++top->used;
  }
  // The label's name gives the header away, even below wide titles or among names that are numbers.
  const auto is_label = [&](Cell cell) { return !cell.empty() && same_word(unescaped(cell), trimmed(options.label)); };
  for (auto row = top; row != rows.end() && options.header != false && !is_number(options.label); ++row) {
    if (!is_full(*row)) continue;
    const auto is_named = [&](const Row& other) { return std::ranges::any_of(other.cells, is_label); };
    if (is_named(*row) &&
        (row == top ? std::none_of(row + 1, rows.end(), is_named) : judge_first({row, rows.end()}) != FirstRow::text))
      top = row, first = FirstRow::names;
    if (is_named(*row) || std::ranges::count_if(row->cells, is_value) * 2 >= std::ssize(row->cells)) break;
  }
  if (first == FirstRow::doubtful && !options.header)
    in.fail_at((*top)[0], 0, "this line could be a header or data. Set `header`, or for a title `skip_lines`.");
  const bool has_header = options.header.value_or(first != FirstRow::data);
  // Above clear names nothing is data. Otherwise a short row may be data, or a header that is split wrongly.
  for (const Row& row : Rows(rows.begin(), has_header && first == FirstRow::names ? rows.begin() : top)) {
    const Cell title = row[row.used - 1];
    if (row.filled > 1 || is_missing(title) || is_value(title) || is_quantity(title) ||
        (holds_delimiter(title) && std::ranges::any_of(top->cells, holds_delimiter)) ||
        std::any_of(top, rows.end(), [&](const Row& other) { return other[row.used - 1] == title; }))
      in.fail_at(title, row.used - 1, "this line fills {} of {} columns. Set `skip_lines` for a title, or `delimiter`.",
                 row.filled, width);
  }
  const Rows data(top + (has_header ? 1 : 0), rows.end());
  if (data.empty()) fail("{}: it has a header, but no rows of data", in.source);
  in.at = has_header ? top->stop : top->start;
  std::vector<std::string> names(std::max(width, has_header ? top->used : 0));
  for (std::size_t i = 0; i < names.size(); ++i) {  // A column that holds nothing gets no name.
    const bool is_empty = std::ranges::all_of(data, [&](const Row& row) { return row[i].empty(); });
    names[i] = has_header ? unescaped((*top)[i]) : std::to_string(i + 1);
    if (is_empty && (!has_header || names[i].starts_with("Unnamed: "))) names[i].clear();
  }
  return {names, has_header};
}

}  // namespace reel::detail::core::csv
