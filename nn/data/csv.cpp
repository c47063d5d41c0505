// Reads tables by the rules of docs/tables.md. This file turns the rows into features and labels, with the parts in
// csv/.

#include "csv.hpp"

#include <limits>
#include <unordered_map>

#include "../../autograd/ops/creation.hpp"
#include "csv/header.hpp"

namespace reel::detail::core::csv {
namespace {

using data::Labels;

constexpr std::size_t kMostCategories = 1000, kNoColumn = SIZE_MAX;
constexpr int64_t kLargestTable = int64_t{1} << 32, kMostTableValues = int64_t{1} << 31;

enum class Role : uint8_t { feature, label, ignored, blank };

struct Column {
  Labels kind = Labels::automatic;  ///< What it must hold. `like` settles that for features too.
  Cell gap;                         ///< The first missing value.
  std::vector<Cell> words;          ///< Until all rows are read, a word stands as its index here.
  std::unordered_map<Cell, std::size_t> indices;
  std::vector<std::string> categories;  ///< Or classes.
  std::vector<std::size_t> places;      ///< Of each word, among the categories.
  std::size_t slot = 0;                 ///< Its place among the cells that are kept of each row.
};

class TableReader {
 public:
  TableReader(const Cursor& cursor, data::CsvOptions options) : in_(cursor), options_(std::move(options)) {
    const bool takes_label = options_.like && options_.label.empty();
    if (takes_label) options_.label = options_.like->label_name;
    in_.decimal = mark_ = options_.decimal.value_or(0);
    std::tie(names_, has_header_) = read_header(in_, options_);
    columns_.resize(names_.size()), first_numbers_.resize(names_.size());
    for (const std::string& name : names_) {
      // As a feature, row names would give the labels of a sorted table away.
      const bool is_index = name == "Unnamed: 0" || name.starts_with("Unnamed: 0.") || name == "...1" ||
                            (name.empty() && has_header_ && roles_.empty());
      roles_.push_back(is_index ? Role::ignored : name.empty() ? Role::blank : Role::feature);
    }
    for (const std::string& name : options_.ignore) roles_[find_column(name)] = Role::ignored;
    // Rows that are to be predicted come without their label. A row of empty cells is then a sample too, since its
    // loss would shift all later predictions.
    const auto is_label = [&](Cell name) { return same_word(name, options_.label); };
    in_.keeps_empty_cells = takes_label && has_header_ &&
                            (std::ranges::none_of(names_, is_label) || std::ranges::any_of(options_.ignore, is_label));
    if (!in_.keeps_empty_cells) choose_label();
    if (options_.like) follow(*options_.like);
    for (const std::string& name : options_.categorical) {
      if (const std::size_t i = find_column(name); !options_.like) columns_[i].kind = Labels::classes;
    }
    for (std::size_t i = 0, slot = 0; i < roles_.size(); ++i) {
      if (roles_[i] == Role::feature) columns_[i].slot = slot++;
      if (roles_[i] == Role::feature && !options_.like) order_.push_back(i);
    }
  }

  template <class T>
  data::Table read() {
    const int64_t width = std::ssize(order_);
    if (width == 0) fail("{}: it has no column of features beside the label", in_.source);
    int64_t lines = 1, rows = 0;
    for (const char c : {'\n', '\r'}) {
      for (auto at = in_.text.find(c); at != Cell::npos; at = in_.text.find(c, at + 1))
        lines += in_.ends_line(&in_.text[at]) ? 1 : 0;
    }
    // A cell takes at least one byte, which bounds this even if most lines are blank.
    const Array cells({std::min(lines * width, std::ssize(in_.text) + 1)}, options_.dtype, cpu_backend());
    labels_.reserve(std::min(lines, std::ssize(in_.text) / (width + 1) + 1));
    for (T* out = cells.data<T>(); in_.next_row(); ++rows) out = read_row(out);
    check_columns();
    table_.x = Tensor(features<T>(cells.view({rows, width}, {width, 1})));
    if (label_ != kNoColumn) table_.y = labels(), table_.label_name = names_[label_];
    if (mark_ != in_.decimal)
      in_.fail_at(
          marked_, marked_column_,
          "in {0}, the '{1}' could mark decimals or thousands. For decimals, set `decimal` to '{1}'. For thousands, "
          "save the file without such marks.",
          excerpt(marked_), mark_);
    return std::move(table_);
  }

