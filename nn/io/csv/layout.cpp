#include "layout.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "../../../tensor/formats/file.hpp"
#include "numbers.hpp"

namespace reel::core::csv {
namespace {

constexpr std::size_t kSampleRows = 200;

void read_sample(const Document& document, char delimiter, int64_t skip_lines, std::vector<Row>& sample) {
  Rows rows(document, delimiter, skip_lines);
  std::size_t cells = 0;
  for (Row row; sample.size() < kSampleRows && cells < 4 * kMostColumns && rows.next(row); cells += row.size()) {
    sample.push_back(row);
  }
}

/// The one that turns the most text into numbers: in 1,5;2,5 a comma finds two digits, and a semicolon all.
char find_delimiter(const Document& document, int64_t skip_lines) {
  char best = ',';
  std::pair<std::size_t, std::size_t> best_score;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    std::vector<Row> sample;
    try {
      read_sample(document, delimiter, skip_lines, sample);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): under a wrong delimiter, quotes look misplaced.
    }
    std::size_t number_bytes = 0, split_rows = 0;
    for (const Row& row : sample) {
      if (row.size() < 2) continue;
      ++split_rows;
      for (const Cell cell : row) number_bytes += is_number(cell) ? cell.size() : 0;
    }
    if (const std::pair score(number_bytes, split_rows); score > best_score) {
      best = delimiter;
      best_score = score;
    }
  }
  return best;
}

bool has_value(const Row& row, std::size_t column) { return column < row.size() && !row[column].empty(); }
bool has_one_value(const Row& row) { return std::ranges::count(row, Cell()) + 1 == std::ssize(row); }

/// The first rows of a table. Those at its top may be titles and a header.
class Sample {
 public:
  Sample(const Document& document, char delimiter, const data::CsvOptions& options)
      : document_(document), options_(options) {
    read_sample(document, delimiter, options.skip_lines, rows_);
    if (rows_.empty()) document.fail("it holds no table: it is empty");
    std::map<std::size_t, int> rows_by_width;
    for (const Row& row : rows_) rows_by_width[row.size()] += has_one_value(row) ? 0 : 1;
    int most_rows = 0;
    for (const auto& [width, count] : rows_by_width) {
      if (count >= most_rows) width_ = width;
      most_rows = std::max(most_rows, count);
    }
    if (most_rows == 0) {
      document.fail(
          "it has only one column. Commas, semicolons, tabs or bars must separate the cells; for another "
          "character, set `delimiter`.");
    }
    numeric_.resize(width_);
    for (const Row& row : std::span(rows_).subspan(rows_.size() / 2)) {
      for (std::size_t column = 0; column < std::min(width_, row.size()); ++column) {
        if (is_number(row[column])) numeric_[column] = true;
      }
    }
    while (first_numeric_ < width_ && !numeric_[first_numeric_]) ++first_numeric_;
  }

  void find_top(Layout& layout) const {
    std::size_t top = 0;
    while (!is_full(rows_[top])) ++top;
    const std::optional<std::size_t> named = options_.header == false ? std::nullopt : row_that_names_label(top);
    top = named.value_or(top);
    layout.has_header = named || (options_.header ? *options_.header : is_header(top));
    layout.rows_above_data = top + (layout.has_header ? 1 : 0);
    // Above a clear header nothing is data. Otherwise a short row may be data, or a header that lacks a name.
    const bool is_clear = named || (layout.has_header && contents_of(top).numbers == 0);
    for (std::size_t i = 0; i < top && !is_clear; ++i) {
      const Cell first = rows_[i][0];
      if (has_one_value(rows_[i]) && !is_missing(first) && !starts_like_number(first) && !recurs(i, 0)) continue;
      document_.fail("line {} has {} cells, but most rows have {}. If it is a title, set `skip_lines`.",
                     document_.line_of(rows_[i][0]), rows_[i].size(), width_);
    }
    if (layout.rows_above_data == rows_.size()) document_.fail("it has a header, but no rows of data");

    if (layout.has_header && is_full(rows_[top + 1]) && contents_of(top + 1).are_names()) {
      const std::size_t column = contents_of(top + 1).text_column.value_or(0);
      document_.fail_at(rows_[top + 1][0], column,
                        "{} is not a number, nor is the rest of its line, but line {} is already the header. Delete a "
                        "row of units; for a title, set `skip_lines`.",
                        excerpt(rows_[top + 1][column]), document_.line_of(rows_[top][0]));
    }
    for (const Cell name : layout.has_header ? rows_[top] : Row()) layout.names.push_back(unescaped(name));
    layout.names.resize(std::max(layout.names.size(), width_));
  }

