// A confusion matrix for people to read.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "../../tensor/fail.hpp"
#include "../../tensor/xml.hpp"
#include "confusion.hpp"

namespace reel::metrics {

using namespace detail;

namespace {

using core::text;

/// In characters, for UTF-8.
int width_of(const std::string& word) {
  return static_cast<int>(std::ranges::count_if(word, [](char c) { return (c & 0xC0) != 0x80; }));
}

int widest(const std::vector<std::string>& words) {
  int width = 0;
  for (const std::string& word : words) width = std::max(width, width_of(word));
  return width;
}

struct Cells {
  int64_t classes;
  std::vector<double> values;
  std::vector<std::string> texts, names;

  Cells(const char* op, const Tensor& matrix, std::vector<std::string> given) : names(std::move(given)) {
    classes = recall(matrix).numel();
    if (!names.empty() && std::ssize(names) != classes)
      core::fail("{}: got {} names for {} classes", op, names.size(), classes);
    for (auto i = std::ssize(names); i < classes; ++i) names.push_back(std::to_string(i));
    values = matrix.to_vector<double>();
    for (const double value : values) {
      texts.push_back(value == std::floor(value) || std::abs(value) >= 1000 ? text("{:.0f}", value)
                                                                            : text("{:.3g}", value));
    }
  }
};

std::string percent(double share) { return text("{:.1f}%", 100 * share); }

}  // namespace

std::string confusion_table(const Tensor& matrix, const std::vector<std::string>& names) {
  const Cells cells("confusion_table", matrix, names);
  const int64_t classes = cells.classes;
  const auto precisions = precision(matrix).to_vector<double>(), recalls = recall(matrix).to_vector<double>();
  const auto f1s = f1(matrix).to_vector<double>();

  std::vector<std::vector<std::string>> columns{{"true \\ predicted"}};
  columns[0].insert(columns[0].end(), cells.names.begin(), cells.names.end());
  columns[0].emplace_back("macro mean");
  for (int64_t j = 0; j < classes; ++j) {
    auto& column = columns.emplace_back(1, cells.names[j]);
    for (int64_t i = 0; i < classes; ++i) column.push_back(cells.texts[i * classes + j]);
    column.emplace_back();
  }
  const auto add_scores = [&](const char* title, const std::vector<double>& scores, double macro) {
    auto& column = columns.emplace_back(1, title);
    for (const double score : scores) column.push_back(percent(score));
    column.push_back(percent(macro));
  };
  add_scores("precision", precisions, macro_precision(matrix));
  add_scores("recall", recalls, macro_recall(matrix));
  add_scores("F1", f1s, macro_f1(matrix));

  std::vector<std::string> lines(classes + 2);
  for (const auto& column : columns) {
    const int width = widest(column) + (&column == columns.data() ? 0 : 2);
    for (std::size_t i = 0; i < lines.size(); ++i)
      lines[i] += std::string(width - width_of(column[i]), ' ') + column[i];
  }
  std::string table;
  for (const std::string& line : lines) table += line + '\n';
  return table;
}

std::string confusion_svg(const Tensor& matrix, const std::vector<std::string>& names) {
  constexpr int kMostClasses = 1000, kCharacter = 8, kMargin = 44;
  if (matrix.ndim() == 2 && matrix.size(0) > kMostClasses) {
    core::fail("confusion_svg: {} classes are too many to draw; the limit is {}", matrix.size(0), kMostClasses);
  }
  const Cells cells("confusion_svg", matrix, names);
  const int64_t classes = cells.classes;
  const int cell = std::max(36, kCharacter * widest(cells.texts) + 10), label = kCharacter * widest(cells.names) + 10;
  const bool turns_names = label > cell;
  const int64_t side = cell * classes, left = kMargin + label, top = kMargin + 24 + (turns_names ? label : 20);
  const int64_t width = std::max<int64_t>(left + side + 20, 360);

  std::string svg = text(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" )"
                         R"(font-size="13" text-anchor="middle"><rect width="100%" height="100%" fill="white"/>)"
                         "\n",
                         width, top + side + 20);
  const auto write = [&](int64_t x, int64_t y, const std::string& words, const std::string& attributes) {
    svg += text("<text x=\"{}\" y=\"{}\" {}>{}</text>\n", x, y, attributes, core::escape_xml(words));
  };
  const auto turned = [](int64_t x, int64_t y) { return text("transform=\"rotate(-90 {} {})\"", x, y); };
  write(width / 2, 24, "Confusion matrix, accuracy " + percent(accuracy(matrix)), R"(font-size="16")");
  write(left + side / 2, kMargin + 10, "predicted", R"(fill="#555")");
  write(24, top + side / 2, "true", R"(fill="#555" )" + turned(24, top + side / 2));
  for (int64_t i = 0; i < classes; ++i) {
    const int64_t middle = cell * i + cell / 2;
    write(left - 8, top + middle + 5, cells.names[i], R"(text-anchor="end")");
    write(left + middle + (turns_names ? 5 : 0), top - 8, cells.names[i],
          turns_names ? R"(text-anchor="start" )" + turned(left + middle + 5, top - 8) : "");
    const double* row = &cells.values[i * classes];
    const double total = std::accumulate(row, row + classes, 0.0);
    for (int64_t j = 0; j < classes; ++j) {
      if (row[j] == 0) continue;
      // The root keeps rare mistakes visible beside a strong diagonal.
      const double shade = row[j] / total > 0 ? std::sqrt(std::min(row[j] / total, 1.0)) : 0;
      svg += text(R"(<rect x="{0}" y="{1}" width="{2}" height="{2}" fill="#08519c" fill-opacity="{3:.3f}"/>)",
                  left + cell * j, top + cell * i, cell, shade);
      write(left + cell * j + cell / 2, top + middle + 5, cells.texts[i * classes + j],
            shade > 0.6 ? R"(fill="white")" : "");
    }
  }
  return svg + text(R"(<rect x="{0}" y="{1}" width="{2}" height="{2}" fill="none" stroke="#999"/></svg>)"
                    "\n",
                    left, top, side);
}

}  // namespace reel::metrics
