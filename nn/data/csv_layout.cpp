// Finds, from a table's first rows, its delimiter, its header and what each column is for.

#include <span>

#include "csv_cells.hpp"

namespace reel::core::csv {
namespace {

constexpr Cell kDelimiters = ",;\t|";

struct SampleRow {
  const char* start;
  std::vector<Cell> cells = {};
  /// Spreadsheets pad rows with empty cells, so a row fits any width from `used` to the number of its cells.
  std::size_t used = 0, values = 0;

  Cell operator[](std::size_t column) const { return column < used ? cells[column] : Cell(start, start); }
};
using SampleRows = std::span<const SampleRow>;

void read_sample(Cursor cursor, std::vector<SampleRow>& rows) {
  for (std::size_t cells = 0; rows.size() < 200 && cells < 4 * kMostColumns && cursor.next_row();) {
    SampleRow row{cursor.at};
    do {
      row.cells.push_back(cursor.cell(row.cells.size()));
      if (!row.cells.back().empty()) row.used = row.cells.size(), ++row.values;
    } while (cursor.next_cell());
    cells += row.cells.size();
    rows.push_back(std::move(row));
  }
}

/// The length and the width of the longest run of rows that fit one width of at least 2.
std::pair<int64_t, std::size_t> longest_run(SampleRows rows) {
  std::pair<int64_t, std::size_t> best;
  for (std::size_t first = 0; first < rows.size(); ++first) {
    std::size_t least = 0, most = kMostColumns;
    for (std::size_t i = first; i < rows.size(); ++i) {
      least = std::max(least, rows[i].used), most = std::min(most, rows[i].cells.size());
      if (least > most) break;
      if (least >= 2) best = std::max(best, {i - first + 1, least});
    }
  }
  return best;
}

bool holds_delimiter(Cell cell, Cell any = kDelimiters) {
  return cell.find_first_of(any) != Cell::npos && !is_number(cell);
}

char find_delimiter(Cursor cursor) {
  std::vector<std::pair<std::pair<int64_t, int64_t>, char>> ranking;
  // R's write.table puts spaces between cells, and starts with a quote.
  for (const char delimiter : std::string(kDelimiters) + (Cell(cursor.at, cursor.end).starts_with('"') ? " " : "")) {
    cursor.delimiter = delimiter;
    std::vector<SampleRow> rows;
    try {
      read_sample(cursor, rows);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): under a wrong delimiter, quotes look misplaced.
    }
    // In 1,5;2,5 both give one width, but the comma leaves a cell that is not fully split: 5;2.
    int64_t unsplit = 0;
    for (const SampleRow& row : rows)
      unsplit += std::ranges::count_if(row.cells, [](Cell c) { return holds_delimiter(c); });
    if (const int64_t run = longest_run(rows).first; run > 0) ranking.push_back({{-run, unsplit}, delimiter});
  }
  std::ranges::sort(ranking);
  if (ranking.size() > 1 && ranking[0].first == ranking[1].first) {
    cursor.fail_at({cursor.at, cursor.at}, 0, "both '{}' and '{}' give the rows one width. Set `delimiter`.",
                   ranking[0].second, ranking[1].second);
  }
  return ranking.empty() ? ',' : ranking[0].second;
}

bool is_value(Cell cell) { return is_number(cell) || same_word(cell, "true") || same_word(cell, "false"); }

/// How the first of some rows compares with the others.
struct FirstRow {
  // Of its cells above columns of numbers:
  std::size_t words = 0, values = 0, others = 0, missing = 0;
  bool counts_from_zero = true, are_years = true, are_apart = true;
  /// Whether one of its other cells comes again in a row of data, as a category does.
  bool recurs = false;