 private:
  /// By its exact name, else by its name in any letter case, else by its number.
  std::size_t find_column(Cell wanted) const {
    wanted = trimmed(wanted);
    const bool is_exact = std::ranges::count(names_, wanted) > 0;
    const auto matches = [&](Cell name) { return is_exact ? name == wanted : same_word(name, wanted); };
    if (std::ranges::count_if(names_, matches) > 1)
      fail("{}: several columns are called {}. {}", in_.source, excerpt(wanted),
           options_.like ? "With `like`, each needs a name of its own." : "Give the number of one.");
    if (const auto it = std::ranges::find_if(names_, matches); it != names_.end()) return it - names_.begin();
    std::string listed;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (wanted == std::to_string(i + 1)) return i;
      if (i <= 30) listed += i == 30 ? " and more" : (i > 0 ? ", " : "") + excerpt(names_[i]);
    }
    fail("{}: it has no {}column {}. Its {} columns are {}.", in_.source, has_header_ ? "" : "header, so no ",
         excerpt(wanted), names_.size(), listed);
  }

  void choose_label() {
    const bool is_named = options_.like || !options_.label.empty();
    label_ = is_named ? find_column(options_.label) : roles_.size() - 1;
    while (!is_named && label_ > 0 && roles_[label_] != Role::feature) --label_;
    if (std::ranges::any_of(options_.ignore, [&](Cell name) { return find_column(name) == label_; }))
      fail("{}: column {} is the label, but also ignored", in_.source, label_ + 1);
    roles_[label_] = Role::label, columns_[label_].kind = options_.labels;
  }

