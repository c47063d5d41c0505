#include <algorithm>
#include <map>
#include <unordered_map>

#include "../../../autograd/ops/creation.hpp"
#include "../../../tensor/formats/file.hpp"
#include "layout.hpp"
#include "numbers.hpp"

namespace reel::core::csv {
namespace {

using data::Labels;

constexpr int64_t kLargestFile = int64_t{1} << 32;
constexpr const char* kFeatureAdvice = "If the column is not a feature, add it to `ignore`.";
constexpr const char* kLabelAdvice = "If the labels are classes, set `labels` to Labels::classes.";

void require_valid(const char* op, const data::CsvOptions& options) {
  if (!is_float(options.dtype)) fail("{}: the dtype must be f32 or f64, got {}", op, options.dtype);
  if (options.decimal && options.decimal != '.' && options.decimal != ',') fail("{}: `decimal` must be '.' or ','", op);
  if (options.delimiter == '"' || options.delimiter == '\n' || options.delimiter == '\r') {
    fail("{}: `delimiter` cannot be a quote or a line end", op);
  }
  if (options.skip_lines < 0) fail("{}: `skip_lines` must be at least 0, got {}", op, options.skip_lines);
}

/// The position of each distinct key in sorted order.
template <class Key>
std::map<Key, int64_t> ranks_of(const std::vector<Key>& keys) {
  std::map<Key, int64_t> ranks;
  for (const Key& key : keys) ranks.emplace(key, 0);
  int64_t next = 0;
  for (auto& [key, rank] : ranks) rank = next++;
  return ranks;
}

/// What is left of a class's name without the slips that typing makes.
std::string without_spelling(Cell label) {
  if (label.size() == 1) return std::string(label);  // Both a and A may well be classes.
  std::string bare(label.substr(0, label.size() - (label.ends_with('.') ? 1 : 0)));
  for (std::size_t at = 0; at < bare.size(); ++at) {
    // East Asian keyboards type a full-width copy of ASCII.
    if (const Cell letter = Cell(bare).substr(at, 3); letter.size() == 3 && letter >= "\uFF01" && letter <= "\uFF5E") {
      bare.replace(at, 3, 1, static_cast<char>(' ' + (letter[1] & 1) * 64 + (letter[2] & 63)));
    }
  }
  bare = lowercase(bare);
  for (std::size_t at = 0; (at = bare.find("\u00A0", at)) != std::string::npos;) bare.replace(at, 2, "  ");
  std::erase(bare, ' ');
  return bare;
}

/// A name with one '?' for each character beyond ASCII. A combining accent merges with the letter before it.
struct Outline {
  std::string text;
  bool has_combining_accent = false;

  explicit Outline(Cell name) {
    for (std::size_t i = 0; i < name.size(); ++i) {
      const auto byte = static_cast<unsigned char>(name[i]);
      if (const Cell pair = name.substr(i, 2); pair >= "\u0300" && pair <= "\u036F" && !text.empty()) {
        has_combining_accent = true;
        text.back() = '?';
      } else if (byte < 0x80 || byte >= 0xC0) {
        text += byte < 0x80 ? name[i] : '?';
      }
    }
  }
};

class Reader {
 public:
  Reader(const Document& document, const data::CsvOptions& options)
      : document_(document),
        options_(options),
        layout_(find_layout(document, options)),
        numbers_(document, layout_.delimiter, options) {}

  data::Table read() {
    for (std::size_t column = 0; column < layout_.roles.size(); ++column) {
      if (layout_.roles[column] == Role::feature) table_.feature_names.push_back(layout_.names[column]);
    }
    table_.label_name = layout_.names[layout_.label];
    backend::with_float(options_.dtype, [&]<class T>(T) { read_rows<T>(); });
    const bool all_numbers = options_.labels == Labels::classes
                                 ? std::ranges::all_of(labels_, is_number)
                                 : options_.labels == Labels::numbers || std::ranges::any_of(labels_, is_number);
    all_numbers ? read_number_labels() : read_class_names();
    numbers_.require_settled();
    return std::move(table_);
  }

 private:
  template <class T>
  void read_rows() {
    const int64_t features = std::ssize(table_.feature_names);
    // A value takes at least two bytes, which bounds this even if most lines are blank.
    const Array values({std::min((count_line_ends(document_.text) + 1) * features, std::ssize(document_.text) / 2 + 1)},
                       options_.dtype, cpu_backend());
    T* out = values.data<T>();
    Rows rows(document_, layout_.delimiter, options_.skip_lines);
    Row row;
    for (std::size_t i = 0; i < layout_.rows_above_data; ++i) rows.next(row);
    const std::size_t width = layout_.roles.size();
    std::vector<double> scanned(width);
    std::vector<const char*> scan_ends(width);
    const auto scan = [&](std::size_t column, const char* at, const char* end) {
      return column < width ? scan_ends[column] = numbers_.scan(at, end, scanned[column]) : at;
    };
    while (rows.next(row, scan)) {
      if (row.size() > width) fail_extra(row, row.size() - 1);
      row.resize(width, row[0].substr(0, 0));
      for (std::size_t column = 0; column < width; ++column) {
        if (const Role role = layout_.roles[column]; role == Role::feature) {
          const Cell cell = row[column];
          const bool is_scanned = !cell.empty() && scan_ends[column] == cell.data() + cell.size();
          *out++ = static_cast<T>(is_scanned ? scanned[column] : numbers_.read(cell, column, kFeatureAdvice));
        } else if (role == Role::blank && !row[column].empty()) {
          fail_extra(row, column);
        }
      }
      labels_.push_back(row[layout_.label]);
    }
    table_.x = Tensor(values.view({labels_.size(), features}, {features, 1}));
  }