  FirstRow(SampleRows rows, std::size_t width) : are_apart(rows.size() > 3) {
    std::vector<bool> is_data;
    for (const SampleRow& row : rows) is_data.push_back(std::ranges::any_of(row.cells, is_value));
    const bool all_text = std::ranges::count(is_data, true) == 0;
    double previous = NAN;
    for (std::size_t column = 0; column < width; ++column) {
      const Cell cell = rows[0][column];
      if (cell.empty()) continue;
      if (std::ranges::none_of(rows.subspan(rows.size() > 1 ? 1 : 0),
                               [&](const SampleRow& row) { return is_value(row[column]); })) {
        for (std::size_t i = 1; i < rows.size(); ++i) recurs |= rows[i][column] == cell && (all_text || is_data[i]);
      } else if (!is_value(cell)) {
        ++(is_missing(cell) ? missing : is_quantity(cell) ? others : words);
      } else {
        const double name = number_in(cell);
        double low = HUGE_VAL, high = -HUGE_VAL;
        for (const SampleRow& row : rows.subspan(1)) {
          const double value = number_in(row[column]);
          low = std::fmin(low, value), high = std::fmax(high, value);
        }
        counts_from_zero &= cell == std::to_string(values);
        are_years &= name == std::floor(name) && name >= 1000 && name < 3000 && (values == 0 || name == previous + 1);
        are_apart &=
            name == std::floor(name) && !(name <= previous) && (name > 3 * high - 2 * low || name < 3 * low - 2 * high);
        previous = name, ++values;
      }
    }
  }
  bool are_names() const { return words > missing && values == 0 && !recurs; }
};

bool is_header(const Cursor& cursor, SampleRows rows, const FirstRow& first) {
  const bool all_text = first.words + first.values + first.others + first.missing == 0;
  if (first.are_names() || (all_text && !first.recurs)) return true;
  // pandas numbers the columns that have no names, to the right of its index.
  if (rows[0][0] == "Unnamed: 0" || (rows[0][0].empty() && first.values >= 2 && first.counts_from_zero)) return true;
  const bool numbers_are_names =
      first.values >= 2 && !first.recurs && (first.counts_from_zero || first.are_years || first.are_apart);
  if (first.words == 0 && !all_text && !numbers_are_names) return false;
  cursor.fail_at(rows[0][0], 0, "this line could be a header or data. Set `header`, or for a title `skip_lines`.");
}

/// By its exact name, else by its name in any letter case, else by its number.
std::size_t find_column(const Cursor& cursor, const Layout& layout, Cell wanted) {
  wanted = trimmed(wanted);
  const std::vector<std::string>& names = layout.names;
  for (const bool exact : {true, false}) {
    const auto matches = [&](Cell name) { return exact ? name == wanted : same_word(name, wanted); };
    const auto first = std::ranges::find_if(names, matches);
    if (first == names.end() || wanted.empty()) continue;
    if (const auto second = std::find_if(first + 1, names.end(), matches); second != names.end()) {
      cursor.fail("columns {} and {} are both called {}. Give the number of one.", first - names.begin() + 1,
                  second - names.begin() + 1, excerpt(wanted));
    }
    return first - names.begin();
  }
  std::string listed;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (wanted == std::to_string(i + 1)) return i;
    if (i <= 30) listed += i == 30 ? " and more" : (i > 0 ? ", " : "") + excerpt(names[i]);
  }
  if (!layout.has_header)
    cursor.fail("it has no header, so no column {}. Give a number from 1 to {}.", excerpt(wanted), names.size());
  cursor.fail("it has no column {}. Its {} columns are {}.", excerpt(wanted), names.size(), listed);
}

void assign_roles(const Cursor& cursor, SampleRows data, const data::CsvOptions& options, Layout& layout) {
  std::vector<Role>& roles = layout.roles;
  for (std::size_t column = 0, blanks = 0; column < layout.names.size(); ++column) {
    const Cell name = layout.names[column];
    const bool is_empty = std::ranges::all_of(data, [&](const SampleRow& row) { return row[column].empty(); });
    Role role = Role::feature;
    if (is_empty && (name.empty() || name.starts_with("Unnamed: "))) {
      role = Role::blank, ++blanks;
    } else if (layout.has_header && (name.empty() || name == "Unnamed: 0" || name.starts_with("Unnamed: 0."))) {
      // As a feature, row names would give the labels of a sorted table away.
      role = column == blanks || !name.empty() ? Role::ignored : Role::blank;
    }
    roles.push_back(role);
  }
  layout.label = roles.size() - 1;
  if (!options.label.empty()) layout.label = find_column(cursor, layout, options.label);
  for (const std::string& name : options.ignore) {
    const std::size_t column = find_column(cursor, layout, name);
    if (!options.label.empty() && column == layout.label)
      cursor.fail("column {} is the label, but also ignored", column + 1);
    roles[column] = Role::ignored;
  }
  while (options.label.empty() && layout.label > 0 && roles[layout.label] != Role::feature) --layout.label;
  roles[layout.label] = Role::label;
  if (std::ranges::count(roles, Role::feature) == 0) cursor.fail("it has no column of features beside the label");
  for (std::size_t i = 0; i < roles.size(); ++i) {
    if (layout.names[i].empty()) layout.names[i] = std::to_string(i + 1);
  }
}

}  // namespace

