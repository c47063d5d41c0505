// The tape as a table and as a drawing.

#include <algorithm>

#include "../../tensor/fail.hpp"
#include "listing.hpp"

namespace reel {

using namespace detail;

namespace {

using core::text;
using tape::brief;
using tape::Listing;

std::string aligned(const std::vector<std::vector<std::string>>& rows) {
  const auto width = [](const std::string& cell) {
    return cell.size() - std::count_if(cell.begin(), cell.end(), tape::continues_character);
  };
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width(row[i]));
  }
  std::string table;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) table += row[i] + std::string(widths[i] - width(row[i]) + 2, ' ');
    table.erase(table.find_last_not_of(' ') + 1) += '\n';
  }
  return table;
}

/// Graphviz reads escapes and HTML entities even inside quotes.
std::string escape_dot(std::string_view words) {
  std::string escaped;
  for (const char c : words) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
    if (c == '&') escaped += "amp;";
  }
  return escaped;
}

const char* fill_colour(const Listing::Entry& entry) {
  if (entry.kind == Listing::Kind::constant) return "#e2f0d9";
  if (entry.kind == Listing::Kind::leaf) return "#d6eaf8";
  return entry.step ? "#fde9d9" : "#f2f2f2";
}

}  // namespace

std::string tape_table(const Tensor& x, const TapeOptions& options) {
  const tape::Unobserved hidden;
  const Listing listing("tape_table", x, options);
  std::vector<std::vector<std::string>> rows{{"#", "name", "op", "shape"}};
  if (listing.shows_values) rows.front().insert(rows.front().end(), {"value", "grad"});
  for (const Listing::Entry& entry : listing.entries) {
    rows.push_back({entry.id.substr(entry.id.starts_with('#') ? 1 : 0), entry.name, entry.call(), entry.shape});
    if (listing.shows_values) rows.back().insert(rows.back().end(), {brief(entry.value), brief(entry.grad)});
  }
  if (listing.turns.empty() || !listing.shows_values) return aligned(rows);

  std::vector<std::vector<std::string>> steps{{"step", "op", "gets", "gives"}};
  for (const int place : listing.turns) {
    const Listing::Entry& entry = listing.entries[place];
    std::vector<std::string> gifts;
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      if (const Tensor& given = entry.step->given[i]; given.defined()) {
        gifts.push_back(text("{} to {}", brief(given), entry.inputs[i]));
      }
    }
    steps.push_back({std::to_string(entry.turn), text("{} {}", entry.id, entry.op), brief(entry.step->grad),
                     tape::comma_list(gifts)});
  }
  return aligned(rows) + '\n' + aligned(steps);
}

std::string tape_dot(const Tensor& x, const TapeOptions& options) {
  const tape::Unobserved hidden;
  const Listing listing("tape_dot", x, options);
  std::string dot =
      options.vertical ? "digraph tape {\n  rankdir=TB;\n  ranksep=0.25;\n" : "digraph tape {\n  rankdir=LR;\n";
  dot +=
      "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=11];\n"
      "  edge [fontname=\"sans-serif\", fontsize=10, color=\"#555555\", fontcolor=\"#b34700\"];\n";
  for (int place = 0; place < std::ssize(listing.entries); ++place) {
    const Listing::Entry& entry = listing.entries[place];
    std::string label = entry.name.empty() ? "" : escape_dot(entry.name) + "\\n";
    label += text("{} {}", entry.id, escape_dot(entry.call()));
    label += "\\n" + entry.shape;
    if (listing.shows_values && entry.value.defined()) label += "\\nvalue " + brief(entry.value);
    if (listing.shows_values && entry.grad.defined()) label += "\\ngrad " + brief(entry.grad);
    dot += text("  n{} [label=\"{}\", fillcolor=\"{}\"];\n", place, label, fill_colour(entry));
    for (std::size_t i = 0; i < entry.edges.size(); ++i) {
      if (entry.edges[i] < 0) continue;
      std::string gift;
      if (entry.step && entry.step->given[i].defined()) {
        const std::string amount = listing.shows_values ? "\\n" + brief(entry.step->given[i]) : "";
        gift = text(" [label=\"step {}{}\"]", entry.turn, amount);
      }
      dot += text("  n{} -> n{}{};\n", entry.edges[i], place, gift);
    }
  }
  return dot + "}\n";
}

}  // namespace reel
