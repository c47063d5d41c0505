// Turns a table's rows into numbers, categories and classes.

#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <unordered_map>

#ifndef __cpp_lib_to_chars
#include <locale.h>  // NOLINT(modernize-deprecated-headers): newlocale is POSIX.
#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif
#endif

#include "../../autograd/ops/creation.hpp"
#include "csv_cells.hpp"

namespace reel::core::csv {

double number_in(Cell cell) {
  if (cell.empty() || cell[0] > '9' || cell.back() == ',') return NAN;
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  std::string with_point;
  if (const std::size_t comma = cell.find(','); comma != Cell::npos)
    cell = with_point.assign(cell).replace(comma, 1, ".");
#ifdef __cpp_lib_to_chars
  double value = NAN;
  const bool is_whole = std::from_chars(cell.data(), cell.data() + cell.size(), value).ptr == cell.data() + cell.size();
#else  // libc++ has from_chars only for integers.
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(cell);
  char* end = nullptr;
  const double value = strtod_l(terminated.c_str(), &end, c_locale);
  const bool is_whole = !cell.empty() && *end == '\0' && cell.find_first_not_of("0123456789.eE+-") == Cell::npos;
#endif
  return is_whole && std::isfinite(value) ? value : NAN;
}

bool is_quantity(Cell cell) {
  const std::size_t first = cell.find_first_of("0123456789"), stop = cell.find_last_of("0123456789") + 1;
  if (first == Cell::npos) return same_word(cell, "inf") || same_word(cell, "-inf") || same_word(cell, "infinity");
  const Cell prefix = cell.substr(0, first), digits = cell.substr(first, stop - first), suffix = cell.substr(stop);
  // Ranges such as 18-25, ordinals such as 1st and codes such as 4x4 name categories.
  if (std::ranges::count(digits, '-') == 1 && digits.find_first_of("eE") == Cell::npos) return false;
  if (suffix == "st" || suffix == "nd" || suffix == "rd" || suffix == "th") return false;
  if (std::ranges::any_of(digits,
                          [](char c) { return lower(c) >= 'a' && lower(c) <= 'z' && lower(c) != 'e' && c != 'T'; }))
    return false;
  const Cell sign = trimmed(prefix.substr(std::min(prefix.find_first_not_of("+-<>=~(.' "), first)));
  static constexpr Cell kSigns[] = {"£",   "¥",   "￥",  "\u2212", "USD", "EUR", "GBP",
                                    "CHF", "JPY", "CNY", "INR",    "Rs",  "kr"};
  // The signs of Unicode's currency block, such as the euro's, start with the bytes E2 82.
  return sign.empty() || sign.find('$') != Cell::npos || sign.starts_with("\xE2\x82") ||
         std::ranges::any_of(kSigns,
                             [&](Cell known) { return sign.starts_with(known) && sign.size() <= known.size() + 2; });
}

void Cursor::require_utf8(Cell cell, std::size_t column) const {
  if (std::ranges::all_of(cell, [](unsigned char c) { return c < 0x80; })) return;
  try {
    (void)nlohmann::json(cell).dump();
  } catch (const nlohmann::json::type_error&) {
    fail_at(cell, column, "the text is not UTF-8. Save the file as CSV in UTF-8.");
  }
}

namespace {

constexpr std::size_t kMostCategories = 1000;
constexpr int64_t kLargestTable = int64_t{1} << 32, kMostTableValues = int64_t{1} << 31;

/// What is left of a name without the slips that typing makes.
std::string without_slips(Cell name) {
  if (name.size() == 1) return std::string(name);  // Both a and A may well be classes.
  std::string bare;
  for (name.remove_suffix(name.ends_with('.') ? 1 : 0); !name.empty();) {
    const Cell wide = name.substr(0, 3);  // East Asian keyboards type a full-width copy of ASCII.
    const bool is_wide = wide >= "\uFF01" && wide <= "\uFF5E", is_nbsp = name.starts_with("\u00A0");
    if (name[0] != ' ' && !is_nbsp)
      bare += lower(is_wide ? static_cast<char>(' ' + (wide[1] & 1) * 64 + (wide[2] & 63)) : name[0]);
    name.remove_prefix(is_wide ? 3 : is_nbsp ? 2 : 1);
  }
  return bare;
}

/// A name with one '?' for each character beyond ASCII, and whether a combining accent made one of them.
std::pair<std::string, bool> outline_of(Cell name) {
  std::pair<std::string, bool> outline;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (const Cell pair = name.substr(i, 2); pair >= "\u0300" && pair <= "\u036F" && i > 0) {
      outline.first.back() = '?', outline.second = true;
    } else if ((name[i] & 0xC0) != 0x80) {
      outline.first += (name[i] & 0x80) == 0 ? name[i] : '?';
    }
  }
  return outline;
}

/// What a column holds beside numbers. Until all rows are read, a word stands as its index in `words`.
struct ColumnWords {
  std::vector<Cell> words{2};  ///< The first cell with each. False and true keep the indices 0 and 1.
  std::vector<int64_t> counts{0, 0};
  std::unordered_map<Cell, std::size_t> indices;
  int64_t missing = 0;

