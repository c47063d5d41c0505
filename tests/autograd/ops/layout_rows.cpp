// The op table's rows for views, assembly, indexing and products.

#include "../../support/reference.hpp"

namespace test {
namespace {

using Args = const Tensors&;

Inputs one_block(int64_t n) { return {{{2, n, 6}}}; }

/// A reference that reads the first input at `place(index)`, or gives `otherwise` if that is outside it.
Function reading(const std::function<Shape(Args)>& shape, const std::function<void(Index&)>& place,
                 double otherwise = 0) {
  return [=](Args in) {
    const X x = to_x(in[0]);
    return generate(shape(in), [&](Index i) {
      place(i);
      for (std::size_t axis = 0; axis < i.size(); ++axis) {
        if (i[axis] >= x.shape()[axis]) return otherwise;
      }
      return x[i];
    });
  };
}

Function reshaped_to(const std::function<Shape(int64_t n)>& shape) {
  return [=](Args in) { return from_data(in[0].to_vector<double>(), shape(in[0].size(1))); };
}

Function triangle(bool lower, int diagonal) {
  return reading([](Args x) { return x[0].shape(); },
                 [=](Index& i) {
                   const auto above = static_cast<int>(i[2] - i[1]);
                   if (lower ? above > diagonal : above < diagonal) i[0] = SIZE_MAX;
                 });
}

const bool added_views = add_rows({
    {"reshape", one_block, [](Args x) { return reshape(x[0], {3, -1, 4}); },
     reshaped_to([](int64_t n) { return Shape{3, n, 4}; })},
    {"flatten", one_block, [](Args x) { return flatten(x[0], 1); },
     reshaped_to([](int64_t n) { return Shape{2, 6 * n}; })},
    {"squeeze and unsqueeze", one_block, [](Args x) { return squeeze(unsqueeze(unsqueeze(x[0], 0), -1), 0); },
     reshaped_to([](int64_t n) { return Shape{2, n, 6, 1}; })},
    {"contiguous", one_block, [](Args x) { return contiguous(x[0]); }, [](Args x) { return x[0]; }},
    {"transpose", one_block, [](Args x) { return transpose(x[0], 0, -1); },
     reading([](Args x) { return Shape{6, x[0].size(1), 2}; }, [](Index& i) { i = {i[2], i[1], i[0]}; })},
    {"permute", one_block, [](Args x) { return permute(x[0], {1, -1, 0}); },
     reading([](Args x) { return Shape{x[0].size(1), 6, 2}; }, [](Index& i) { i = {i[2], i[0], i[1]}; })},
    {"expand", [](int64_t n) { return Inputs{{{n, 1}}}; }, [](Args x) { return expand(x[0], {2, -1, 3}); },
     reading([](Args x) { return Shape{2, x[0].size(0), 3}; }, [](Index& i) { i = {i[1], 0}; })},
    {"slice", one_block, [](Args x) { return slice(x[0], -1, -5, 100, 2); },
     reading([](Args x) { return x[0].shape().with(2, 3); }, [](Index& i) { i[2] = 1 + 2 * i[2]; })},
    {"index", one_block, [](Args x) { return x[0][-1]; },
     reading([](Args x) { return x[0].shape().without(0); }, [](Index& i) { i = {1, i[0], i[1]}; })},
    {"split and cat", one_block,
     [](Args x) {
       const Tensors parts = split(x[0], 4, 2);
       return cat({parts.back(), parts.front(), parts.back()}, -1);
     },
     reading([](Args x) { return x[0].shape().with(2, 8); }, [](Index& i) { i[2] = (i[2] + 4) % 6; })},
    {"stack", [](int64_t n) { return Inputs{{{n, 3}}, {{n, 3}}}; }, [](Args x) { return stack(x, 1); },
     [](Args x) {
       const X parts[] = {to_x(x[0]), to_x(x[1])};
       return generate({x[0].size(0), 2, 3}, [&](Index i) { return parts[i[1]](i[0], i[2]); });
     }},
    {"pad", one_block, [](Args x) { return pad(x[0], {-1, 2, 3, 0}, 7); },
     reading([](Args x) { return Shape{2, x[0].size(1) + 3, 7}; }, [](Index& i) { i = {i[0], i[1] - 3, i[2] + 1}; },
             7)},
    {"tril", one_block, [](Args x) { return tril(x[0], 1); }, triangle(true, 1)},
    {"triu", one_block, [](Args x) { return triu(x[0], -2); }, triangle(false, -2)},
});

Tensor picked(Args in, int axis, bool per_element) {
  const X x = to_x(in[0]), index = to_x(in[1]);
  return generate(per_element ? in[1].shape() : in[0].shape().with(axis, in[1].numel()), [&](Index i) {
    i[axis] = static_cast<std::size_t>(per_element ? index[i] : index(i[axis]));
    return x[i];
  });
}

Tensor scattered(Args in, int axis) {
  X x = to_x(in[0]);
  const X index = to_x(in[1]), source = to_x(in[2]);
  generate(in[1].shape(), [&](const Index& i) {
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
                  [](Args x) {
                    const X labels = to_x(x[0]);
                    return generate(x[0].shape().inserting(2, 4),
                                    [&](Index i) { return labels(i[0], i[1]) == static_cast<double>(i[2]) ? 1 : 0; });
                  }});
  return rows;
}

const bool added_indexing = add_rows(indexing_rows());

/// The sum over k of a[..., i, k] b[..., k, j], with xtensor's broadcasting.
Tensor reference_product(const Tensor& a, const Tensor& b) {
  const Tensor terms = each_element([](const Line& x) { return x[0] * x[1]; })({a.unsqueeze(-1), b.unsqueeze(-3)});
  return each_group(terms, {static_cast<std::size_t>(terms.ndim() - 2)}, [](const Line& x) {
    double result = 0;
    for (const double term : x) result += term;
    return result;
  });
}

Row product(const std::string& name, const std::function<Inputs(int64_t)>& inputs, int64_t large = 0) {
  Row row{"matmul, " + name, inputs, [](Args x) { return matmul(x[0], x[1]); },
          [](Args x) {
            const bool row_vector = x[0].ndim() == 1, column_vector = x[1].ndim() == 1;
            Tensor result =
                reference_product(row_vector ? x[0].unsqueeze(0) : x[0], column_vector ? x[1].unsqueeze(1) : x[1]);
            if (row_vector) result = result.squeeze(-2);
            return column_vector ? result.squeeze(-1) : result;
          }};
  row.large = large;
  return row;
}

Tensor reference_linear(Args x) {
  const Tensor result = reference_product(x[0], x[1].transpose(0, 1));
  return x.size() > 2 ? each_element([](const Line& v) { return v[0] + v[1]; })({result, x[2]}) : result;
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
     .reference = reference_linear,
     .large = 10001},
    {"linear, inputs", [](int64_t n) { return Inputs{{{2, 1, n}}, {{5, n}}, {{5}}}; },
     [](Args x) { return nn::linear(x[0], x[1], x[2]); }, reference_linear},
    {"linear, no bias, used twice", [](int64_t n) { return Inputs{{{5, 4}}, {{n, 4}}}; },
     [](Args x) { return (nn::linear(x[0], x[1]) + nn::linear(x[0], x[1])) / 2; }, reference_linear},
});

}  // namespace
}  // namespace test
