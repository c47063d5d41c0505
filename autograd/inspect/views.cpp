// The tape as a table and as a drawing.

#include <algorithm>

#include "../../tensor/fail.hpp"
#include "../ops/elementwise.hpp"
#include "inspect.hpp"
#include "trace.hpp"
#include "watch.hpp"

namespace reel {

using namespace detail;

namespace {

using core::text;
using tape::Node;
using tape::Trace;

thread_local const Trace* recording = nullptr;

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

/// A user's name on one line, and short enough for Graphviz.
std::string one_line(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  std::size_t end = std::min(name.size(), kLongest);
  while (end > 0 && end < name.size() && continues_character(name[end])) --end;
  std::string line(name.substr(0, end));
  std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return end < name.size() ? line + "..." : line;
}

/// A scalar, or the first few elements; empty if absent.
std::string brief(const Tensor& x) {
  if (!x.defined()) return {};
  constexpr int64_t kShown = 4;
  std::string list;
  for (const double value : x.flatten().slice(0, 0, kShown).to_vector<double>()) {
    list += text("{}{:.4g}", list.empty() ? "" : ", ", value + 0.0);
  }
  return x.ndim() == 0 ? list : text("[{}{}]", list, x.numel() > kShown ? ", ..." : "");
}

/// All that both views show.
struct Listing {
  struct Entry {
    std::string op, name, shape;
    std::vector<std::string> inputs;  ///< "#3", a constant, or "_" for one that is unknown or absent.
    std::vector<int> edges;           ///< Per input its entry, or -1.
    Tensor value, grad;
    const Trace::Step* step;  ///< Its turn in the backward pass, if it has had one.
    int turn;
  };
  std::vector<Entry> entries;
  std::vector<int> turns;  ///< The entries in the order of the backward pass.

  Listing(const char* op, const Tensor& x, const TapeOptions& options) {
    if (!x.requires_grad()) core::fail("{}: the tensor is not on the tape, since it requires no gradient", op);
    if (options.steps && (*options.steps < 0 || !recording)) {
      core::fail("{}: steps must not be negative, and needs a RecordTape around the forward and backward passes", op);
    }
    for (Node* node : tape::nodes_in_order({&x, 1})) add(*node);
    if (!recording) return;
    if (Entry& last = entries.back(); !last.value.defined()) last.value = Tensor(x.array());
    replay_backward(options.steps);
  }

 private:
  void add(Node& node) {
    const Trace::Call* call = recording ? recording->call_of(&node) : nullptr;
    Entry entry{};
    entry.op = node.is_leaf() ? "leaf" : one_line(node.op->name);
    entry.name = node.extras ? one_line(node.extras->name) : "";
    entry.shape = text("{} {}", node.dtype, node.shape);
    if (call) entry.value = call->result;
    for (int i = 0; i < std::ssize(node.edges()); ++i) {
      const Node* edge = node.edges()[i].get();
      const Tensor value = call ? call->inputs[i] : Tensor();
      const int place = entry.edges.emplace_back(edge ? places_.at(edge) : -1);
      if (edge && !entries[place].value.defined()) entries[place].value = value;
      const bool is_number = value.defined() && value.ndim() == 0;
      const std::string constant = value.defined() ? text("const {}", value.shape()) : "_";
      entry.inputs.push_back(edge ? text("#{}", place) : (is_number ? brief(value) : constant));
    }
    places_.emplace(&node, entries.size());
    entries.push_back(std::move(entry));
  }

  void replay_backward(std::optional<int> limit) {
    // Within a pass the steps go down the tape, so a step that does not begins another.
    std::vector<const Trace::Step*> pass;
    for (const Trace::Step& step : recording->steps) {
      if (!places_.contains(step.node.get())) continue;
      if (!pass.empty() && places_.at(step.node.get()) >= places_.at(pass.back()->node.get())) pass.clear();
      pass.push_back(&step);
    }
    if (!pass.empty()) entries[places_.at(pass.front()->node.get())].grad = pass.front()->grad;
    for (const Trace::Step* step : pass) {
      if (limit && std::ssize(turns) == *limit) break;
      Entry& entry = entries[turns.emplace_back(places_.at(step->node.get()))];
      entry.step = step;
      entry.turn = static_cast<int>(turns.size());
      entry.grad = step->grad;
      for (std::size_t i = 0; i < step->given.size(); ++i) {
        if (!step->given[i].defined()) continue;
        Tensor& total = entries[entry.edges[i]].grad;
        total = total.defined() ? total + step->given[i] : step->given[i];
      }
    }
  }