  bool has_text() const { return words.size() > 2; }
};

class TableReader {
 public:
  TableReader(const Cursor& cursor, const data::CsvOptions& options)
      : in_(cursor),
        options_(options),
        layout_(find_layout(in_, options)),
        mark_(options.decimal.value_or(0)),
        settled_mark_(mark_) {}

  template <class T>
  data::Table read() {
    const int64_t width = std::ranges::count(layout_.roles, Role::feature);
    int64_t lines = 1;
    for (const char c : {'\n', '\r'}) {
      for (auto at = in_.text.find(c); at != Cell::npos; at = in_.text.find(c, at + 1))
        lines += in_.ends_line(&in_.text[at]) ? 1 : 0;
    }
    // A cell takes at least one byte, which bounds this even if most lines are blank.
    const Array cells({std::min(lines * width, std::ssize(in_.text) + 1)}, options_.dtype, cpu_backend());
    labels_.reserve(std::min(lines, std::ssize(in_.text) / (width + 1) + 1));
    for (T* out = cells.data<T>(); in_.next_row();) out = read_row(out);
    data::Table table;
    set_features<T>(cells, width, table);
    set_labels(table);
    if (mark_ != settled_mark_) {
      in_.fail_at(marked_, marked_column_,
                  "in {0}, the '{1}' could mark decimals or thousands, and no other number tells. For decimals, set "
                  "`decimal` to '{1}'. For thousands, save the file without that mark.",
                  excerpt(marked_), mark_);
    }
    return table;
  }

 private:
  /// Reads a cell such as -12.5, which needs no checks. Most are of this kind, so this decides the speed.
  bool read_plain(const char*& at, double& value) const {
    static constexpr double kPowers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                         1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    if (in_.end - at < 20) return false;
    const bool negative = *at == '-';
    const char *const first = at + (negative ? 1 : 0), *const limit = first + 15, *p = first;
    int64_t digits = 0;
    const auto read_digits = [&] {
      for (; p < limit && static_cast<unsigned>(*p - '0') < 10; ++p) digits = digits * 10 + (*p - '0');
    };
    read_digits();
    if (p == first) return false;
    value = static_cast<double>(digits);
    if (*p == settled_mark_ && *p != in_.delimiter && *p != 0) {
      const char* const fraction = ++p;
      read_digits();
      if (p == fraction) return false;
      value = static_cast<double>(digits) / kPowers[p - fraction];  // Both are exact, so this is the nearest double.
#ifdef __cpp_lib_to_chars
      if (p == limit && settled_mark_ == '.') {
        const auto [stop, error] = std::from_chars(first, in_.end, value);
        if (error != std::errc() || value > std::numeric_limits<float>::max()) return false;
        p = stop;
      }
#endif
    }
    if (!in_.ends_cell(p)) return false;
    value = negative ? -value : value, at = p;
    return true;
  }

  template <class T>
  T* read_row(T* out) {
    const std::size_t width = layout_.roles.size();
    const char* at = in_.at;  // A copy, which can stay in a register.
    for (std::size_t column = 0;; ++column) {
      const Role role = column < width ? layout_.roles[column] : Role::blank;
      const char* const start = at;
      double value = 0;
      if ((role == Role::feature || (role == Role::label && !as_classes_)) && read_plain(at, value)) {
        if (first_numbers_[column].empty()) first_numbers_[column] = {start, at};
      } else {
        in_.at = at, value = value_of(in_.cell(column), column, role), at = in_.at;
      }
      if (role == Role::feature) *out++ = static_cast<T>(value);
      if (role == Role::label) labels_.push_back(value);
      if (at != in_.end && *std::exchange(at, at + 1) == in_.delimiter) continue;
      if (column + 1 < width)
        in_.fail_at({start, start}, column + 1, "the row ends after {} of {} cells", column + 1, width);
      in_.at = at;
      return out;
    }
  }

