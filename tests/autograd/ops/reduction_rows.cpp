// The op table's rows for ops that work along axes.

#include <algorithm>

#include "../../support/reference.hpp"

namespace test {
namespace {

using Reducer = Tensor (*)(const Tensor&, const Axes&, bool);
using Of = const X&;
using Over = const Index&;

/// A product of nothing is 1. xtensor would step through a null pointer to find that.
X product(Of x, Over axes) { return x.size() > 0 ? computed(xt::prod(x, axes)) : computed(sum_of(x, axes) + 1); }

/// xt::variance misapplies `ddof` over axes in xtensor 0.24.
X variance(Of x, Over axes) {
  X centre = computed(xt::mean(x, axes));
  for (const std::size_t axis : axes) centre = with_axis(centre, axis);
  const std::size_t count = x.size() / centre.size();
  return computed(sum_of(computed(xt::square(x - centre)), axes) / (count - 1));
}

/// xtensor's argmax takes one axis, so the elements of each group are first made a row of a matrix.
X first_largest(Of x, Over axes) {
  Index order, kept;
  std::size_t groups = 1;
  for (std::size_t axis = 0; axis < x.dimension(); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    order.push_back(axis);
    kept.push_back(x.shape(axis));
    groups *= x.shape(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const X matrix = reshaped(computed(xt::transpose(x, order)), {groups, x.size() / groups});
  return reshaped(computed(xt::argmax(matrix, 1)), kept);
}

struct Kind {
  const char* name;
  Reducer call;
  X (*reference)(Of, Over);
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
              by_xtensor([=](Xs x) { return kind.reference(x[0], axes); })};
      std::erase_if(row.sizes, [&](int64_t n) { return n < kind.smallest || n == 16; });
      if (kind.call == Reducer{sum} || kind.call == Reducer{max}) row.large = axes[0] == 1 ? 6001 : 40001;
      rows.push_back(row);
    }
  }
  return rows;
}

const bool added_reductions = add_rows(reduction_rows({
    {"sum", sum, sum_of},
    {"sum of integers", sum, sum_of, 0, indices({}, 1000)},
    {"mean", mean, [](Of x, Over axes) { return computed(xt::mean(x, axes)); }, 1},
    {"prod", prod, product, 0, {{}, 0.9, 1.1}},
    {"max", max, [](Of x, Over axes) { return computed(xt::amax(x, axes)); }, 1},
    {"min", min, [](Of x, Over axes) { return computed(xt::amin(x, axes)); }, 1},
    {"argmax", argmax, first_largest, 1},
    {"argmin of integers", argmin, [](Of x, Over axes) { return first_largest(computed(-x), axes); }, 1,
     indices({}, 9)},
    {"norm", norm, [](Of x, Over axes) { return computed(xt::sqrt(sum_of(computed(x * x), axes))); }},
    {"var", [](const Tensor& x, const Axes& axes, bool keep) { return var(x, axes, keep); }, variance, 2},
    {"stddev", [](const Tensor& x, const Axes& axes, bool keep) { return stddev(x, axes, keep); },
     [](Of x, Over axes) { return computed(xt::sqrt(variance(x, axes))); }, 2},
    {"logsumexp", logsumexp, [](Of x, Over axes) { return computed(xt::log(sum_of(computed(xt::exp(x)), axes))); }, 1},
    {"any", any, [](Of x, Over axes) { return computed(sum_of(x, axes) > 0); }, 0, mask({})},
    {"all", all, product, 0, mask({})},
}));

X smallest_third(Of x, int axis) {
  const X sorted = xt::sort(x, axis);
  xt::xstrided_slice_vector slices(x.dimension(), xt::all());
  slices[axis] = xt::range(0, static_cast<std::ptrdiff_t>((x.shape(axis) + 2) / 3));
  return computed(xt::strided_view(sorted, slices));
}

std::vector<Row> line_rows() {
  std::vector<Row> rows;
  for (const int axis : {0, 1, 2}) {
    const auto inputs = [=](int64_t n) { return Inputs{{Shape{2, 9, 3}.with(axis, n)}}; };
    const auto add = [&](const std::string& name, Tensor (*call)(const Tensor&, Axis), Function reference) {
      rows.push_back({name + " along " + std::to_string(axis), inputs,
                      [=](const Tensors& x) { return call(x[0], axis); }, std::move(reference)});
      rows.back().large = 5001;
    };
    add("softmax", softmax, by_xtensor([=](Xs x) { return xt::exp(log_softmax_of(x[0], axis)); }));
    add("log_softmax", log_softmax, by_xtensor([=](Xs x) { return log_softmax_of(x[0], axis); }));
    add("cumsum", cumsum, by_xtensor([=](Xs x) { return xt::cumsum(x[0], axis); }));
    rows.push_back({"topk along " + std::to_string(axis), inputs,
                    [=](const Tensors& x) { return topk(x[0], (x[0].size(axis) + 2) / 3, axis, false).values; },
                    by_xtensor([=](Xs x) { return smallest_third(x[0], axis); })});
    rows.back().large = 1001;
  }
  return rows;
}

const bool added_lines = add_rows(line_rows());

}  // namespace
}  // namespace test