  std::unordered_map<const Node*, int> places_;
};

std::string joined(const std::vector<std::string>& parts) {
  std::string all;
  for (const std::string& part : parts) all += (all.empty() ? "" : ", ") + part;
  return all;
}

std::string aligned(const std::vector<std::vector<std::string>>& rows) {
  const auto width = [](const std::string& cell) {
    return cell.size() - std::count_if(cell.begin(), cell.end(), continues_character);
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

}  // namespace

struct RecordTape::State {
  Trace trace;
  tape::Watch watch{trace};
  tape::Override<const Trace*> current{recording, &trace};
};

RecordTape::RecordTape() : state_(std::make_unique<State>()) {}
RecordTape::~RecordTape() = default;

std::string tape_table(const Tensor& x, const TapeOptions& options) {
  const tape::Unobserved hidden;
  const Listing listing("tape_table", x, options);
  std::vector<std::vector<std::string>> rows{{"#", "name", "op", "shape"}};
  if (recording) rows.front().insert(rows.front().end(), {"value", "grad"});
  for (const Listing::Entry& entry : listing.entries) {
    const std::string call = entry.inputs.empty() ? entry.op : text("{}({})", entry.op, joined(entry.inputs));
    rows.push_back({std::to_string(rows.size() - 1), entry.name, call, entry.shape});
    if (recording) rows.back().insert(rows.back().end(), {brief(entry.value), brief(entry.grad)});
  }
  if (listing.turns.empty()) return aligned(rows);

  std::vector<std::vector<std::string>> steps{{"step", "op", "gets", "gives"}};
  for (const int place : listing.turns) {
    const Listing::Entry& entry = listing.entries[place];
    std::vector<std::string> gifts;
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      if (const Tensor& given = entry.step->given[i]; given.defined()) {
        gifts.push_back(text("{} to {}", brief(given), entry.inputs[i]));
      }
    }
    steps.push_back(
        {std::to_string(entry.turn), text("#{} {}", place, entry.op), brief(entry.step->grad), joined(gifts)});
  }
  return aligned(rows) + '\n' + aligned(steps);
}

std::string tape_dot(const Tensor& x, const TapeOptions& options) {
  const tape::Unobserved hidden;
  const Listing listing("tape_dot", x, options);
  std::string dot =
      "digraph tape {\n  rankdir=LR;\n"
      "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=11];\n"
      "  edge [fontname=\"sans-serif\", fontsize=10, color=\"#555555\", fontcolor=\"#b34700\"];\n";
  for (int place = 0; place < std::ssize(listing.entries); ++place) {
    const Listing::Entry& entry = listing.entries[place];
    std::string label = entry.name.empty() ? "" : escape_dot(entry.name) + "\\n";
    label += text("#{} {}", place, escape_dot(entry.op));
    if (!entry.inputs.empty()) label += text("({})", joined(entry.inputs));
    label += "\\n" + entry.shape;
    if (entry.value.defined()) label += "\\nvalue " + brief(entry.value);
    if (entry.grad.defined()) label += "\\ngrad " + brief(entry.grad);
    const char* colour = entry.inputs.empty() ? "#d6eaf8" : (entry.step ? "#fde9d9" : "#f2f2f2");
    dot += text("  n{} [label=\"{}\", fillcolor=\"{}\"];\n", place, label, colour);
    for (std::size_t i = 0; i < entry.edges.size(); ++i) {
      if (entry.edges[i] < 0) continue;
      const bool gave = entry.step && entry.step->given[i].defined();
      const std::string gift = gave ? text(" [label=\"step {}\\n{}\"]", entry.turn, brief(entry.step->given[i])) : "";
      dot += text("  n{} -> n{}{};\n", entry.edges[i], place, gift);
    }
  }
  return dot + "}\n";
}

}  // namespace reel
