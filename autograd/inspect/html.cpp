// The tape as the data of a web page.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "../../tensor/fail.hpp"
#include "listing.hpp"
#include "page.hpp"

namespace reel {

using namespace detail;

namespace {

/// The tensors of a page. What one op made, the next saved, so each is stored once and known by its index.
class PageTensors {
 public:
  explicit PageTensors(bool shown) : shown_(shown) {}

  /// Null for one that is absent or hidden. `x` must outlive this object, since its address is the key.
  nlohmann::json index_of(const Tensor& x) {
    if (!shown_ || !x.defined()) return nullptr;
    const void* address = x.array().position();
    const auto [found, is_new] =
        known_.emplace(core::text("{} {} {} {}", address, x.dtype(), x.shape(), x.array().strides()), all.size());
    if (is_new) all.push_back(describe(x));
    return found->second;
  }

  nlohmann::json all = nlohmann::json::array();

 private:
  /// Numbers go as text, since JSON has no NaN or infinity.
  static nlohmann::json describe(const Tensor& x) {
    nlohmann::json shown{{"shape", core::text("{} {}", x.dtype(), x.shape())}};
    if (x.numel() == 0) return shown;
    const auto written = [&](double value) {
      return is_float(x.dtype()) ? core::text("{:.4g}", value + 0.0) : core::text("{}", value);
    };
    constexpr int64_t kSide = 16;
    const int64_t columns = x.ndim() == 0 ? 1 : x.size(-1), rows = x.numel() / columns;
    const Tensor matrix = (x.dtype() == DType::boolean ? x.to(DType::f32) : x).reshape({rows, columns});
    const Tensor corner = matrix.slice(0, 0, kSide).slice(1, 0, kSide);
    std::string cells;
    for (const double value : corner.to_vector<double>()) cells.append(cells.empty() ? "" : " ").append(written(value));
    shown["cells"] = cells;
    shown["columns"] = corner.size(1);
    shown["min"] = written(matrix.min().item<double>());
    shown["max"] = written(matrix.max().item<double>());
    if (corner.numel() < x.numel()) {
      shown["cut"] = core::text("first {} of {} rows, {} of {} columns", corner.size(0), rows, corner.size(1), columns);
    }
    return shown;
  }

  bool shown_;
  std::unordered_map<std::string, std::size_t> known_;
};

nlohmann::json page_node(const tape::Listing::Entry& entry, PageTensors& tensors) {
  auto saved = nlohmann::json::array();
  for (const auto& [source, value] : entry.saved) {
    std::string what = source == tape::Saved::kResult ? "its result" : "an intermediate";
    if (source >= 0) what = "input " + entry.inputs[source];
    saved.push_back({{"what", what}, {"tensor", tensors.index_of(value)}});
  }
  return {{"id", entry.id},       {"name", entry.name},
          {"call", entry.call()}, {"shape", entry.shape},
          {"edges", entry.edges}, {"value", tensors.index_of(entry.value)},
          {"saved", saved},       {"op", entry.kind == tape::Listing::Kind::op}};
}

nlohmann::json page_turn(int place, const tape::Listing::Entry& entry, PageTensors& tensors) {
  auto gifts = nlohmann::json::array();
  for (std::size_t i = 0; i < entry.totals.size(); ++i) {
    if (!entry.totals[i].defined()) continue;
    gifts.push_back({{"to", entry.edges[i]},
                     {"share", tensors.index_of(entry.step->given[i])},
                     {"total", tensors.index_of(entry.totals[i])}});
  }
  return {{"node", place}, {"grad", tensors.index_of(entry.step->grad)}, {"gifts", gifts}};
}

}  // namespace

std::string tape_html(const Tensor& x, const TapeOptions& options) {
  const tape::Unobserved hidden;
  // The page gets the whole pass, and only opens at `steps`.
  tape::Listing listing("tape_html", x, options);
  const std::size_t start = listing.entries.size() + listing.turns.size();
  if (options.steps) listing = tape::Listing("tape_html", x, {.values = options.values});

  PageTensors tensors(listing.shows_values);
  auto nodes = nlohmann::json::array(), turns = nlohmann::json::array();
  for (const auto& entry : listing.entries) nodes.push_back(page_node(entry, tensors));
  for (const int place : listing.turns) turns.push_back(page_turn(place, listing.entries[place], tensors));
  const nlohmann::json data{
      {"nodes", std::move(nodes)}, {"turns", std::move(turns)}, {"tensors", std::move(tensors.all)}, {"start", start}};

  // A '<' in a name could end the script element that holds the data.
  std::string safe;
  for (const char c : data.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {
    safe += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return tape::page_around(safe);
}

}  // namespace reel