Layout find_layout(Cursor& cursor, const data::CsvOptions& options) {
  for (int64_t left = options.skip_lines; left > 0 && cursor.at != cursor.end;)
    left -= cursor.ends_line(cursor.at++) ? 1 : 0;
  cursor.delimiter = options.delimiter ? *options.delimiter : find_delimiter(cursor);
  std::vector<SampleRow> sample;
  read_sample(cursor, sample);
  const SampleRows rows = sample;
  for (const SampleRow& row : rows) {
    for (std::size_t column = 0; column < row.used; ++column) cursor.require_utf8(row[column], column);
  }
  if (rows.empty()) cursor.fail("it holds no table: it is empty");
  const std::size_t width = longest_run(rows).second;
  const auto is_full = [&](const SampleRow& row) {
    return row.values > 1 && (options.header == false ? row.cells.size() : row.used) >= width;
  };
  std::size_t top = std::ranges::find_if(rows, is_full) - rows.begin();
  if (top == rows.size())
    cursor.fail("it has only one column. Unless commas, semicolons, tabs or bars separate the cells, set `delimiter`.");

  // R's write.table quotes its names, and has none above the row names.
  const bool lacks_corner = top == 1 && options.header != false && rows[0].cells.size() + 1 == width &&
                            *rows[0].start == '"' && *rows[1].start == '"' && rows[0].values > 1 &&
                            !FirstRow(rows.subspan(1), width).are_names();
  bool is_clear = lacks_corner;
  if (lacks_corner) top = 0;
  // The label's name gives the header away, even below wide titles or among names that are numbers.
  const Cell label = trimmed(options.label);
  for (std::size_t i = top;
       !is_clear && options.header != false && !label.empty() && !is_number(label) && i < rows.size(); ++i) {
    if (!is_full(rows[i])) continue;
    const bool names_label =
        std::ranges::any_of(rows[i].cells, [&](Cell cell) { return same_word(unescaped(cell), label); });
    if (!names_label && std::ranges::count_if(rows[i].cells, is_value) * 2 >= std::ssize(rows[i].cells)) break;
    if (!names_label) continue;
    const FirstRow found(rows.subspan(i), width);
    if (found.words > 0 || (i == top && !found.recurs)) top = i, is_clear = true;
    break;
  }
  const FirstRow first(rows.subspan(top), width);
  Layout layout;
  layout.has_header = is_clear || (options.header ? *options.header : is_header(cursor, rows.subspan(top), first));
  // Above a clear header nothing is data. Otherwise a short row may be data, or a header that is split wrongly.
  for (const SampleRow& row : rows.first(is_clear || (layout.has_header && first.are_names()) ? 0 : top)) {
    const Cell title = row[row.used - 1];
    const auto shares_delimiter = [&](Cell cell) {
      return std::ranges::any_of(
          kDelimiters, [&](char c) { return holds_delimiter(title, {&c, 1}) && holds_delimiter(cell, {&c, 1}); });
    };
    if (row.values == 1 && !is_missing(title) && !is_value(title) && !is_quantity(title) &&
        std::ranges::none_of(rows[top].cells, shares_delimiter) &&
        std::ranges::none_of(rows.subspan(top), [&](const SampleRow& other) { return other[row.used - 1] == title; }))
      continue;
    cursor.fail_at(title, row.used - 1,
                   "this line fills {} of {} columns. If it is a title, set `skip_lines`; if it is split "
                   "wrongly, `delimiter`.",
                   row.values, width);
  }

  if (lacks_corner) layout.names.emplace_back();
  for (std::size_t i = 0; layout.has_header && i < rows[top].used; ++i) layout.names.push_back(unescaped(rows[top][i]));
  layout.names.resize(std::max(layout.names.size(), width));
  const SampleRows data = rows.subspan(top + (layout.has_header ? 1 : 0));
  if (data.empty()) cursor.fail("it has a header, but no rows of data");
  if (const FirstRow next(data, width); layout.has_header && next.are_names() && next.words > width / 2) {
    cursor.fail_at(data[0][0], 0, "this is a second header. Delete a row of units; for a title, set `skip_lines`.");
  }
  assign_roles(cursor, data, options, layout);
  cursor.at = data[0].start;
  return layout;
}

}  // namespace reel::core::csv
