#include "reductions.hpp"

#include <algorithm>
#include <cmath>

#include "../../backends/cpu/threads.hpp"
#include "apply.hpp"
#include "creation.hpp"
#include "merged_axes.hpp"
#include "op.hpp"

namespace reel {

using namespace detail;

namespace {

using core::AxisSet;
using core::ReduceOp;
using tape::Backward;
using tape::input_bit;
using tape::Keep;

struct Reduced {
  AxisSet axes;
  double divisor = 1;
};

Axes list_of(AxisSet set) {
  Axes axes;
  for (int axis = 0; set >> axis != 0; ++axis) {
    if (core::contains(set, axis)) axes.push_back(axis);
  }
  return axes;
}

/// The result or its gradient, shaped to broadcast against the input.
Tensor against_input(const Backward& pass, const Tensor& reduced) {
  if (reduced.ndim() == 0 || reduced.ndim() == pass.input_shape(0).rank()) return reduced;
  return reshape(reduced, core::reduced_shape(pass.input_shape(0), pass.attributes<Reduced>().axes, true));
}

void sum_backward(Backward& pass) {
  const double divisor = pass.attributes<Reduced>().divisor;
  const Tensor grad = divisor == 1 ? pass.take_grad() : pass.take_grad() / divisor;
  pass.give(0, expand(against_input(pass, grad), pass.input_shape(0)));
}

void extreme_backward(Backward& pass) {
  const Tensor x = pass.input(0);
  const Tensor chosen = (x == against_input(pass, pass.result())) | isnan(x);
  const Tensor ties = sum(chosen, list_of(pass.attributes<Reduced>().axes), true);
  pass.give(0, where(chosen, against_input(pass, pass.grad()) / ties, 0));
}

void norm_backward(Backward& pass) {
  const Tensor length = against_input(pass, pass.result());
  pass.give(0, scaled(against_input(pass, pass.grad()), pass.input(0) / where(length == 0, HUGE_VAL, length)));
}

/// Half of x less its mean, since the whole may not fit the dtype. The second mean makes up for the rounding of the
/// first, which at an offset is as large as the spread.
Tensor half_deviations(const Tensor& x, const Axes& axes) {
  Tensor near = tape::apply<formula::HalfDifference>(x, mean(Tensor(x.array()), axes, true));
  const Tensor drift = mean(near, axes, true);
  return std::move(near) - drift;
}

/// For var and stddev, which save their half deviations.
template <bool kRoot>
void spread_backward(Backward& pass) {
  const auto [axes, divisor] = pass.attributes<Reduced>();
  Tensor d =
      pass.builds_graph() ? half_deviations(pass.input(0), list_of(axes)) : Tensor(pass.saved(tape::Saved::extra(0)));
  if constexpr (kRoot) {
    const Tensor root = against_input(pass, pass.result());
    d = std::move(d) / where(root == 0, HUGE_VAL, root);
  }
  pass.give(0, scaled(against_input(pass, pass.grad()) * ((kRoot ? 2 : 4) / divisor), std::move(d)));
}

/// Moves the entries of `axis` on by some places, or back if that is negative. `filler` takes the free ones.
Tensor moved_along(const Tensor& x, int axis, int64_t by, double filler) {
  std::vector<int64_t> amounts(std::size_t{2} * (x.ndim() - axis - 1), 0);
  amounts.insert(amounts.end(), {by, -by});
  return pad(x, amounts, filler);
}

/// For each entry, the product of those before it, or after it. Unlike a division, it is right where some are 0.
Tensor product_of_others(const Tensor& x, int axis, bool after, bool on_tape) {
  if (!on_tape) return Tensor(core::scan(ReduceOp::prod, x.array(), axis, {.reverse = after, .exclusive = true}));
  const int64_t length = x.shape()[axis];
  const auto shifted = [&](const Tensor& y, int64_t by) { return moved_along(y, axis, after ? -by : by, 1); };
  Tensor products = shifted(x, std::min<int64_t>(length, 1));
  for (int64_t reach = 1; reach < length; reach *= 2) products = products * shifted(products, reach);
  return products;
}

void prod_backward(Backward& pass) {
  const tape::MergedAxes lines(pass.input_shape(0), pass.attributes<Reduced>().axes);
  const Tensor merged = lines.merge(pass.input(0));
  // Both scans read one dense copy, in the input's order of memory. But where only a few long lines lie side by side,
  // it has them one after another.
  Axes order = merged.array().memory_order();
  int axis = static_cast<int>(std::ranges::find(order, lines.axis()) - order.begin());
  const int last = merged.ndim() - 1;
  int64_t side_by_side = 1;
  for (int i = axis + 1; i <= last; ++i) side_by_side *= merged.shape()[order[i]];
  if (side_by_side < std::min<int64_t>(16, merged.shape()[lines.axis()] / 8))
    std::swap(order[std::exchange(axis, last)], order[last]);
  const bool is_reordered = !std::ranges::is_sorted(order);
  const Tensor x = (is_reordered ? permute(merged, order) : merged).contiguous();
  Tensor others =
      product_of_others(x, axis, false, pass.builds_graph()) * product_of_others(x, axis, true, pass.builds_graph());
  others = lines.unmerge(is_reordered ? permute(others, core::inverse_order(order)) : others);
  pass.give(0, scaled(against_input(pass, pass.grad()), std::move(others)));
}

constexpr tape::Op kSum{"sum", sum_backward};
constexpr tape::Op kMean{"mean", sum_backward};
constexpr tape::Op kProd{"prod", prod_backward};
constexpr tape::Op kMax{"max", extreme_backward};
constexpr tape::Op kMin{"min", extreme_backward};
constexpr tape::Op kNorm{"norm", norm_backward};
constexpr tape::Op kVar{"var", spread_backward<false>};
constexpr tape::Op kStddev{"stddev", spread_backward<true>};

AxisSet nonempty_axes(const char* op, const Tensor& x, const Axes& axes) {
  const AxisSet set = core::resolve_axes(op, axes, x.shape());
  if (core::reduced_count(x.shape(), set) == 0) core::fail("{}: shape {} has no entries to choose from", op, x.shape());
  return set;
}

Tensor reduce(const tape::Op& op, ReduceOp kind, const Tensor& x, Reduced how, bool keepdim, const Keep& keep = {}) {
  return tape::record(op, core::reduce(kind, x.array(), how.axes, keepdim, how.divisor), {&x}, keep, how);
}

Tensor find_extreme(const char* op, ReduceOp kind, const Tensor& x, const Axes& axes, bool keepdim) {
  const AxisSet set = nonempty_axes(op, x, axes);
  if (axes.size() < 2) return Tensor(core::reduce(kind, x.array(), set, keepdim));
  const tape::MergedAxes lines(x.shape(), set);
  const core::Array found = core::reduce(kind, lines.merge(Tensor(x.array())).array(), 1U << lines.axis(), false);
  return Tensor(core::reshaped(found, core::reduced_shape(x.shape(), set, keepdim)));
}

Tensor any_or_all(const char* op, bool all, const Tensor& x, const Axes& axes, bool keepdim) {
  const AxisSet set = core::resolve_axes(op, axes, x.shape());
  if (x.numel() == 0) return full(core::reduced_shape(x.shape(), set, keepdim), all, {.device = x.device()});
  return Tensor(core::reduce(all ? ReduceOp::min : ReduceOp::max, x.to(DType::boolean).array(), set, keepdim));
}

/// Integers less their minimum, as f64. Converting them first would lose the low digits of large ones.
Tensor exact_distances(const Tensor& x, const Axes& axes) {
  if (x.dtype() != DType::i64 || x.numel() == 0) return x.to(DType::f64);
  const Tensor distances = (x - min(x, axes, true)).to(DType::f64);
  return where(distances < 0, distances + 0x1p64, distances);
}

Tensor spread(const tape::Op& op, ReduceOp kind, const Tensor& x, const Axes& axes, bool keepdim,
              VarianceOptions options) {
  const AxisSet set = core::resolve_axes(op.name, axes, x.shape());
  if (!is_float(x.dtype()))
    return spread(op, kind, exact_distances(x, axes), axes, keepdim, options).to(default_dtype());
  const auto count = static_cast<double>(core::reduced_count(x.shape(), set));
  const Reduced how{set, std::max(0.0, count - static_cast<double>(options.correction))};
  const core::Array centred = [&] {
    const tape::Unobserved hidden;
    return half_deviations(Tensor(x.array()), axes).array();
  }();
  return tape::record(op, core::reduce(kind, centred, set, keepdim, how.divisor / 4), {&x},
                      {.inputs = input_bit(0), .result = kind == ReduceOp::norm, .extras = {&centred, 1}}, how);
}

struct Running {
  int axis;
  bool reverse;
};

Tensor running_sum(const Tensor& x, Running how);

constexpr tape::Op kCumsum{"cumsum", [](Backward& pass) {
                             const auto [axis, reverse] = pass.attributes<Running>();
                             pass.give(0, running_sum(pass.grad(), {axis, !reverse}));
                           }};

Tensor running_sum(const Tensor& x, Running how) {
  return tape::record(kCumsum, core::scan(ReduceOp::sum, x.array(), how.axis, {.reverse = how.reverse}), {&x}, {}, how);
}

/// The gradient of cumprod at i is y[i - 1] s[i], where s[i] = grad[i] + x[i + 1] s[i + 1]. This runs that recurrence
/// in f64, for lines of the shape (outer, length, inner). `in` holds x and then y, and `out` starts as grad.
template <class T>
backend::Status cumprod_gradient(const core::HostCall& call) {
  constexpr int64_t kColumns = 256;
  const int64_t length = call.shape[1], inner = call.shape[2], count = call.shape.product(0, 3);
  const int64_t blocks = cpu::ceil_div(inner, kColumns), pieces = call.shape[0] * blocks;
  const T *const x = static_cast<const T*>(call.in), *const y = x + count;
  T* const out = static_cast<T*>(call.out);
  const auto product = [](double a, double b) {
    const double plain = a * b;
    if (std::isnan(plain)) [[unlikely]]
      return a == 0 || b == 0 ? 0 : plain;  // As in absorbing_product.
    return plain;
  };
  cpu::parallel_for(pieces, cpu::parts_for(8 * count, pieces), [&](int64_t begin, int64_t end, int /*part*/) {
    // Every loop runs backwards, so that the processor can tell which memory comes next.
    for (int64_t piece = end - 1; piece >= begin; --piece) {
      const int64_t left = piece % blocks * kColumns, columns = std::min(kColumns, inner - left);
      const int64_t first = piece / blocks * length * inner + left, last = first + (length - 1) * inner;
      const auto step = [=](int64_t at, double& carried) {
        const double sum = out[at] + carried;
        carried = product(x[at], sum);
        out[at] = static_cast<T>(at < first + inner ? sum : product(y[at - inner], sum));
      };
      if (double carried = 0; columns == 1) {
        for (int64_t at = last; at >= first; at -= inner) step(at, carried);
        continue;
      }
      double carried[kColumns];
      std::fill_n(carried, columns, 0);
      for (int64_t at = last; at >= first; at -= inner) {
        for (int64_t i = columns - 1; i >= 0; --i) step(at + i, carried[i]);
      }
    }
  });
  return backend::Status::ok;
}

void cumprod_backward(Backward& pass) {
  const int axis = pass.attributes<int>();
  const Tensor x = pass.input(0), y = pass.result();
  if (x.ndim() == 0 || x.numel() == 0) return pass.give(0, pass.take_grad());
  if (!pass.builds_graph() && !x.device().is_cuda()) {
    const auto [outer, length, inner] = core::lines_of(x.shape(), axis);
    const core::Array both({2, outer, length, inner}, y.dtype(), core::cpu_backend());
    core::copy_into(core::reshaped(both.sliced(0, 0, 1), x.shape()), x.array());
    core::copy_into(core::reshaped(both.sliced(0, 1, 1), x.shape()), y.array());
    const bool in_place = tape::owns_grad(pass) && pass.grad().is_contiguous();
    core::Array result = in_place ? pass.grad().array() : core::clone(pass.grad().array());
    core::launch(result.backend(), y.dtype() == DType::f32 ? cumprod_gradient<float> : cumprod_gradient<double>,
                 core::HostCall{"the gradient of cumprod", both.address(), result.address(), {outer, length, inner}});
    return pass.give(0, std::move(result));
  }
  // The same in ops, by doubling the reach of each entry.
  Tensor sums = pass.grad(), factors = moved_along(x, axis, -1, 0);
  for (int64_t reach = 1; reach < x.shape()[axis]; reach *= 2) {
    sums = sums + absorbing_product(moved_along(sums, axis, -reach, 0), factors);
    factors = absorbing_product(factors, moved_along(factors, axis, -reach, 0));
  }
  pass.give(0, absorbing_product(sums, moved_along(y, axis, 1, 1)));
}

constexpr tape::Op kCumprod{"cumprod", cumprod_backward};

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim) {
  return reduce(kSum, ReduceOp::sum, x, {core::resolve_axes("sum", axes, x.shape())}, keepdim);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdim) {
  const AxisSet set = core::resolve_axes("mean", axes, x.shape());
  const auto count = static_cast<double>(core::reduced_count(x.shape(), set));
  if (x.dtype() == DType::i64) return mean(x.to(DType::f64), axes, keepdim).to(default_dtype());  // Its sum may wrap.
  if (!is_float(x.dtype())) return (sum(x, axes, keepdim).to(DType::f64) / count).to(default_dtype());
  return reduce(kMean, ReduceOp::sum, x, {set, count}, keepdim);
}

Tensor prod(const Tensor& x, const Axes& axes, bool keepdim) {
  return reduce(kProd, ReduceOp::prod, x, {core::resolve_axes("prod", axes, x.shape())}, keepdim,
                {.inputs = input_bit(0)});
}

Tensor max(const Tensor& x, const Axes& axes, bool keepdim) {
  return reduce(kMax, ReduceOp::max, x, {nonempty_axes("max", x, axes)}, keepdim,
                {.inputs = input_bit(0), .result = true});
}

Tensor min(const Tensor& x, const Axes& axes, bool keepdim) {
  return reduce(kMin, ReduceOp::min, x, {nonempty_axes("min", x, axes)}, keepdim,
                {.inputs = input_bit(0), .result = true});
}

Tensor norm(const Tensor& x, const Axes& axes, bool keepdim) {
  return reduce(kNorm, ReduceOp::norm, tape::as_float(x), {core::resolve_axes("norm", axes, x.shape())}, keepdim,
                {.inputs = input_bit(0), .result = true});
}

Tensor argmax(const Tensor& x, const Axes& axes, bool keepdim) {
  return find_extreme("argmax", ReduceOp::argmax, x, axes, keepdim);
}

Tensor argmin(const Tensor& x, const Axes& axes, bool keepdim) {
  return find_extreme("argmin", ReduceOp::argmin, x, axes, keepdim);
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdim, VarianceOptions options) {
  return spread(kVar, ReduceOp::squares, x, axes, keepdim, options);
}

Tensor stddev(const Tensor& x, const Axes& axes, bool keepdim, VarianceOptions options) {
  return spread(kStddev, ReduceOp::norm, x, axes, keepdim, options);
}

Tensor any(const Tensor& x, const Axes& axes, bool keepdim) { return any_or_all("any", false, x, axes, keepdim); }
Tensor all(const Tensor& x, const Axes& axes, bool keepdim) { return any_or_all("all", true, x, axes, keepdim); }

Tensor cumsum(const Tensor& x, Axis axis) {
  return running_sum(x, {core::resolve_axis("cumsum", axis, x.shape()), false});
}

Tensor cumprod(const Tensor& x, Axis axis) {
  const int along = core::resolve_axis("cumprod", axis, x.shape());
  return tape::record(kCumprod, core::scan(ReduceOp::prod, x.array(), along), {&x},
                      {.inputs = input_bit(0), .result = true}, along);
}

}  // namespace reel