  /// A number, NaN if it is missing, or the index of a word.
  double value_of(Cell cell, std::size_t column, Role role) {
    if (role == Role::blank && !cell.empty()) {
      in_.fail_at(cell, column,
                  "{} is outside the table's named columns. Name its column, or put quotes around a cell that holds "
                  "the delimiter.",
                  excerpt(cell));
    }
    if (role == Role::ignored) in_.require_utf8(cell, column);
    if (role == Role::ignored || role == Role::blank) return 0;
    const bool is_label = role == Role::label;
    if (const double value = is_label && as_classes_ ? NAN : number_in(cell); !std::isnan(value)) {
      if (first_numbers_[column].empty()) first_numbers_[column] = cell;
      check_number(cell, column, value);
      return value;
    }
    ColumnWords& found = words_of(column);
    auto known = found.indices.find(cell);
    if (known == found.indices.end()) {
      if (is_missing(cell)) {
        if (is_label && missing_label_.data() == nullptr) missing_label_ = cell;
        if (options_.missing == data::Missing::nan) return ++found.missing, NAN;
        in_.fail_at(cell, column, "the value is missing{}.{}", cell.empty() ? "" : ": the cell holds " + excerpt(cell),
                    is_label ? "" : " To read it as NaN, set `missing` to Missing::nan.");
      }
      in_.require_utf8(cell, column);
      if (cell.find_first_of("\r\n") != Cell::npos || std::ranges::count(cell, '"') % 2 != 0) {
        in_.fail_at(cell, column, "{} has a stray quote, or runs over several lines. {}", excerpt(cell),
                    is_label ? "Is a quote missing?" : advice(column));
      }
      const std::size_t index = same_word(cell, "false") ? 0 : same_word(cell, "true") ? 1 : found.words.size();
      if (index > 1) found.words.emplace_back(), found.counts.push_back(0);
      if (found.words[index].empty()) found.words[index] = cell;
      known = found.indices.emplace(cell, index).first;
      if (!is_label && found.words.size() > kMostCategories + 2) {
        require_only_text(column);
        in_.fail_at(cell, column, "the limit is {} categories. {}", kMostCategories, advice(column));
      }
    }
    ++found.counts[known->second];
    return static_cast<double>(known->second);
  }

  /// The numbers of one file must fit the dtype, and agree on the decimal mark.
  void check_number(Cell cell, std::size_t column, double value) {
    if (options_.dtype == DType::f32 && std::abs(value) > std::numeric_limits<float>::max()) {
      in_.fail_at(cell, column, "{} is too large for f32", excerpt(cell));
    }
    const Cell digits = cell.substr(cell[0] == '-' || cell[0] == '+' ? 1 : 0);
    const std::size_t at = std::ranges::find_if(digits, [](char c) { return c == '.' || c == ','; }) - digits.begin();
    if (at == digits.size() || digits[at] == settled_mark_) return;
    if (mark_ == 0) mark_ = digits[at], marked_ = cell, marked_column_ = column;
    if (digits[at] != mark_) {
      in_.fail_at(
          cell, column, "{} has a '{}', but {} has the decimal mark '{}'. Use one mark, and none between thousands.",
          excerpt(cell), digits[at],
          marked_.empty() ? "the option `decimal`" : text("{} on line {}", excerpt(marked_), in_.line_of(marked_)),
          mark_);
    }
    // Such as 12,500, but not 0,125 or 1234,567. Semicolons suggest a country where a point separates thousands.
    const bool could_be_thousands =
        at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4 && digits.find_first_of("eE") == Cell::npos;
    if (!could_be_thousands || (mark_ == '.' && in_.delimiter != ';')) settled_mark_ = mark_;
  }

  ColumnWords& words_of(std::size_t column) {
    return words_[column] ? *words_[column] : *(words_[column] = std::make_unique<ColumnWords>());
  }

  std::string advice(std::size_t column) const {
    if (column == layout_.label) return "If the labels are classes, set `labels` to Labels::classes.";
    return text("If {} is not a feature, add it to `ignore`.", excerpt(layout_.names[column]));
  }

