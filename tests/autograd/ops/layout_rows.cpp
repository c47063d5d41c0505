// The op table's rows for views, assembly, indexing and products.

#include "../../support/reference.hpp"

namespace test {
namespace {

using Args = const Tensors&;

Inputs one_block(int64_t n) { return {{{2, n, 6}}}; }

/// Ones in the shape of a block's last two axes, since xtensor's tril and triu work on the first two.
X ones_matrix(const X& block) { return computed(xt::ones<double>(Index{block.shape(1), block.shape(2)})); }

const bool added_views = add_rows({
    {"reshape", one_block, [](Args x) { return reshape(x[0], {3, -1, 4}); },
     by_xtensor([](Xs x) { return reshaped(x[0], {3, x[0].shape(1), 4}); })},
    {"flatten", one_block, [](Args x) { return flatten(x[0], 1); },
     by_xtensor([](Xs x) { return reshaped(x[0], {2, 6 * x[0].shape(1)}); })},
    {"squeeze and unsqueeze", one_block, [](Args x) { return squeeze(unsqueeze(unsqueeze(x[0], 0), -1), 0); },
     by_xtensor([](Xs x) { return with_axis(x[0], 3); })},
    {"contiguous", one_block, [](Args x) { return contiguous(x[0]); }, [](Args x) { return x[0]; }},
    {"transpose", one_block, [](Args x) { return transpose(x[0], 0, -1); },
     by_xtensor([](Xs x) { return xt::transpose(x[0], Index{2, 1, 0}); })},
    {"permute", one_block, [](Args x) { return permute(x[0], {1, -1, 0}); },
     by_xtensor([](Xs x) { return xt::transpose(x[0], Index{1, 2, 0}); })},
    {"expand", [](int64_t n) { return Inputs{{{n, 1}}}; }, [](Args x) { return expand(x[0], {2, -1, 3}); },
     by_xtensor([](Xs x) { return xt::broadcast(x[0], Index{2, x[0].shape(0), 3}); })},
    {"slice", one_block, [](Args x) { return slice(x[0], -1, -5, 100, 2); },
     by_xtensor([](Xs x) { return xt::strided_view(x[0], {xt::ellipsis(), xt::range(1, 6, 2)}); })},
    {"index", one_block, [](Args x) { return x[0][-1]; },
     by_xtensor([](Xs x) { return xt::strided_view(x[0], {1, xt::ellipsis()}); })},
    {"split and cat", one_block,
     [](Args x) {
       const Tensors parts = split(x[0], 4, 2);
       return cat({parts.back(), parts.front(), parts.back()}, -1);
     },
     by_xtensor([](Xs x) {
       const X tail = computed(xt::strided_view(x[0], {xt::ellipsis(), xt::range(4, 6)}));
       return computed(xt::concatenate(xt::xtuple(tail, x[0]), 2));
     })},
    {"stack", [](int64_t n) { return Inputs{{{n, 3}}, {{n, 3}}}; }, [](Args x) { return stack(x, 1); },
     by_xtensor([](Xs x) { return xt::stack(xt::xtuple(x[0], x[1]), 1); })},
    {"pad", one_block, [](Args x) { return pad(x[0], {-1, 2, 3, 0}, 7); }, by_xtensor([](Xs x) {
       // xt::pad in xtensor 0.24 takes every xarray to have four axes.
       const X above = computed(xt::broadcast(7.0, Index{2, 3, 6}));
       const X taller = computed(xt::concatenate(xt::xtuple(above, x[0]), 1));
       const X beside = computed(xt::broadcast(7.0, Index{2, taller.shape(1), 2}));
       const X cropped = computed(xt::strided_view(taller, {xt::ellipsis(), xt::range(1, 6)}));
       return computed(xt::concatenate(xt::xtuple(cropped, beside), 2));
     })},
    {"tril", one_block, [](Args x) { return tril(x[0], 1); },
     by_xtensor([](Xs x) { return x[0] * computed(xt::tril(ones_matrix(x[0]), 1)); })},
    {"triu", one_block, [](Args x) { return triu(x[0], -2); },
     by_xtensor([](Xs x) { return x[0] * computed(xt::triu(ones_matrix(x[0]), -2)); })},
});

// xtensor has no expression that gathers or scatters along an axis.
Tensor picked(Args in, int axis, bool per_element) {
  const X x = to_x(in[0]), index = to_x(in[1]);
  const Shape shape = per_element ? in[1].shape() : in[0].shape().with(axis, in[1].numel());
  return from_x(generate(Index(shape.begin(), shape.end()), [&](Index i) {
    i[axis] = static_cast<std::size_t>(per_element ? index[i] : index(i[axis]));
    return x[i];
  }));
}

Tensor scattered(Args in, int axis) {
  X x = to_x(in[0]);
  const X index = to_x(in[1]), source = to_x(in[2]);
  generate(Index(index.shape().begin(), index.shape().end()), [&](const Index& i) {
    Index to = i;
    to[axis] = static_cast<std::size_t>(index[i]);
    return x[to] += source[i];
  });
  return from_x(x);
}

std::vector<Row> indexing_rows() {
  std::vector<Row> rows;
  for (const int axis : {0, 1, 2}) {
    const std::string along = " along " + std::to_string(axis);
    const Shape table = Shape{3, 4, 37}.with(axis, 5);
    rows.push_back({"index_select" + along, [=](int64_t n) { return Inputs{{table}, indices({n}, 5)}; },
                    [=](Args x) { return index_select(x[0], axis, x[1]); },
                    [=](Args x) { return picked(x, axis, false); }});
    rows.push_back({"gather" + along,
                    [=](int64_t n) { return Inputs{{table}, indices(Shape{3, 3, 5}.with(axis, n), 5)}; },
                    [=](Args x) { return gather(x[0], axis, x[1]); }, [=](Args x) { return picked(x, axis, true); }});
    rows.push_back(
        {"scatter_add" + along,
         [=](int64_t n) {
           return Inputs{{table}, indices(Shape{3, 3, 5}.with(axis, n), 5), {Shape{3, 4, 5}.with(axis, n + 1)}};
         },
         [=](Args x) { return scatter_add(x[0], axis, x[1], x[2]); }, [=](Args x) { return scattered(x, axis); }});
  }
  for (Row& row : rows) row.large = 2001;
  rows.push_back({"rows read and written by index",
                  [](int64_t n) { return Inputs{{{5, n}}, indices({7}, 5), {{7, n}}}; },
                  [](Args x) {
                    const Tensor y = x[0] + 0 * x[2][0];
                    y(x[1]) = x[2] * y(x[1]);
                    y(range(1, 3)) *= y[0];
                    return y;
                  },
                  [](Args x) {
                    const X before = to_x(x[0]), factors = to_x(x[2]);
                    X y = before;
                    for (int i = 0; const int64_t row : x[1].to_vector<int64_t>()) {
                      xt::view(y, row) = xt::view(before, row) * xt::view(factors, i++);
                    }
                    xt::view(y, xt::range(1, 3)) *= X(xt::view(y, 0));
                    return from_x(y);
                  },
                  {1, 3, 17}});
  rows.push_back({"one_hot", [](int64_t n) { return Inputs{indices({2, n}, 4)}; },
                  [](Args x) { return one_hot(x[0], 4); },
                  by_xtensor([](Xs x) { return xt::equal(with_axis(x[0], 2), computed(xt::arange(4))); })});
  return rows;
}

const bool added_indexing = add_rows(indexing_rows());

/// The sum over k of a[..., i, k] b[..., k, j]. A vector has no i, or no j.
X matrix_product(const X& a, const X& b) {
  if (b.dimension() == 1) return sum_of(computed(a * b), {a.dimension() - 1});
  const X left = with_axis(a, a.dimension()), right = a.dimension() == 1 ? b : with_axis(b, b.dimension() - 2);
  const X terms = computed(left * right);
  return sum_of(terms, {terms.dimension() - 2});
}

Row product(const std::string& name, const std::function<Inputs(int64_t)>& inputs, int64_t large = 0) {
  Row row{"matmul, " + name, inputs, [](Args x) { return matmul(x[0], x[1]); },
          by_xtensor([](Xs x) { return matrix_product(x[0], x[1]); })};
  row.large = large;
  return row;
}

X affine(Xs x) {
  const X result = matrix_product(x[0], computed(xt::transpose(x[1], Index{1, 0})));
  return x.size() > 2 ? computed(result + x[2]) : result;
}

const bool added_products = add_rows({
    product(
        "rows", [](int64_t n) { return Inputs{{{n, 5}}, {{5, 7}}}; }, 20001),
    product(
        "columns", [](int64_t n) { return Inputs{{{7, 5}}, {{5, n}}}; }, 20001),
    product(
        "depth", [](int64_t n) { return Inputs{{{5, n}}, {{n, 7}}}; }, 20001),
    product("two vectors", [](int64_t n) { return Inputs{{{n}}, {{n}}}; }),
    product(
        "matrix and vector", [](int64_t n) { return Inputs{{{2, 9, n}}, {{n}}}; }, 20001),
    product("vector and matrix", [](int64_t n) { return Inputs{{{n}}, {{2, n, 9}}}; }),
    product(
        "batches", [](int64_t n) { return Inputs{{{n, 3, 4}}, {{n, 4, 5}}}; }, 5001),
    product("broadcast batches", [](int64_t n) { return Inputs{{{2, 1, 3, 4}}, {{n, 4, 2}}}; }),
    product("integers", [](int64_t n) { return Inputs{indices({2, 3, n}, 9), indices({n, 4}, 9)}; }),
    {.name = "linear",
     .inputs = [](int64_t n) { return Inputs{{{n, 9}}, {{7, 9}}, {{7}}}; },
     .call = [](Args x) { return nn::linear(x[0], x[1], x[2]); },
     .reference = by_xtensor(affine),
     .large = 10001},
    {"linear, inputs", [](int64_t n) { return Inputs{{{2, 1, n}}, {{5, n}}, {{5}}}; },
     [](Args x) { return nn::linear(x[0], x[1], x[2]); }, by_xtensor(affine)},
    {"linear, no bias, used twice", [](int64_t n) { return Inputs{{{5, 4}}, {{n, 4}}}; },
     [](Args x) { return (nn::linear(x[0], x[1]) + nn::linear(x[0], x[1])) / 2; }, by_xtensor(affine)},
});

}  // namespace
}  // namespace test