  /// The first cell of data in a column, if it has any.
  std::optional<Cell> first_value(const Layout& layout, std::size_t column) const {
    for (const Row& row : std::span(rows_).subspan(layout.rows_above_data)) {
      if (has_value(row, column)) return row[column];
    }
    return std::nullopt;
  }

 private:
  bool is_full(const Row& row) const { return row.size() >= width_ && !has_one_value(row); }

  static bool starts_like_number(Cell cell) {
    const std::size_t start = cell.find_first_not_of("<>=~$ ");
    return start != Cell::npos && cell.find_first_of("0123456789+-.") == start;
  }

  /// Whether a later row of data, and so no second header, has the same text in this column.
  bool recurs(std::size_t top, std::size_t column) const {
    return std::ranges::any_of(std::span(rows_).subspan(top + 1), [&](const Row& row) {
      return is_full(row) && !row[column].empty() && row[column] == rows_[top][column] && first_numeric_ < width_ &&
             is_number(row[first_numeric_]);
    });
  }

  /// What a row holds in the columns of numbers, and whether it shares a word with a later row, as a class does.
  struct Contents {
    std::size_t numbers = 0;
    std::optional<std::size_t> text_column;
    bool has_word = false, has_class = false, has_missing = false, counts_from_zero = true;
    bool are_names() const { return has_word && numbers == 0 && !has_class && !has_missing; }
  };
  Contents contents_of(std::size_t top) const {
    Contents found;
    for (std::size_t column = 0; column < width_; ++column) {
      const Cell cell = rows_[top][column];
      if (!numeric_[column]) {
        found.has_class = found.has_class || recurs(top, column);
      } else if (is_number(cell)) {
        found.counts_from_zero = cell == std::to_string(found.numbers++) && found.counts_from_zero;
      } else if (!is_missing(cell)) {
        found.text_column = found.text_column.value_or(column);
        found.has_word = found.has_word || !starts_like_number(cell);
      } else {
        found.has_missing = found.has_missing || !cell.empty();
      }
    }
    return found;
  }

  /// The label's name gives the header away, even below wide titles or among names that are numbers.
  std::optional<std::size_t> row_that_names_label(std::size_t top) const {
    const std::string name = lowercase(trimmed(options_.label));
    if (name.empty() || is_number(name)) return std::nullopt;
    for (std::size_t i = top; i < rows_.size(); ++i) {
      if (!is_full(rows_[i])) continue;
      const Contents found = contents_of(i);
      const bool names_it =
          std::ranges::any_of(rows_[i], [&](Cell cell) { return lowercase(unescaped(cell)) == name; });
      if (names_it && (found.has_word || !found.has_class)) return i;
      if (!found.has_word) break;  // The data has begun.
    }
    return std::nullopt;
  }

  bool is_header(std::size_t top) const {
    const Row& row = rows_[top];
    if (first_numeric_ == width_) return true;
    const Contents found = contents_of(top);
    if (found.are_names()) return true;
    if (found.text_column) {
      document_.fail_at(row[0], *found.text_column,
                        "{} is not a number, but the rest of its line looks like data. If the line holds the columns' "
                        "names, set `header`; if it is a title, `skip_lines`.",
                        excerpt(row[*found.text_column]));
    }
    if (found.counts_from_zero && found.numbers >= 3 && !found.has_class) {
      document_.fail_at(row[0], 0, "0, 1, 2 could be data, or the names that pandas gives to columns. Set `header`.");
    }
    if (!found.has_class && is_rising_and_apart(top)) {
      document_.fail_at(row[0], 0, "this line could be a header of numbers, such as years. Set `header`.");
    }
    return false;
  }