  /// Refuses a column of text that also has numbers, or that is mostly numbers with a unit.
  void require_only_text(std::size_t column) {
    const ColumnWords& found = words_of(column);
    int64_t words = 0, quantities = 0;
    Cell odd = found.words[2];
    for (std::size_t i = found.words.size(); i-- > 0;) {
      words += found.counts[i];
      if (is_quantity(found.words[i])) quantities += found.counts[i], odd = found.words[i];
    }
    if (const Cell number = first_numbers_[column]; !number.empty()) {
      const Cell word = found.words[2];
      if (2 * words > std::ssize(labels_) - found.missing) {
        in_.fail_at(number, column, "{} is a number, but {} on line {} is text. {}", excerpt(number), excerpt(word),
                    in_.line_of(word), advice(column));
      }
      in_.fail_at(word, column, "{} is not a plain, finite number, as {} on line {} is. {}{}", excerpt(word),
                  excerpt(number), in_.line_of(number), advice(column),
                  word.data() < number.data() ? " Delete a row of units; for a title, set `skip_lines`." : "");
    }
    if (column == layout_.label && options_.labels == data::Labels::numbers)
      in_.fail_at(odd, column, "{} is not a number. {}", excerpt(odd), advice(column));
    if (2 * quantities >= words) {
      in_.fail_at(
          odd, column,
          "{} is not a plain, finite number such as -1234.5, with no unit, currency or mark between thousands. {}",
          excerpt(odd), advice(column));
    }
  }

  /// Appends a column's words to `names` in sorted order, and gives each word's place among them.
  std::vector<int64_t> sort_words(std::size_t column, const std::string& prefix, std::vector<std::string>& names) {
    const std::vector<Cell>& words = words_of(column).words;
    const bool are_numbers = std::ranges::all_of(words, [](Cell word) { return word.empty() || is_number(word); });
    const auto require = [&](bool holds, Cell word, Cell other, const char* cause) {
      if (!holds)
        in_.fail_at(word, column, "{} and {} on line {} {}. Spell it one way.", excerpt(word), excerpt(other),
                    in_.line_of(other), cause);
    };
    // 10 and 10.0 are one class, but 1.1 and 1.10, or 01 and 1, may well be two.
    const auto whole = [](Cell word) {
      const std::size_t last = word.find_last_not_of('0');
      return last != Cell::npos && (word[last] == '.' || word[last] == ',') ? word.substr(0, last) : word;
    };
    std::map<std::pair<double, std::string>, std::vector<std::size_t>> sorted;
    std::unordered_map<std::string, Cell> spellings, outlines;
    for (std::size_t i = 0; i < words.size(); ++i) {
      const Cell word = words[i];
      if (word.empty()) continue;
      if (are_numbers) {
        check_number(word, column, number_in(word));
        std::vector<std::size_t>& same = sorted[{number_in(word), text("{}", number_in(word))}];
        same.push_back(i);
        require(whole(word) == whole(words[same[0]]), word, words[same[0]], "are one number");
        continue;
      }
      sorted[{0, unescaped(word)}].push_back(i);
      Cell other = spellings.emplace(without_slips(word), word).first->second;
      require(other == word, word, other, "differ only in letter case, width, spaces or a full stop");
      const auto [outline, has_combining_accent] = outline_of(word);
      other = outlines.emplace(outline, word).first->second;
      require(outline_of(other).second == has_combining_accent, word, other,
              "may be one word: only one has its accents as separate characters");
    }
    std::vector<int64_t> places(words.size());
    for (int64_t place = 0; const auto& [key, same] : sorted) {
      for (const std::size_t i : same) places[i] = place;
      names.push_back(prefix + key.second), ++place;
    }
    return places;
  }

  template <class T>
  void set_features(const Array& cells, int64_t width, data::Table& table) {
    std::vector<std::string>& names = table.feature_names;
    std::vector<std::vector<int64_t>> places;  // Per column of features. Empty for one of numbers.
    std::vector<std::size_t> sizes;
    for (std::size_t column = 0; column < layout_.roles.size(); ++column) {
      if (layout_.roles[column] != Role::feature) continue;
      const std::size_t before = names.size();
      if (words_[column] && words_[column]->has_text()) {
        require_only_text(column);
        places.push_back(sort_words(column, layout_.names[column] + "=", names));
      } else {
        places.emplace_back(), names.push_back(layout_.names[column]);
      }
      sizes.push_back(names.size() - before);
      if (sizes.back() > kMostCategories || std::ssize(names) * std::ssize(labels_) > kMostTableValues) {
        in_.fail("column {} passes the limit of {} categories, or of {} values in all. {}", column + 1, kMostCategories,
                 kMostTableValues, advice(column));
      }
    }
    const int64_t rows = std::ssize(labels_), features = std::ssize(names);
    table.x = Tensor(cells.view({rows, width}, {width, 1}));
    if (std::ranges::all_of(places, [](const auto& of_column) { return of_column.empty(); })) return;
    const Array one_hot({rows, features}, options_.dtype, cpu_backend());
    const T* in = cells.data<T>();
    for (T *out = one_hot.data<T>(), *const end = out + rows * features; out != end;) {
      for (int64_t i = 0; i < width; out += sizes[i++], ++in) {
        const bool is_category = !places[i].empty() && !std::isnan(*in);
        std::fill_n(out, sizes[i], is_category ? 0 : *in);
        if (is_category) out[places[i][static_cast<std::size_t>(*in)]] = 1;
      }
    }
    table.x = Tensor(one_hot);
  }

