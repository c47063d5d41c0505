// Reads tables by the rules of docs/tables.md. This file turns the rows into features and labels, with the parts in
// csv/.

#include "csv.hpp"

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/shape.hpp"
#include "csv/categories.hpp"
#include "csv/header.hpp"

namespace reel::detail::core::csv {
namespace {

constexpr std::size_t kMostCategories = 1000;
constexpr int64_t kLargestTable = int64_t{1} << 32, kMostTableValues = int64_t{1} << 31;

class TableReader {
 public:
  TableReader(const Cursor& cursor, const data::CsvOptions& options) : in_(cursor), options_(options) {
    std::tie(names_, has_header_) = read_header(in_, options);
    numbers_ = Numbers(in_, options);  // The cursor has its delimiter now.
    columns_.resize(names_.size()), first_numbers_.resize(names_.size());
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
    numbers_.require_settled_mark();
    return table;
  }

 private:
  enum class Role : uint8_t { feature, label, ignored, blank };
  struct Column : Categories {
    Cell gap;  ///< The first missing value.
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

  template <class T>
  T* read_row(T* out) {
    const char* at = in_.at;  // A copy, which can stay in a register.
    for (std::size_t column = 0, width = roles_.size();; ++column) {
      const Role role = column < width ? roles_[column] : Role::blank;
      const char* const start = at;
      double value = 0;
      if ((role == Role::feature || (role == Role::label && !as_classes_)) && numbers_.read_plain(at, value)) {
        if (first_numbers_[column].empty()) first_numbers_[column] = {start, at};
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
    auto& [words, indices] = static_cast<Categories&>(columns_[column]);
    const bool takes_truth = role == Role::feature || options_.labels == data::Labels::numbers;
    const double value = role == Role::label && as_classes_ ? NAN : number_in(cell);
    if (!std::isnan(value) || (takes_truth && is_value(cell))) {
      if (first_numbers_[column].empty()) first_numbers_[column] = cell;
      return std::isnan(value) ? same_word(cell, "true") : numbers_.check(cell, column, value);
    }
    if (const auto known = indices.find(cell); known != indices.end()) return static_cast<double>(known->second);
    if (is_missing(cell)) {
      if (Cell& gap = columns_[column].gap; gap.data() == nullptr) gap = cell;
      return NAN;
    }
    if (cell.find_first_of("\r\n") != Cell::npos || std::ranges::count(cell, '"') % 2 != 0)
      in_.fail_at(cell, column, "{} has a stray quote, or runs over several lines", excerpt(cell));
    if (role == Role::feature && words.size() == kMostCategories)
      in_.fail_at(cell, column, "the limit is {} categories. {}", kMostCategories, advice(column));
    words.push_back(cell);
    return static_cast<double>(indices[cell] = words.size() - 1);
  }

  Cell advice(std::size_t column) const {
    return column == label_ ? "For classes, use Labels::classes." : "To drop the column, add it to `ignore`.";
  }

  /// Refuses text among numbers or quantities, and then missing values, so a row of units with gaps shows as text.
  void check_columns() const {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::vector<Cell>& words = columns_[i].words;
      const Cell number = first_numbers_[i];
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

  /// Names the features, and spreads each column of words over one feature per category.
  Tensor features(const Tensor& cells, std::vector<std::string>& names) {
    std::vector<Tensor> parts;
    int64_t done = 0;  // How many columns of `cells` are in `parts`.
    for (int64_t i = 0, column = 0; column < std::ssize(roles_); i += roles_[column++] == Role::feature ? 1 : 0) {
      const int64_t categories = std::ssize(columns_[column].words);
      if (roles_[column] == Role::feature && categories == 0) names.push_back(names_[column]);
      if (roles_[column] != Role::feature || categories == 0) continue;
      std::vector<double> values = slice(cells, 1, i, i + 1).to_vector<double>();
      for (const std::string& name : columns_[column].sort(in_, column, numbers_, values))
        names.push_back(names_[column] + "=" + name);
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
    const std::vector<Cell>& words = columns_[label_].words;
    if (options_.labels == data::Labels::numbers || !first_numbers_[label_].empty())
      return from_data(labels_, {labels_.size()}, {options_.dtype});
    if (const Cell gap = columns_[label_].gap; gap.data() != nullptr) in_.fail_at(gap, label_, "the class is missing");
    // In `400,410,420,kind`, only the last name shows a header, and only if the other classes do repeat.
    if (!has_header_ && !options_.header && std::ranges::count(labels_, 0) == 1 && !is_number(words[0]) &&
        words.size() >= 2 && labels_.size() + 1 >= 2 * words.size())
      in_.fail_at(words[0], label_, "no other row has this class, so this line could be a header. Set `header`.");
    classes = columns_[label_].sort(in_, label_, numbers_, labels_);
    return from_data(labels_, {labels_.size()}, {DType::i64});
  }

  Cursor in_;
  const data::CsvOptions& options_;
  bool has_header_ = false, as_classes_ = options_.labels == data::Labels::classes;
  std::vector<std::string> names_;
  std::vector<Role> roles_;
  std::vector<Column> columns_;
  std::vector<Cell> first_numbers_;  ///< Of each column. Apart from `columns_`, so that they fit in the cache.
  std::vector<double> labels_;
  Numbers numbers_{in_, options_};
  std::size_t label_ = 0;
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
