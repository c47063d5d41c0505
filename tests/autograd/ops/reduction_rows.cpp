// The op table's rows for ops that work along axes.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "../../support/reference.hpp"

namespace test {
namespace {

using Reducer = Tensor (*)(const Tensor&, const Axes&, bool);

double total(const Line& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double average(const Line& x) { return total(x) / static_cast<double>(x.size()); }
double squares(const Line& x, double centre) {
  return std::accumulate(x.begin(), x.end(), 0.0,
                         [=](double sum, double v) { return sum + (v - centre) * (v - centre); });
}
double variance(const Line& x) { return squares(x, average(x)) / static_cast<double>(x.size() - 1); }

struct Kind {
  const char* name;
  Reducer call;
  double (*reference)(const Line&);
  int64_t smallest = 0;
  Input values = {};
};

/// Each reduction over the last axis, an inner one, two apart, and all.
std::vector<Row> reduction_rows(const std::vector<Kind>& kinds) {
  std::vector<Row> rows;
  for (const Kind& kind : kinds) {
    for (const Index& axes : {Index{2}, Index{1}, Index{0, 2}, Index{0, 1, 2}}) {
      const Axes given = axes.size() == 3 ? Axes() : Axes(std::vector<int64_t>(axes.begin(), axes.end()));
      const auto inputs = [=](int64_t n) {
        Input input = kind.values;
        input.shape = axes[0] == 1 ? Shape{2, n, 19} : Shape{2, 3, n};
        return Inputs{input};
      };
      Row row{std::string(kind.name) + " over " + to_string(given), inputs,
              [=](const Tensors& x) { return kind.call(x[0], given, false); },
              [=](const Tensors& x) { return each_group(x[0], axes, kind.reference); }};
      std::erase_if(row.sizes, [&](int64_t n) { return n < kind.smallest || n == 16; });
      if (kind.call == Reducer{sum} || kind.call == Reducer{max}) row.large = axes[0] == 1 ? 6001 : 40001;
      rows.push_back(row);
    }
  }
  return rows;
}

const bool added_reductions = add_rows(reduction_rows({
    {"sum", sum, total},
    {"sum of integers", sum, total, 0, indices({}, 1000)},
    {"mean", mean, average, 1},
    {"prod",
     prod,
     [](const Line& x) { return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies()); },
     0,
     {{}, 0.9, 1.1}},
    {"max", max, [](const Line& x) { return std::ranges::max(x); }, 1},
    {"min", min, [](const Line& x) { return std::ranges::min(x); }, 1},
    {"argmax", argmax, [](const Line& x) { return static_cast<double>(std::ranges::max_element(x) - x.begin()); }, 1},
    {"argmin of integers", argmin,
     [](const Line& x) { return static_cast<double>(std::ranges::min_element(x) - x.begin()); }, 1, indices({}, 9)},
    {"norm", norm, [](const Line& x) { return std::sqrt(squares(x, 0)); }},
    {"var", [](const Tensor& x, const Axes& axes, bool keep) { return var(x, axes, keep); }, variance, 2},
    {"stddev", [](const Tensor& x, const Axes& axes, bool keep) { return stddev(x, axes, keep); },
     [](const Line& x) { return std::sqrt(variance(x)); }, 2},
    {"logsumexp", logsumexp, [](const Line& x) { return x[0] - log_softmax_of(x)[0]; }, 1},
    {"any", any, [](const Line& x) { return total(x) > 0 ? 1.0 : 0.0; }, 0, mask({})},
    {"all", all, [](const Line& x) { return total(x) == static_cast<double>(x.size()) ? 1.0 : 0.0; }, 0, mask({})},
}));

Line softmax_of(const Line& line) {
  Line result = log_softmax_of(line);
  for (double& value : result) value = std::exp(value);
  return result;
}

Line running_sums(const Line& line) {
  Line result = line;
  std::partial_sum(line.begin(), line.end(), result.begin());
  return result;
}

std::vector<Row> line_rows() {
  std::vector<Row> rows;
  for (const int axis : {0, 1, 2}) {
    const auto inputs = [=](int64_t n) { return Inputs{{Shape{2, 9, 3}.with(axis, n)}}; };
    const auto add = [&](const std::string& name, Tensor (*call)(const Tensor&, Axis), Line (*reference)(const Line&)) {
      rows.push_back({name + " along " + std::to_string(axis), inputs,
                      [=](const Tensors& x) { return call(x[0], axis); },
                      [=](const Tensors& x) { return each_line(x[0], axis, x[0].size(axis), reference); }});
      rows.back().large = 5001;
    };
    add("softmax", softmax, softmax_of);
    add("log_softmax", log_softmax, log_softmax_of);
    add("cumsum", cumsum, running_sums);
    const auto ascending = [](const Line& line) {
      Line result = line;
      std::ranges::sort(result);
      return result;
    };
    rows.push_back({"topk along " + std::to_string(axis), inputs,
                    [=](const Tensors& x) { return topk(x[0], (x[0].size(axis) + 2) / 3, axis, false).values; },
                    [=](const Tensors& x) { return each_line(x[0], axis, (x[0].size(axis) + 2) / 3, ascending); }});
    rows.back().large = 1001;
  }
  return rows;
}

const bool added_lines = add_rows(line_rows());

}  // namespace
}  // namespace test