  void set_labels(data::Table& table) {
    const std::size_t column = layout_.label;
    const ColumnWords& found = words_of(column);
    table.label_name = layout_.names[column];
    if (found.has_text() && !as_classes_) require_only_text(column);
    if (!as_classes_ && (options_.labels == data::Labels::numbers || !first_numbers_[column].empty())) {
      table.y = from_data(labels_, {labels_.size()}, {options_.dtype});
      return;
    }
    if (found.missing > 0) in_.fail_at(missing_label_, column, "the class is missing. Fill it in, or delete the row.");
    const std::vector<int64_t> places = sort_words(column, "", table.class_names);
    // In `400,410,420,kind`, only the last name shows a header, and only if the other classes do repeat.
    const auto first = static_cast<std::size_t>(labels_[0]);
    const std::size_t count = table.class_names.size();
    if (!layout_.has_header && !options_.header && found.counts[first] == 1 && !is_number(found.words[first]) &&
        count >= 2 && labels_.size() + 1 >= 2 * count) {
      in_.fail_at(found.words[first], column,
                  "no other row has the class {}, so this line could be a header. Set `header`.",
                  excerpt(found.words[first]));
    }
    const Array classes({std::ssize(labels_)}, DType::i64, cpu_backend());
    std::ranges::transform(labels_, classes.data<int64_t>(),
                           [&](double i) { return places[static_cast<std::size_t>(i)]; });
    table.y = Tensor(classes);
  }

  Cursor in_;
  const data::CsvOptions& options_;
  const Layout layout_;
  const bool as_classes_ = options_.labels == data::Labels::classes;
  std::vector<Cell> first_numbers_{layout_.roles.size()};
  std::vector<std::unique_ptr<ColumnWords>> words_{layout_.roles.size()};
  std::vector<double> labels_;
  char mark_, settled_mark_;     ///< The decimal mark once it is seen, and once it is certain. Until then 0.
  Cell marked_, missing_label_;  ///< The first of each.
  std::size_t marked_column_ = 0;
};

/// `read_text` runs after the checks that need only the size.
template <class ReadText>
data::Table read_table(std::string_view source, int64_t size, const data::CsvOptions& options, ReadText read_text) try {
  if (!is_float(options.dtype)) fail("{}: the dtype must be f32 or f64, got {}", source, options.dtype);
  if (options.decimal && options.decimal != '.' && options.decimal != ',')
    fail("{}: `decimal` must be '.' or ','", source);
  if (Cell("\"\r\n").find(options.delimiter.value_or(',')) != Cell::npos)
    fail("{}: `delimiter` cannot be a quote or a line end", source);
  if (options.skip_lines < 0) fail("{}: `skip_lines` must be at least 0, got {}", source, options.skip_lines);
  if (size > kLargestTable) fail("{}: its {} bytes are above the limit of 4 GiB", source, size);
  const auto bytes = read_text();
  const Cursor cursor{Cell(bytes).substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0), source};
  if (cursor.text.substr(0, 1024).find('\0') != Cell::npos) {
    cursor.fail("it is not UTF-8 text. If it is UTF-16, a workbook or compressed, save it as CSV in UTF-8.");
  }
  TableReader reader(cursor, options);
  return options.dtype == DType::f32 ? reader.read<float>() : reader.read<double>();
} catch (const std::bad_alloc&) {
  fail("{}: out of memory for a table of {} bytes", source, size);
}

}  // namespace
}  // namespace reel::core::csv

namespace reel::data {

Table read_csv(const std::string& path, const CsvOptions& options) {
  const core::Source file("read_csv", path);
  return core::csv::read_table(file.label(), file.size(), options,
                               [&] { return file.read_text(0, file.size(), "the table"); });
}

Table parse_csv(std::string_view text, const CsvOptions& options) {
  return core::csv::read_table("parse_csv", std::ssize(text), options, [&] { return text; });
}

}  // namespace reel::data
