// The cases of ops.py.

#include <doctest/doctest.h>

#include "fixture.hpp"

namespace test::pytorch {
namespace {

using C = const Case&;

void check(const std::string& name, const std::function<Tensor(C)>& call) {
  for_each_case("ops", name, [&](C c) { c.expect(call(c)); });
}

void check_several(const std::string& name, const std::function<Tensors(C)>& call) {
  for_each_case("ops", name, [&](C c) { c.expect(call(c)); });
}

/// Linear algebra runs only on the CPU. `call` gets the inputs there: x, or a and b.
void check_on_cpu(const std::string& name, const std::function<Tensors(C, const Tensors&)>& call) {
  check_several(name, [&](C c) {
    const Tensors given = c["x"].defined() ? Tensors{c["x"]} : Tensors{c["a"], c["b"]};
    Tensors inputs, outputs;
    for (const Tensor& input : given) inputs.push_back(input.to(Device::cpu()));
    for (const Tensor& output : call(c, inputs)) outputs.push_back(output.to(given[0].device()));
    return outputs;
  });
}

TEST_CASE("maths functions agree with PyTorch") {
  const std::map<std::string, Tensor (Tensor::*)() const> functions{
      {"tan", &Tensor::tan},       {"asin", &Tensor::asin}, {"acos", &Tensor::acos},   {"atan", &Tensor::atan},
      {"sinh", &Tensor::sinh},     {"cosh", &Tensor::cosh}, {"log2", &Tensor::log2},   {"log10", &Tensor::log10},
      {"lgamma", &Tensor::lgamma}, {"sign", &Tensor::sign}, {"round", &Tensor::round}, {"ceil", &Tensor::ceil}};
  for (const auto& entry : functions) check(entry.first, [&](C c) { return (c["x"].*entry.second)(); });
  check("atan2", [](C c) { return atan2(c["a"], c["b"]); });
  check("remainder", [](C c) { return c["a"] % c["b"]; });
  check("logaddexp", [](C c) { return logaddexp(c["a"], c["b"]); });
  check("lerp", [](C c) { return lerp(c["a"], c["b"], c["w"]); });
  check_several("nan_to_num", [](C c) { return Tensors{nan_to_num(c["x"], {1, 2, -3}), isinf(c["x"])}; });
}

TEST_CASE("rearrangements agree with PyTorch") {
  check("T", [](C c) { return c["x"].T(); });
  check("flip", [](C c) { return flip(c["x"], {0, -1}); });
  check("roll", [](C c) { return roll(c["x"], c.integer("shift"), c.integer("axis")); });
  check("repeat_interleave", [](C c) { return repeat_interleave(c["x"], 2, c.integer("axis")); });
  check_several("unbind", [](C c) { return unbind(c["x"], c.integer("axis")); });
  check("cumprod", [](C c) { return cumprod(c["x"], c.integer("axis")); });
  check("tile", [](C c) { return tile(c["x"], c.integers("counts")); });
  check("diagonal",
        [](C c) { return diagonal(c["x"], c.integer("offset"), c.integers("axes")[0], c.integers("axes")[1]); });
  check("diag", [](C c) { return diag(c["x"], c.integer("offset")); });
  check("trace", [](C c) { return trace(c["x"]); });
  check("diff", [](C c) { return diff(c["x"], c.integer("order"), c.integer("axis")); });
  check_several("meshgrid", [](C c) { return meshgrid({c["a"], c["b"]}); });
}

TEST_CASE("sorting, searching and scatter agree with PyTorch") {
  check_several("sort", [](C c) {
    const auto [values, indices] = sort(c["x"], c.integer("axis"), c.flag("descending"));
    return Tensors{values, indices, argsort(c["x"], c.integer("axis"), c.flag("descending"))};
  });
  check_several("searchsorted", [](C c) {
    return Tensors{searchsorted(c["a"], c["b"], {c.flag("right")}), c["a"].sum() + c["b"].sum()};
  });
  check_several("nonzero", [](C c) { return Tensors{nonzero(c["x"]), c["x"].sum()}; });
  check("scatter", [](C c) { return scatter(c["x"], c.integer("axis"), c["index"], c["source"]); });
}

TEST_CASE("products agree with PyTorch") {
  check("dot", [](C c) { return dot(c["a"], c["b"]); });
  check("outer", [](C c) { return outer(c["a"], c["b"]); });
  check("cross", [](C c) { return cross(c["a"], c["b"], c.integer("axis")); });
  check("einsum", [](C c) {
    Tensors operands;
    for (const char* name : {"a", "b", "c"}) {
      if (c[name].defined()) operands.push_back(c[name]);
    }
    return einsum(c.text("equation"), operands);
  });
}

TEST_CASE("linear algebra agrees with PyTorch") {
  using In = const Tensors&;
  check_on_cpu("solve", [](C, In x) { return Tensors{linalg::solve(x[0], x[1])}; });
  check_on_cpu("solve_triangular",
               [](C c, In x) { return Tensors{linalg::solve_triangular(x[0], x[1], {c.flag("upper")})}; });
  check_on_cpu("lstsq", [](C, In x) { return Tensors{linalg::lstsq(x[0], x[1])}; });
  // PyTorch shares the gradient of the lower triangle between the two.
  check_on_cpu("cholesky", [](C, In x) { return Tensors{linalg::cholesky((x[0] + transpose(x[0], -1, -2)) / 2)}; });
  check_on_cpu("inverse", [](C, In x) { return Tensors{linalg::inverse(x[0])}; });
  check_on_cpu("det", [](C, In x) { return Tensors{linalg::det(x[0])}; });
  check_on_cpu("slogdet", [](C, In x) {
    const auto [sign, log_abs] = linalg::slogdet(x[0]);
    return Tensors{sign, log_abs};
  });
  check_on_cpu("qr", [](C, In x) {
    const auto [q, r] = linalg::qr(x[0]);
    return Tensors{q, r};
  });
}

}  // namespace
}  // namespace test::pytorch