  /// Takes the columns of an earlier table, in its order, and leaves out the others.
  void follow(const data::Table& like) {
    const auto expect = [](Column& column, const std::vector<std::string>& categories) {
      column.kind = categories.empty() ? Labels::numbers : Labels::classes, column.categories = categories;
    };
    table_.label_name = like.label_name, table_.class_names = like.class_names;
    if (label_ != kNoColumn) expect(columns_[label_], like.class_names);
    for (const auto& [name, categories] : like.columns) {
      const std::size_t i = order_.emplace_back(find_column(name));
      if (!same_word(names_[i], name) || roles_[i] != Role::feature || columns_[i].kind != Labels::automatic)
        fail("{}: it has no column of its own for the feature {} of `like`", in_.source, excerpt(name));
      expect(columns_[i], categories);
    }
    for (std::size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i] != Role::feature || columns_[i].kind != Labels::automatic) continue;
      // Without names, one more column may have shifted all the others.
      if (!has_header_) fail("{}: column {} is not in `like`. {}", in_.source, i + 1, advice(i));
      roles_[i] = Role::ignored;
    }
  }

  template <class T>
  T* read_row(T* out) {
    const char* at = in_.at;  // A copy, which can stay in a register.
    for (std::size_t column = 0, width = roles_.size();; ++column) {
      const Role role = column < width ? roles_[column] : Role::blank;
      const char* const start = at;
      double value = 0;
      if (role == Role::blank || first_numbers_[column].empty() || !in_.read_plain_number(at, value))
        in_.at = at, value = read_cell(column, role), at = in_.at;
      if (role == Role::feature) *out++ = static_cast<T>(value);
      if (role == Role::label) labels_.push_back(value);
      if (at != in_.end && *std::exchange(at, at + 1) == in_.delimiter) continue;
      in_.at = at;
      if (column + 1 >= width) return out;
      in_.fail_at({start, start}, column + 1, "the row ends after {} of {} cells", column + 1, width);
    }
  }

  /// Gives a number, NaN if it is missing, or the index of a word. Inlined, it would slow down the loop above.
  [[gnu::noinline]] double read_cell(std::size_t i, Role role) {
    const Cell cell = in_.cell(i);
    if (role == Role::blank && !cell.empty())
      in_.fail_at(cell, i, "{} is outside the table's named columns{}", excerpt(cell),
                  i < roles_.size() ? ". Name the column, or add its number to `ignore`." : "");
    if (role == Role::ignored || role == Role::blank) return 0;
    Column& column = columns_[i];
    if (const auto it = column.indices.find(cell); it != column.indices.end()) return static_cast<double>(it->second);
    const double value = number_in(cell);
    const bool takes_truth = role == Role::feature || column.kind == Labels::numbers;
    if (column.kind != Labels::classes && (!std::isnan(value) || (takes_truth && is_value(cell)))) {
      if (first_numbers_[i].empty()) first_numbers_[i] = cell;
      return std::isnan(value) ? same_word(cell, "true") : checked(cell, i, value);
    }
    if (is_missing(cell)) {
      if (column.gap.data() == nullptr) column.gap = cell;
      return NAN;
    }
    if (cell.find_first_of("\r\n") != Cell::npos || std::ranges::count(cell, '"') % 2 != 0)
      in_.fail_at(cell, i, "{} has a stray quote, or runs over several lines", excerpt(cell));
    if (role == Role::feature && column.words.size() == kMostCategories)
      in_.fail_at(cell, i, "the limit is {} categories. {}", kMostCategories, advice(i));
    column.words.push_back(cell);
    return static_cast<double>(column.indices[cell] = column.words.size() - 1);
  }

  /// Returns the cell's `value`, if it fits the dtype and has the same decimal mark as the other numbers.
  double checked(Cell cell, std::size_t column, double value) {
    if (options_.dtype == DType::f32 && std::abs(value) > std::numeric_limits<float>::max())
      in_.fail_at(cell, column, "{} is too large for f32", excerpt(cell));
    const Cell digits = cell.substr(cell[0] == '-' || cell[0] == '+' ? 1 : 0);
    const std::size_t at = digits.find_first_of(".,");
    if (at == Cell::npos || digits[at] == in_.decimal) return value;
    if (mark_ == 0) mark_ = digits[at], marked_ = cell, marked_column_ = column;
    if (digits[at] != mark_)
      in_.fail_at(cell, column, "{} has a '{}', but {} has '{}'. Use one decimal mark, and none between thousands.",
                  excerpt(cell), digits[at], marked_.empty() ? "the option `decimal`" : in_.cite(marked_), mark_);
    // Such as 12,500, but not 0,125 or 1234,567. Semicolons suggest a country where a point separates thousands.
    const bool could_be_thousands =
        at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4 && digits.find_first_of("eE") == Cell::npos;
    if (!could_be_thousands || (mark_ == '.' && in_.delimiter != ';')) in_.decimal = mark_;
    return value;
  }

  Cell advice(std::size_t column) const {
    return column == label_ ? "For classes, use Labels::classes." : "To drop the column, add it to `ignore`.";
  }

  /// Refuses text among numbers or quantities, and then missing values, so a row of units with gaps shows as text.
  void check_columns() const {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      const std::vector<Cell>& words = columns_[i].words;
      const Cell number = first_numbers_[i];
      if (words.empty() || columns_[i].kind == Labels::classes) continue;
      if (options_.like) in_.fail_at(words[0], i, "{} is text, but `like` has numbers here", excerpt(words[0]));
      if (!number.empty() || columns_[i].kind == Labels::numbers ||
          2 * std::ranges::count_if(words, is_quantity) >= std::ssize(words))
        in_.fail_at(
            words[0], i, "{} is not a plain, finite number{}. {}{} For a title, set `skip_lines`.", excerpt(words[0]),
            number.empty() ? "" : ", as " + in_.cite(number) + " is. If the value is missing, leave the cell empty",
            advice(i), i == label_ ? "" : " For categories, add it to `categorical`.");
    }
    for (std::size_t i = 0; i < columns_.size() && options_.missing == data::Missing::error; ++i) {
      if (const Cell gap = columns_[i].gap; gap.data() != nullptr)
        in_.fail_at(gap, i, "the value is missing. Unless it is a class, `missing` can make it NaN.");
    }
  }

  /// Gives each word its place among the column's categories. Unless `like` has set those, they are its sorted words.
  void place_words(std::size_t i) {
    Column& column = columns_[i];
    const bool are_numbers = options_.like ? std::ranges::all_of(column.categories, is_number)
                                           : std::ranges::all_of(column.words, is_number);
    std::vector<std::string> names;
    std::unordered_map<std::string, Cell> spellings, outlines;
    for (Cell word : column.words) {
      const bool is_numeric = are_numbers && is_number(word);
      names.push_back(is_numeric ? text("{}", checked(word, i, number_in(word))) : unescaped(word));
      // 10 and 10.0 are one class, but 1.1 and 1.10, or 01 and 1, may well be two.
      const std::size_t last = word.find_last_not_of('0');
      if (is_numeric && last != Cell::npos && word[last] == mark_) word = word.substr(0, last);
      Cell other = spellings.emplace(without_slips(names.back()), word).first->second;
      const Cell alike = outlines.emplace(outline_of(names.back()), word).first->second;
      if ((alike.find('\xCC') == Cell::npos) != (word.find('\xCC') == Cell::npos)) other = alike;
      if (other != word)
        in_.fail_at(word, i, "{} and {} differ only in spelling or Unicode form", excerpt(word), in_.cite(other));
    }
    if (std::vector<std::string>& sorted = column.categories; !options_.like) {
      std::ranges::sort(sorted = names, {}, [&](Cell c) { return std::pair(are_numbers ? number_in(c) : 0, c); });
      sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    }
    std::unordered_map<std::string, std::size_t> places;
    for (std::size_t place = 0; const Cell category : column.categories) places[without_slips(category)] = place++;
    for (std::size_t k = 0; k < names.size(); ++k) {
      const auto place = places.find(without_slips(names[k]));
      if (place == places.end())
        in_.fail_at(column.words[k], i, "`like` has no {} {}", i == label_ ? "class" : "category", excerpt(names[k]));
      column.places.push_back(place->second);
    }
  }

  /// Names the features, and spreads each column of words over one feature per category.
  template <class T>
  Array features(const Array& cells) {
    std::vector<std::string>& names = table_.feature_names;
    bool is_ready = !options_.like;
    for (const std::size_t i : order_) {
      place_words(i);
      const std::string& name = options_.like ? options_.like->columns[table_.columns.size()].name : names_[i];
      const std::vector<std::string>& categories = columns_[i].categories;
      table_.columns.push_back({name, categories});
      if (categories.empty()) names.push_back(name);
      for (const std::string& category : categories) names.push_back(name + "=" + category), is_ready = false;
      if (!categories.empty() && cells.shape()[0] * std::ssize(names) > kMostTableValues)
        fail("{}: column {} passes the limit of {} values. {}", in_.source, i + 1, kMostTableValues, advice(i));
    }
    if (is_ready) return cells;
    const Array x({cells.shape()[0], std::ssize(names)}, options_.dtype, cpu_backend());
    T* out = x.data<T>();
    for (const T *row = cells.data<T>(), *const end = row + cells.count(); row != end; row += order_.size()) {
      for (const std::size_t i : order_) {
        const Column& column = columns_[i];
        const T value = row[column.slot];
        const bool is_word = !column.categories.empty() && !std::isnan(value);
        T* const first = out;
        out = std::fill_n(first, std::max<std::size_t>(column.categories.size(), 1), is_word ? 0 : value);
        if (is_word) first[column.places[static_cast<std::size_t>(value)]] = 1;
      }
    }
    return x;
  }

  Tensor labels() {
    const Column& column = columns_[label_];
    if (column.kind == Labels::numbers || !first_numbers_[label_].empty())
      return from_data(labels_, {labels_.size()}, {options_.dtype});
    if (column.gap.data() != nullptr) in_.fail_at(column.gap, label_, "the class is missing");
    // In `400,410,420,kind`, only the last name shows a header, and only if the other classes do repeat.
    if (!has_header_ && !options_.header && !options_.like && std::ranges::count(labels_, 0) == 1 &&
        !is_number(column.words[0]) && column.words.size() >= 2 && labels_.size() + 1 >= 2 * column.words.size())
      in_.fail_at(column.words[0], label_,
                  "no other row has this class, so this line could be a header. Set `header`.");
    place_words(label_);
    table_.class_names = column.categories;
    for (double& label : labels_) label = static_cast<double>(column.places[static_cast<std::size_t>(label)]);
    return from_data(labels_, {labels_.size()}, {DType::i64});
  }

  Cursor in_;
  data::CsvOptions options_;
  data::Table table_;
  bool has_header_ = false;
  std::size_t label_ = kNoColumn;
  std::vector<std::string> names_;
  std::vector<Column> columns_;
  std::vector<Role> roles_;          ///< These two are apart from `columns_`, so that they fit in the cache.
  std::vector<Cell> first_numbers_;  ///< Empty for a column that has had no number.
  std::vector<std::size_t> order_;   ///< The columns of features, as `x` has them.
  std::vector<double> labels_;
  char mark_;    ///< The decimal mark once seen. The cursor gets it once it is certain.
  Cell marked_;  ///< The first number with a mark.
  std::size_t marked_column_ = 0;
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