  /// Whether a row holds rising whole numbers that are years in a row, or all far from the rest of their columns.
  bool is_rising_and_apart(std::size_t top) const {
    std::vector<double> names;
    bool are_years = true, are_apart = rows_.size() - top > 3;
    for (std::size_t column = 0; column < width_; ++column) {
      const double name = number_in(rows_[top][column]);
      if (!numeric_[column] || std::isnan(name)) continue;
      if (name != std::floor(name) || (!names.empty() && name <= names.back())) return false;
      are_years = are_years && name >= 1000 && name < 3000 && (names.empty() || name == names.back() + 1);
      names.push_back(name);
      double low = HUGE_VAL, high = -HUGE_VAL;
      for (const Row& row : std::span(rows_).subspan(top + 1)) {
        const double value = has_value(row, column) ? number_in(row[column]) : NAN;
        low = std::fmin(low, value);
        high = std::fmax(high, value);
      }
      are_apart = are_apart && (name > high + 2 * (high - low) || name < low - 2 * (high - low));
    }
    return names.size() >= 2 && (are_years || are_apart);
  }

  const Document& document_;
  const data::CsvOptions& options_;
  std::vector<Row> rows_;
  std::size_t width_ = 0;      ///< Of most rows.
  std::vector<bool> numeric_;  ///< Per column, whether the later rows have numbers in it.
  std::size_t first_numeric_ = 0;
};

/// By its exact name, else by its name in any letter case, else by its number.
std::size_t find_column(const Document& document, const Layout& layout, std::string_view wanted) {
  wanted = trimmed(wanted);
  const std::vector<std::string>& names = layout.names;
  for (const bool exact : {true, false}) {
    const auto matches = [&](const std::string& name) {
      return exact ? name == wanted : lowercase(name) == lowercase(wanted);
    };
    const auto first = std::ranges::find_if(names, matches);
    if (first == names.end() || wanted.empty()) continue;
    if (const auto second = std::find_if(first + 1, names.end(), matches); second != names.end()) {
      document.fail("columns {} and {} are both called {}. Give the number of one.", first - names.begin() + 1,
                    second - names.begin() + 1, excerpt(wanted));
    }
    return first - names.begin();
  }
  std::size_t number = 0;
  const char* const stop = std::from_chars(wanted.data(), wanted.data() + wanted.size(), number).ptr;
  if (stop == wanted.data() + wanted.size() && number >= 1 && number <= names.size()) return number - 1;

  if (!layout.has_header) {
    document.fail("it has no header, so no column {}. Give a number from 1 to {}.", excerpt(wanted), names.size());
  }
  constexpr std::size_t kMostListed = 30;
  std::string listed;
  for (std::size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
    listed += (i > 0 ? ", " : "") + excerpt(names[i]);
  }
  document.fail("it has no column {}. Its {} columns are {}{}.", excerpt(wanted), names.size(), listed,
                names.size() > kMostListed ? " and more" : "");
}

}  // namespace

Layout find_layout(const Document& document, const data::CsvOptions& options) {
  Layout layout{};
  layout.delimiter = options.delimiter ? *options.delimiter : find_delimiter(document, options.skip_lines);
  const Sample sample(document, layout.delimiter, options);
  sample.find_top(layout);

  std::vector<Role>& roles = layout.roles;
  roles.resize(layout.names.size(), Role::feature);
  for (const std::string& name : options.ignore) roles[find_column(document, layout, name)] = Role::ignored;
  layout.label = roles.size() - 1;
  while (layout.label > 0 && roles[layout.label] == Role::ignored) --layout.label;
  if (!options.label.empty()) layout.label = find_column(document, layout, options.label);
  if (roles[layout.label] == Role::ignored) document.fail("column {} is the label, but also ignored", layout.label + 1);
  roles[layout.label] = Role::label;

  for (std::size_t column = 0; column < roles.size(); ++column) {
    if (!layout.names[column].empty()) continue;
    layout.names[column] = std::to_string(column + 1);
    if (roles[column] != Role::feature) continue;
    const std::optional<Cell> value = sample.first_value(layout, column);
    if (!value) roles[column] = Role::blank;
    // As a feature, a row index would give the labels of a sorted table away.
    if (value && layout.has_header) {
      document.fail_at(
          *value, column,
          "the header has no name for this column. If it numbers the rows, add {} to `ignore`; else name it.",
          column + 1);
    }
  }
  if (std::ranges::count(roles, Role::feature) == 0) document.fail("it has no column of features beside the label");
  return layout;
}

}  // namespace reel::core::csv
