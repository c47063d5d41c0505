// Reads tables by the rules of docs/tables.md: first the cells, then the layout from the top rows, then the values.

#include "csv.hpp"

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/shape.hpp"
#include "../../tensor/formats/file.hpp"

namespace reel::detail::core::csv {
namespace {

/// A cell's text within the file, without quotes and spaces around it. Its address gives its line.
using Cell = std::string_view;
constexpr Cell kDelimiters = ",;\t|", kDigits = "0123456789";
constexpr std::size_t kMostColumns = 1 << 20, kMostCategories = 1000;
constexpr int64_t kLargestTable = int64_t{1} << 32, kMostTableValues = int64_t{1} << 31;

Cell trimmed(Cell text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

std::string unescaped(Cell cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1) text += cell[i];
  return text;
}

bool is_utf8(Cell cell) try {
  return std::ranges::all_of(cell, [](unsigned char c) { return c < 0x80; }) || !nlohmann::json(cell).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
bool same_word(Cell a, Cell b) { return std::ranges::equal(a, b, {}, lower, lower); }
bool is_one_of(Cell cell, std::initializer_list<Cell> words) {
  return std::ranges::any_of(words, [&](Cell word) { return same_word(cell, word); });
}
bool is_missing(Cell cell) {
  return is_one_of(cell, {"", "?", "na", "n/a", "<na>", "nan", "-nan", "null", "\\n", "#n/a", "#name?"}) ||
         (cell.starts_with('#') && cell.ends_with('!'));  // A spreadsheet's error, such as #DIV/0!.
}

/// Its value, with either decimal mark, or NaN if it is no finite number.
double number_in(Cell cell) {
  if (cell.empty() || cell[0] > '9' || cell.back() == ',') return NAN;
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  std::string copy;
  if (const std::size_t comma = cell.find(','); comma != Cell::npos) cell = copy.assign(cell).replace(comma, 1, ".");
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
bool is_number(Cell cell) { return !std::isnan(number_in(cell)); }
bool is_value(Cell cell) { return is_number(cell) || is_one_of(cell, {"true", "false"}); }
bool holds_delimiter(Cell cell) { return cell.find_first_of(kDelimiters) != Cell::npos && !is_number(cell); }

/// Whether it starts with a digit after any sign or currency, as amounts and dates do, or is an infinity.
bool is_quantity(Cell cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of("+-<>=~(.' "), cell.size()));
  const std::size_t first = cell.find_first_of(kDigits), stop = cell.find_last_of(kDigits) + 1;
  if (first == Cell::npos) return is_one_of(cell, {"inf", "infinity"});
  const Cell sign = cell.substr(0, std::min(first, cell.find_first_of(" .-"))), digits(&cell[first], stop - first);
  // Ranges such as 18-25 and ordinals such as 1st name categories.
  if (std::ranges::count(digits, '-') == 1 || is_one_of(cell.substr(stop), {"st", "nd", "rd", "th"})) return false;
  // The signs of Unicode's currency block, such as the euro's, start with the bytes E2 82.
  return sign.ends_with('$') || sign.starts_with("\xE2\x82") ||
         is_one_of(sign, {"", "£", "¥", "￥", "\u2212", "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "Rs", "kr"});
}

/// What is left of a name without the slips of typing: letter case, width, spaces and a final full stop.
std::string without_slips(Cell name) {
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
std::string outline_of(Cell name) {
  std::string outline;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if ((name[i] & 0x80) == 0 && !name.substr(i + 1).starts_with('\xCC')) outline += name[i];
  }
  return outline;
}

/// A place in the text, which it splits into cells as RFC 4180 does.
struct Cursor {
  Cell text, source;  ///< `source` is how messages name the text.
  const char *at = text.data(), *end = at + text.size();
  char delimiter = ',';

  bool ends_cell(const char* p) const { return p == end || *p == delimiter || *p == '\n' || *p == '\r'; }
  /// Whether a line ends with this byte. CRLF ends with its second.
  bool ends_line(const char* p) const { return *p == '\n' || (*p == '\r' && (p + 1 == end || p[1] != '\n')); }

  /// Moves past blank rows. False at the end of the text.
  bool next_row() {
    for (const char* p = at; p != end; p += Cell(p, end).starts_with("\"\"") ? 2 : 1) {
      if (*p == '\n' || *p == '\r') at = p + 1;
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

  int64_t line_of(Cell cell) const {
    return 1 + std::ranges::count_if(text.substr(0, cell.data() - text.data()), [&](auto& c) { return ends_line(&c); });
  }
  std::string cite(Cell cell) const { return core::text("{} on line {}", excerpt(cell), line_of(cell)); }
  template <class... Args>
  [[noreturn]] void fail_at(Cell cell, std::size_t column, Format<Args...> format, const Args&... args) const {
    fail("{}: line {}, column {}: {}", source, line_of(cell), column + 1, core::text<Args...>(format, args...));
  }
};

/// One of the top rows, which decide the layout.
struct Row {
  const char* start;
  std::vector<Cell> cells = {};
  /// Spreadsheets pad rows with empty cells, so a row fits any width from `used` to the number of its cells.
  std::size_t used = 0, filled = 0;
  Cell operator[](std::size_t column) const { return column < used ? cells[column] : Cell(start, start); }
};
using Rows = std::span<const Row>;

void read_top_rows(Cursor in, std::vector<Row>& rows) {
  for (std::size_t cells = 0; rows.size() < 200 && cells < 4 * kMostColumns && in.next_row();) {
    Row& row = rows.emplace_back(Row{in.at});
    do {
      if (!row.cells.emplace_back(in.cell(row.cells.size())).empty()) row.used = row.cells.size(), ++row.filled;
    } while (in.at != in.end && *std::exchange(in.at, in.at + 1) == in.delimiter);
    cells += row.cells.size();
  }
}

/// The length and the width of the longest run of rows that fit one width of at least 2.
std::pair<int64_t, std::size_t> longest_run(Rows rows) {
  std::pair<int64_t, std::size_t> best;
  for (std::size_t first = 0; first < rows.size(); ++first) {
    for (std::size_t i = first, least = 0, most = kMostColumns; i < rows.size() && least <= most; ++i) {
      least = std::max(least, rows[i].used), most = std::min(most, rows[i].cells.size());
      if (least >= 2 && least <= most) best = std::max(best, {i - first + 1, least});
    }
  }
  return best;
}

char find_delimiter(Cursor in) {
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
FirstRow judge_first(Rows rows) {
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
std::pair<std::vector<std::string>, bool> read_header(Cursor& in, const data::CsvOptions& options) {
  for (int64_t left = options.skip_lines; left > 0 && in.at != in.end;) left -= in.ends_line(in.at++) ? 1 : 0;
  in.delimiter = options.delimiter ? *options.delimiter : find_delimiter(in);
  std::vector<Row> rows;
  read_top_rows(in, rows);
  if (rows.empty()) fail("{}: it holds no table: it is empty", in.source);
  const std::size_t width = longest_run(rows).second;
  if (width == 0) fail("{}: it has only one column. To split the rows otherwise, set `delimiter`.", in.source);
  const auto is_full = [&](const Row& row) {
    return row.filled > 1 && (options.header == false ? row.cells.size() : row.used) >= width;
  };
  auto top = std::ranges::find_if(rows, is_full);
  if (top == rows.end()) top = rows.begin();
  FirstRow first = judge_first({top, rows.end()});
  if (top == rows.begin() + 1 && first != FirstRow::names && options.header != false && rows[0].filled > 1 &&
      rows[0].cells.size() + 1 == width && *rows[0].start == '"' && *top->start == '"') {
    --top, first = FirstRow::names;  // R's write.table quotes its names, and has none above the row names.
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
  in.at = data[0].start;
  std::vector<std::string> names(std::max(width, has_header ? top->used : 0));
  for (std::size_t i = 0; i < names.size(); ++i) {  // A column that holds nothing gets no name.
    const bool is_empty = std::ranges::all_of(data, [&](const Row& row) { return row[i].empty(); });
    names[i] = has_header ? unescaped((*top)[i]) : std::to_string(i + 1);
    if (is_empty && (!has_header || names[i].starts_with("Unnamed: "))) names[i].clear();
  }
  return {names, has_header};
}

class TableReader {
 public:
  TableReader(const Cursor& cursor, const data::CsvOptions& options) : in_(cursor), options_(options) {
    std::tie(names_, has_header_) = read_header(in_, options);
    columns_.resize(names_.size()), numbers_.resize(names_.size());
    for (const std::string& name : names_) {
      // As a feature, row names would give the labels of a sorted table away.
      const bool is_index =
          name == "Unnamed: 0" || name.starts_with("Unnamed: 0.") || (name.empty() && has_header_ && roles_.empty());
      roles_.push_back(is_index ? Role::ignored : name.empty() ? Role::blank : Role::feature);
    }
    for (const std::string& name : options.ignore) roles_[find_column(trimmed(name))] = Role::ignored;
    label_ = options.label.empty() ? roles_.size() - 1 : find_column(trimmed(options.label));
    while (options.label.empty() && label_ > 0 && roles_[label_] != Role::feature) --label_;
    if (std::ranges::any_of(options.ignore, [&](Cell name) { return find_column(trimmed(name)) == label_; }))
      fail("{}: column {} is the label, but also ignored", in_.source, label_ + 1);
    roles_[label_] = Role::label;
  }

  template <class T>
  data::Table read() {
    const int64_t width = std::ranges::count(roles_, Role::feature);
    if (width == 0) fail("{}: it has no column of features beside the label", in_.source);
    int64_t lines = 1;
    for (const char c : {'\n', '\r'}) {
      for (auto at = in_.text.find(c); at != Cell::npos; at = in_.text.find(c, at + 1))
        lines += in_.ends_line(&in_.text[at]) ? 1 : 0;
    }
    // A cell takes at least one byte, which bounds this even if most lines are blank.
    const Array cells({std::min(lines * width, std::ssize(in_.text) + 1)}, options_.dtype, cpu_backend());
    labels_.reserve(std::min(lines, std::ssize(in_.text) / (width + 1) + 1));
    for (T* out = cells.data<T>(); in_.next_row();) out = read_row(out);
    check_columns();
    data::Table table;
    table.x = features(Tensor(cells.view({std::ssize(labels_), width}, {width, 1})), table.feature_names);
    table.y = labels(table.class_names), table.label_name = names_[label_];
    if (mark_ == settled_mark_) return table;
    in_.fail_at(marked_, marked_column_,
                "in {0}, the '{1}' could mark decimals or thousands. For decimals, set `decimal` to '{1}'.",
                excerpt(marked_), mark_);
  }

 private:
  enum class Role : uint8_t { feature, label, ignored, blank };
  struct Column {
    Cell gap;                 ///< The first missing value.
    std::vector<Cell> words;  ///< Until all rows are read, a word stands as its index here.
    std::unordered_map<Cell, std::size_t> indices;
  };

  /// By its exact name, else by its name in any letter case, else by its number.
  std::size_t find_column(Cell wanted) const {
    const bool is_exact = std::ranges::count(names_, wanted) > 0;
    const auto matches = [&](Cell name) { return is_exact ? name == wanted : same_word(name, wanted); };
    if (std::ranges::count_if(names_, matches) > 1)
      fail("{}: several columns are called {}. Give the number of one.", in_.source, excerpt(wanted));
    if (const auto it = std::ranges::find_if(names_, matches); it != names_.end()) return it - names_.begin();
    std::string listed;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (wanted == std::to_string(i + 1)) return i;
      if (i <= 30) listed += i == 30 ? " and more" : (i > 0 ? ", " : "") + excerpt(names_[i]);
    }
    fail("{}: it has no {}column {}. Its {} columns are {}.", in_.source, has_header_ ? "" : "header, so no ",
         excerpt(wanted), names_.size(), listed);
  }

  /// Reads a cell such as -12.5, which needs no checks. Most are of this kind, and from_chars alone is too slow.
  bool read_plain(const char*& at, double& value) const {
    static constexpr double kTens[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    if (in_.end - at < 34) return false;
    const char *const first = at + (*at == '-' ? 1 : 0), *const limit = first + 30, *p = first;
    uint64_t digits = 0;
    for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
    if (p == first) return false;
    value = static_cast<double>(digits);
    if (*p == settled_mark_ && *p != in_.delimiter && *p != 0) {
      const char* const fraction = ++p;
      for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
      if (p == fraction) return false;
      if (p - first <= 15) value = static_cast<double>(digits) / kTens[p - fraction];  // Exact operands: one rounding.
    }
    if (!in_.ends_cell(p)) return false;
    if (p - first > 15) value = number_in({first, p});
    value = at == first ? value : -value, at = p;
    return true;
  }

  template <class T>
  T* read_row(T* out) {
    const char* at = in_.at;  // A copy, which can stay in a register.
    for (std::size_t column = 0, width = roles_.size();; ++column) {
      const Role role = column < width ? roles_[column] : Role::blank;
      const char* const start = at;
      double value = 0;
      if ((role == Role::feature || (role == Role::label && !as_classes_)) && read_plain(at, value)) {
        if (numbers_[column].empty()) numbers_[column] = {start, at};
      } else {
        in_.at = at, value = value_of(in_.cell(column), column, role), at = in_.at;
      }
      if (role == Role::feature) *out++ = static_cast<T>(value);
      if (role == Role::label) labels_.push_back(value);
      if (at != in_.end && *std::exchange(at, at + 1) == in_.delimiter) continue;
      in_.at = at;
      if (column + 1 >= width) return out;
      in_.fail_at({start, start}, column + 1, "the row ends after {} of {} cells", column + 1, width);
    }
  }

  /// A number, NaN if it is missing, or the index of a word.
  double value_of(Cell cell, std::size_t column, Role role) {
    if (role == Role::blank && !cell.empty())
      in_.fail_at(cell, column, "{} is outside the table's named columns", excerpt(cell));
    if (role == Role::ignored || role == Role::blank) return 0;
    auto& [gap, words, indices] = columns_[column];
    const bool takes_truth = role == Role::feature || options_.labels == data::Labels::numbers;
    const double value = role == Role::label && as_classes_ ? NAN : number_in(cell);
    if (!std::isnan(value) || (takes_truth && is_value(cell))) {
      if (numbers_[column].empty()) numbers_[column] = cell;
      return std::isnan(value) ? same_word(cell, "true") : check_number(cell, column, value);
    }
    if (const auto known = indices.find(cell); known != indices.end()) return static_cast<double>(known->second);
    if (is_missing(cell)) {
      if (gap.data() == nullptr) gap = cell;
      return NAN;
    }
    if (cell.find_first_of("\r\n") != Cell::npos || std::ranges::count(cell, '"') % 2 != 0)
      in_.fail_at(cell, column, "{} has a stray quote, or runs over several lines", excerpt(cell));
    if (role == Role::feature && words.size() == kMostCategories)
      in_.fail_at(cell, column, "the limit is {} categories. {}", kMostCategories, advice(column));
    words.push_back(cell);
    return static_cast<double>(indices[cell] = words.size() - 1);
  }

  /// The numbers of one file must fit the dtype, and agree on the decimal mark.
  double check_number(Cell cell, std::size_t column, double value) {
    if (options_.dtype == DType::f32 && std::abs(value) > std::numeric_limits<float>::max())
      in_.fail_at(cell, column, "{} is too large for f32", excerpt(cell));
    const Cell digits = cell.substr(cell[0] == '-' || cell[0] == '+' ? 1 : 0);
    const std::size_t at = digits.find_first_of(".,");
    if (at == Cell::npos || digits[at] == settled_mark_) return value;
    if (mark_ == 0) mark_ = digits[at], marked_ = cell, marked_column_ = column;
    if (digits[at] != mark_)
      in_.fail_at(cell, column, "{} has a '{}', but {} has '{}'. Use one decimal mark, and none between thousands.",
                  excerpt(cell), digits[at], marked_.empty() ? "the option `decimal`" : in_.cite(marked_), mark_);
    // Such as 12,500, but not 0,125 or 1234,567. Semicolons suggest a country where a point separates thousands.
    const bool could_be_thousands =
        at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4 && digits.find_first_of("eE") == Cell::npos;
    if (!could_be_thousands || (mark_ == '.' && in_.delimiter != ';')) settled_mark_ = mark_;
    return value;
  }

  Cell advice(std::size_t column) const {
    return column == label_ ? "For classes, use Labels::classes." : "To drop the column, add it to `ignore`.";
  }

  /// Refuses text among numbers or quantities, and then missing values, so a row of units with gaps shows as text.
  void check_columns() const {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::vector<Cell>& words = columns_[i].words;
      const Cell number = numbers_[i];
      if (words.empty() || (i == label_ && as_classes_)) continue;
      if (!number.empty() || 2 * std::ranges::count_if(words, is_quantity) >= std::ssize(words) ||
          (i == label_ && options_.labels == data::Labels::numbers))
        in_.fail_at(words[0], i, "{} is not a plain, finite number{}. {} For a title, set `skip_lines`.",
                    excerpt(words[0]), number.empty() ? "" : ", as " + in_.cite(number) + " is", advice(i));
    }
    for (std::size_t i = 0; i < columns_.size() && options_.missing == data::Missing::error; ++i) {
      if (const Cell gap = columns_[i].gap; gap.data() != nullptr)
        in_.fail_at(gap, i, "the value is missing. Unless it is a class, `missing` can make it NaN.");
    }
  }

  /// Appends a column's words to `names` in sorted order, and replaces each index in `values` with the word's place.
  void sort_words(std::size_t column, Cell prefix, std::vector<std::string>& names, std::vector<double>& values) {
    const std::vector<Cell>& words = columns_[column].words;
    const bool are_numbers = std::ranges::all_of(words, is_number);
    std::map<std::pair<double, std::string>, double> places;
    std::vector<const double*> place_of;
    std::unordered_map<std::string, Cell> spellings, outlines;
    for (Cell word : words) {
      const double value = are_numbers ? check_number(word, column, number_in(word)) : 0;
      const std::string name = are_numbers ? text("{}", value) : unescaped(word);
      place_of.push_back(&places[{value, name}]);
      // 10 and 10.0 are one class, but 1.1 and 1.10, or 01 and 1, may well be two.
      if (const std::size_t last = word.find_last_not_of('0'); are_numbers && last != Cell::npos && word[last] == mark_)
        word = word.substr(0, last);
      Cell other = spellings.emplace(without_slips(name), word).first->second;
      const Cell alike = outlines.emplace(outline_of(name), word).first->second;
      if ((alike.find('\xCC') == Cell::npos) != (word.find('\xCC') == Cell::npos)) other = alike;
      if (other != word)
        in_.fail_at(word, column, "{} and {} differ only in spelling or Unicode form", excerpt(word), in_.cite(other));
    }
    for (double next = 0; auto& [key, place] : places)
      place = next++, names.push_back(std::string(prefix) + key.second);
    for (double& value : values) value = std::isnan(value) ? value : *place_of[static_cast<std::size_t>(value)];
  }

  /// Names the features, and spreads each column of words over one feature per category.
  Tensor features(const Tensor& cells, std::vector<std::string>& names) {
    std::vector<Tensor> parts;
    int64_t done = 0;  // How many columns of `cells` are in `parts`.
    for (int64_t i = 0, column = 0; column < std::ssize(roles_); i += roles_[column++] == Role::feature ? 1 : 0) {
      const int64_t categories = std::ssize(columns_[column].words);
      if (roles_[column] == Role::feature && categories == 0) names.push_back(names_[column]);
      if (roles_[column] != Role::feature || categories == 0) continue;
      std::vector<double> values = slice(cells, 1, i, i + 1).to_vector<double>();
      sort_words(column, names_[column] + "=", names, values);
      if (cells.size(0) * std::ssize(names) > kMostTableValues)
        fail("{}: column {} passes the limit of {} values. {}", in_.source, column + 1, kMostTableValues,
             advice(column));
      const Tensor place = from_data(values, {values.size(), 1}, {options_.dtype});
      parts.push_back(slice(cells, 1, std::exchange(done, i + 1), i));
      parts.push_back(where(isnan(place), place, (place == arange(categories)).to(options_.dtype)));
    }
    parts.push_back(slice(cells, 1, done, cells.size(1)));
    return done == 0 ? cells : cat(parts, 1);
  }

  Tensor labels(std::vector<std::string>& classes) {
    const auto& [gap, words, indices] = columns_[label_];
    if (options_.labels == data::Labels::numbers || !numbers_[label_].empty())
      return from_data(labels_, {labels_.size()}, {options_.dtype});
    if (gap.data() != nullptr) in_.fail_at(gap, label_, "the class is missing");
    // In `400,410,420,kind`, only the last name shows a header, and only if the other classes do repeat.
    if (!has_header_ && !options_.header && std::ranges::count(labels_, 0) == 1 && !is_number(words[0]) &&
        words.size() >= 2 && labels_.size() + 1 >= 2 * words.size())
      in_.fail_at(words[0], label_, "no other row has this class, so this line could be a header. Set `header`.");
    sort_words(label_, "", classes, labels_);
    return from_data(labels_, {labels_.size()}, {DType::i64});
  }

  Cursor in_;
  const data::CsvOptions& options_;
  bool has_header_ = false, as_classes_ = options_.labels == data::Labels::classes;
  std::vector<std::string> names_;
  std::vector<Role> roles_;
  std::vector<Column> columns_;
  std::vector<Cell> numbers_;  ///< The first of each column. Apart from `columns_`, so that they fit in the cache.
  std::vector<double> labels_;
  char mark_ = options_.decimal.value_or(0), settled_mark_ = mark_;  ///< The decimal mark once seen, and once certain.
  Cell marked_;                                                      ///< The first number with a mark.
  std::size_t label_ = 0, marked_column_ = 0;
};

/// `read_text` runs after the checks that need only the size.
data::Table read_table(Cell source, int64_t size, const data::CsvOptions& options, const auto& read_text) try {
  if (!is_float(options.dtype)) fail("{}: the dtype must be f32 or f64, got {}", source, options.dtype);
  if (options.decimal.value_or('.') != '.' && options.decimal != ',') fail("{}: `decimal` must be '.' or ','", source);
  if (Cell("\"\r\n").find(options.delimiter.value_or(',')) != Cell::npos)
    fail("{}: `delimiter` cannot be a quote or a line end", source);
  if (options.skip_lines < 0) fail("{}: `skip_lines` must be at least 0, got {}", source, options.skip_lines);
  if (size > kLargestTable) fail("{}: its {} bytes are above the limit of 4 GiB", source, size);
  const auto bytes = read_text();
  if (Cell(bytes).substr(0, 1024).find('\0') != Cell::npos)
    fail("{}: it is not UTF-8 text. If it is UTF-16, a workbook or compressed, save it as CSV in UTF-8.", source);
  TableReader reader({Cell(bytes).substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0), source}, options);
  return options.dtype == DType::f32 ? reader.read<float>() : reader.read<double>();
} catch (const std::bad_alloc&) {
  fail("{}: out of memory for a table of {} bytes", source, size);
}

}  // namespace
}  // namespace reel::detail::core::csv

reel::data::Table reel::data::read_csv(const std::string& path, const CsvOptions& options) {
  const detail::core::Source file("read_csv", path);
  const auto read_text = [&] { return file.read_text(0, file.size(), "the table"); };
  return detail::core::csv::read_table(file.label(), file.size(), options, read_text);
}

reel::data::Table reel::data::parse_csv(std::string_view text, const CsvOptions& options) {
  return detail::core::csv::read_table("parse_csv", std::ssize(text), options, [&] { return text; });
}
