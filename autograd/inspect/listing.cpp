#include "listing.hpp"

#include <algorithm>

#include "../../tensor/fail.hpp"
#include "../ops/elementwise.hpp"

namespace reel::detail::tape {
namespace {

/// A user's name on one line, and short enough for Graphviz.
std::string one_line(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  std::size_t end = std::min(name.size(), kLongest);
  while (end > 0 && end < name.size() && continues_character(name[end])) --end;
  std::string line(name.substr(0, end));
  std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return end < name.size() ? line + "..." : line;
}

}  // namespace

std::string brief(const Tensor& x) {
  if (!x.defined()) return {};
  constexpr int64_t kShown = 4;
  std::string list;
  for (const double value : x.flatten().slice(0, 0, kShown).to_vector<double>()) {
    list += core::text("{}{:.4g}", list.empty() ? "" : ", ", value + 0.0);
  }
  return x.ndim() == 0 ? list : core::text("[{}{}]", list, x.numel() > kShown ? ", ..." : "");
}

std::string comma_list(const std::vector<std::string>& parts) {
  std::string all;
  for (const std::string& part : parts) all += (all.empty() || part.empty() ? "" : ", ") + part;
  return all;
}

std::string Listing::Entry::call() const {
  return kind == Kind::op ? core::text("{}({})", op, comma_list(inputs)) : op;
}

Listing::Listing(const char* op, const Tensor& x, const TapeOptions& options)
    : shows_values(options.values && Recording::current()) {
  if (!x.requires_grad()) core::fail("{}: the tensor is not on the tape, since it requires no gradient", op);
  if (options.steps && (*options.steps < 0 || !recording_)) {
    core::fail("{}: steps must not be negative, and needs a RecordTape around the forward and backward passes", op);
  }
  for (Node* node : nodes_in_order({&x, 1})) add(*node);
  if (!recording_) return;
  if (Entry& last = entries.back(); !last.value.defined()) last.value = Tensor(x.array());
  replay_backward(options.steps);
}

void Listing::add(Node& node) {
  const Trace::Call* call = recording_ ? recording_->call_of(&node) : nullptr;
  const Recording::Details* details = call ? &recording_->details_of(&node) : nullptr;
  Entry entry{};
  entry.kind = node.is_leaf() ? Kind::leaf : Kind::op;
  entry.id = core::text("#{}", places_.size());
  entry.op = node.is_leaf() ? "leaf" : one_line(node.op->name);
  entry.name = node.extras ? one_line(node.extras->name) : "";
  entry.shape = core::text("{} {}", node.dtype, node.shape);
  if (call) {
    entry.value = call->result;
    entry.saved = details->saved;
  }
  for (std::size_t i = 0; i < node.edges().size(); ++i) {
    const Tensor value = call ? call->inputs[i] : Tensor(), constant = call ? details->constants[i] : Tensor();
    int place = -1;
    std::string word;
    if (const Node* edge = node.edges()[i].get()) {
      place = places_.at(edge);
      if (!entries[place].value.defined()) entries[place].value = value;
    } else if (!value.defined()) {
      // Either no RecordTape saw the call, or the call wrote over this input, or there was none.
      if (!call || constant.defined()) word = "_";
    } else if (value.ndim() == 0 && constant.name().empty()) {
      word = brief(value);
    } else {
      place = place_constant(constant, value);
    }
    entry.edges.push_back(place);
    entry.inputs.push_back(place < 0 ? word : entries[place].id);
  }
  places_.emplace(&node, entries.size());
  entries.push_back(std::move(entry));
}

int Listing::place_constant(const Tensor& constant, const Tensor& value) {
  const auto [found, is_new] = constant_places_.emplace(&value.state(), entries.size());
  if (is_new) {
    Entry& entry = entries.emplace_back(Entry{});
    entry.kind = Kind::constant;
    entry.id = core::text("c{}", constant_places_.size() - 1);
    entry.op = "constant";
    entry.name = one_line(constant.name());
    entry.shape = core::text("{} {}", value.dtype(), value.shape());
    entry.value = value;
  }
  return found->second;
}

void Listing::replay_backward(std::optional<int> limit) {
  // Within a pass the steps go down the tape, so a step that does not begins another.
  std::vector<const Trace::Step*> pass;
  for (const Trace::Step& step : recording_->steps) {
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
    entry.totals.resize(step->given.size());
    for (std::size_t i = 0; i < step->given.size(); ++i) {
      if (!step->given[i].defined()) continue;
      Tensor& total = entries[entry.edges[i]].grad;
      total = total.defined() ? total + step->given[i] : step->given[i];
      entry.totals[i] = total;
    }
  }
}

}  // namespace reel::detail::tape