  [[noreturn]] void fail_extra(const Row& row, std::size_t column) const {
    document_.fail_at(row[column], column,
                      "{} is outside the table's columns. Does a cell hold the delimiter without quotes?",
                      excerpt(row[column]));
  }

  void read_number_labels() {
    std::vector<double> values;
    values.reserve(labels_.size());
    for (const Cell label : labels_) values.push_back(numbers_.read(label, layout_.label, kLabelAdvice));
    if (options_.labels != Labels::classes) {
      table_.y = from_data(values, {values.size()}, {options_.dtype});
      return;
    }
    require_one_spelling(values);
    const auto ranks = ranks_of(values);
    for (const auto& [value, rank] : ranks) table_.class_names.push_back(text("{}", value));
    std::vector<int64_t> classes;
    classes.reserve(values.size());
    for (const double value : values) classes.push_back(ranks.at(value));
    table_.y = from_data(classes, {classes.size()});
  }

  /// 10 and 10.0 are one class, but 1.1 and 1.10, or 01 and 1, may well be two.
  void require_one_spelling(const std::vector<double>& values) const {
    const auto bare = [](Cell label) {
      const std::size_t last = label.find_last_not_of('0');
      return last != Cell::npos && (label[last] == '.' || label[last] == ',') ? label.substr(0, last) : label;
    };
    std::unordered_map<double, Cell> first;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Cell other = first.try_emplace(values[i], labels_[i]).first->second;
      if (bare(other) == bare(labels_[i])) continue;
      document_.fail_at(labels_[i], layout_.label,
                        "{} and {} on line {} are one number. Spell each class one way, or start them with a letter.",
                        excerpt(labels_[i]), excerpt(other), document_.line_of(other));
    }
  }

  void read_class_names() {
    std::unordered_map<Cell, int64_t> seen;
    std::vector<std::string> names;  // In the order of their first rows.
    std::vector<int64_t> classes;
    classes.reserve(labels_.size());
    for (const Cell label : labels_) {
      const auto [entry, is_new] = seen.try_emplace(label, std::ssize(names));
      if (is_new) names.push_back(checked_class_name(label));
      classes.push_back(entry->second);
    }
    require_no_hidden_header(classes, names.size());
    const auto ranks = ranks_of(names);
    for (const auto& [name, rank] : ranks) table_.class_names.push_back(name);
    std::vector<int64_t> rank_by_arrival;
    rank_by_arrival.reserve(names.size());
    for (const std::string& name : names) rank_by_arrival.push_back(ranks.at(name));
    for (int64_t& index : classes) index = rank_by_arrival[index];
    table_.y = from_data(classes, {classes.size()});
  }

  std::string checked_class_name(Cell label) {
    const std::size_t column = layout_.label;
    if (label.empty()) document_.fail_at(label, column, "the label is missing");
    if (is_missing(label)) {
      document_.fail_at(label, column, "the label is missing: the cell holds {}. If that is a class, rename it.",
                        excerpt(label));
    }
    if (label.find_first_of("\r\n") != Cell::npos) {
      document_.fail_at(label, column, "the label runs over several lines. Is a quote missing?");
    }
    if (const auto [other, is_new] = spellings_.emplace(without_spelling(label), label); !is_new) {
      document_.fail_at(
          label, column,
          "{} and {} on line {} differ only in letter case, width, spaces or a full stop. Spell each class one way.",
          excerpt(label), excerpt(other->second), document_.line_of(other->second));
    }
    const Outline outline(label);
    if (const Cell other = outlines_.try_emplace(outline.text, label).first->second;
        Outline(other).has_combining_accent != outline.has_combining_accent) {
      document_.fail_at(label, column,
                        "{} and {} on line {} may be one word: only one has its accents as separate characters. Save "
                        "the file in Unicode's form NFC.",
                        excerpt(label), excerpt(other), document_.line_of(other));
    }
    return unescaped(label);
  }

  /// In `400,410,420,kind`, only the last name shows that the line is a header.
  void require_no_hidden_header(const std::vector<int64_t>& classes, std::size_t class_count) const {
    // It tells only if the other classes do repeat.
    if (layout_.has_header || options_.header || class_count < 2 || classes.size() < 2 * class_count - 1) return;
    if (std::ranges::count(classes, 0) > 1) return;
    document_.fail_at(labels_[0], layout_.label,
                      "no other row has the class {}, so this line could be a header. Set `header`.",
                      excerpt(labels_[0]));
  }

  const Document& document_;
  const data::CsvOptions& options_;
  Layout layout_;
  Numbers numbers_;
  data::Table table_;
  std::vector<Cell> labels_;
  std::unordered_map<std::string, Cell> spellings_, outlines_;
};

data::Table read_table(Document document, const data::CsvOptions& options) {
  if (document.text.starts_with("\xEF\xBB\xBF")) document.text.remove_prefix(3);
  if (document.text.substr(0, 1024).find('\0') != std::string_view::npos) {
    document.fail("it is not UTF-8 text. If it is UTF-16, a workbook or compressed, save it as CSV in UTF-8.");
  }
  return Reader(document, options).read();
}

}  // namespace
}  // namespace reel::core::csv

namespace reel::data {

Table read_csv(const std::string& path, const CsvOptions& options) {
  core::csv::require_valid("read_csv", options);
  const core::Source source("read_csv", path);
  if (source.size() > core::csv::kLargestFile) source.fail("its {} bytes are above the limit of 4 GiB", source.size());
  return core::csv::read_table({source.read_text(0, source.size(), "the table"), source.label()}, options);
}

Table parse_csv(std::string_view text, const CsvOptions& options) {
  core::csv::require_valid("parse_csv", options);
  return core::csv::read_table({text, "parse_csv"}, options);
}

}  // namespace reel::data
