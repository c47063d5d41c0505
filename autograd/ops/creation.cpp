#include "creation.hpp"

#include <algorithm>
#include <cmath>

#include "../../backends/formulas.hpp"
#include "../../backends/scalar.hpp"
#include "../grad.hpp"
#include "elementwise.hpp"
#include "op.hpp"
#include "shape.hpp"
#include "sorting.hpp"

namespace reel {

using namespace detail;

namespace {

using backend::Distribution;
using core::Array;
using core::fail;
using core::Literal;
using core::Number;

const core::Backend& backend_for(const TensorOptions& options) {
  return core::backend_of(options.device.value_or(Device::cpu()));
}

Tensor finish(Array values, const TensorOptions& options) {
  if (options.dtype && *options.dtype != values.dtype()) values = core::contiguous(values, *options.dtype);
  if (options.device) values = core::moved(values, backend_for(options));
  Tensor result(std::move(values));
  if (options.requires_grad) result.set_requires_grad(true);
  return result;
}

TensorOptions like(const Tensor& model, const TensorOptions& options) {
  return {options.dtype.value_or(model.dtype()), options.device.value_or(model.device()), options.requires_grad};
}

Tensor filled(const char* op, const Shape& shape, Number value, const TensorOptions& options) {
  core::checked_count(op, shape);
  const DType dtype = options.dtype.value_or(value.kind());
  value.require_fit(op, dtype);
  return finish(core::full(shape, value, dtype, backend_for(options)), options);
}

Tensor random_floats(const char* op, Distribution distribution, const Shape& shape, const TensorOptions& options) {
  core::checked_count(op, shape);
  const DType dtype = options.dtype.value_or(default_dtype());
  if (!is_float(dtype)) fail("{}: expected f32 or f64, got {}. Use randint for integers.", op, dtype);
  return finish(core::random(distribution, shape, dtype, backend_for(options)), options);
}

constexpr int64_t kRampColumns = 1024;

/// start + i step, computed in f64. It is a column plus a row, so the large array is written only once.
Array ramp(int64_t count, double start, double step, DType dtype, const core::Backend& on) {
  const int64_t columns = std::clamp<int64_t>(count, 1, kRampColumns), rows = (count + columns - 1) / columns;
  const auto multiples = [&](int64_t size, double of) { return Tensor(core::iota(size, on)).to(DType::f64) * of; };
  const Tensor row = multiples(columns, step), column = multiples(rows, step * static_cast<double>(columns)) + start;
  const Array result({rows, columns}, dtype, on), down = column.array().view({rows, 1}, {1, 1});
  const core::MapInput terms[] = {down, row.array()};
  core::map_into(result, formula::kernel_of<formula::Add>, DType::f64, terms);
  return result.view({count}, {1});
}

/// The points of linspace, each a weighted mean of the ends. The caller sets the last.
Array spaced_by_weights(double start, double stop, int64_t count, DType dtype, const core::Backend& on) {
  const Array places = core::iota(count, on);
  Array values({count}, dtype, on);
  // Ends so large that their multiples would overflow are shrunk first.
  const double unit = std::max(std::abs(start), std::abs(stop)) > 0x1p900 ? 0x1p-64 : 1;
  const core::MapInput inputs[] = {places, Number(count - 1), Number(start * unit), Number(stop * unit)};
  core::map_into(values, formula::kernel_of<formula::EvenlySpaced>, DType::f64, inputs);
  if (unit != 1) core::copy_into(values, (Tensor(values) / unit).array());
  if (count > 0) core::fill(values.sliced(0, 0, 1), start);
  return values;
}

/// The same in f32, without a division for each point. Rounding to f32 hides the error of the steps in all points but
/// that nearest to 0.
Array spaced_by_steps(double start, double stop, int64_t count, const core::Backend& on) {
  const auto last = static_cast<double>(count - 1);
  Array values = ramp(count, start, (stop - start) / last, DType::f32, on);
  if (const double place = std::round(start / (start - stop) * last); place > 0 && place < last) {
    const auto point = formula::EvenlySpaced::value<backend::Scalar<double>>(place, last, start, stop);
    core::fill(values.sliced(0, static_cast<int64_t>(place), 1), point.value);
  }
  return values;
}

/// For the ends of a range of integers, all of which the dtype must hold.
void require_exact(const char* op, int64_t bound, DType dtype) {
  Number(bound).require_fit(op, dtype);
  const int64_t limit = dtype == DType::f32 ? 1 << 24 : int64_t{1} << 53;
  if (is_float(dtype) ? bound > limit || bound < -limit : dtype == DType::boolean && bound != 0 && bound != 1) {
    fail("{}: {} cannot hold every integer up to {}. Use a wider dtype.", op, dtype, bound);
  }
}

void flatten_literal(const Literal& literal, const Shape& shape, int axis, std::vector<Number>& numbers) {
  const bool fits =
      literal.items ? axis < shape.rank() && std::ssize(*literal.items) == shape[axis] : axis == shape.rank();
  if (!fits) fail("tensor: the lists are ragged. The first ones give shape {}, but axis {} varies.", shape, axis);
  if (!literal.items) return numbers.push_back(literal.number);
  for (const Literal& item : *literal.items) flatten_literal(item, shape, axis + 1, numbers);
}

}  // namespace

Tensor core::copy_from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                            const TensorOptions& options) {
  if (const int64_t wanted = checked_count("from_data", shape); wanted != static_cast<int64_t>(count)) {
    fail("from_data: shape {} needs {} values, got {}", shape, wanted, count);
  }
  Array values(shape, options.dtype.value_or(dtype), cpu_backend());
  copy_into(values, Array::borrow(const_cast<void*>(data), shape, dtype));
  return finish(std::move(values), options);
}

Tensor tensor(const Literal& values, const TensorOptions& options) {
  Shape shape;
  for (const Literal* first = &values; first && first->items;) {
    shape.push_back(std::ssize(*first->items));
    first = first->items->empty() ? nullptr : first->items->data();
  }
  std::vector<Number> numbers;
  flatten_literal(values, shape, 0, numbers);
  DType kind = numbers.empty() ? default_dtype() : DType::boolean;
  for (const Number& number : numbers) kind = core::promote(kind, number.kind());
  Array result(shape, options.dtype.value_or(kind), core::cpu_backend());
  backend::with_type(result.dtype(), [&]<class T>(T) {
    for (T* out = result.data<T>(); const Number& number : numbers) {
      number.require_fit("tensor", result.dtype());
      *out++ = number.as<T>();
    }
  });
  return finish(std::move(result), options);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return filled("zeros", shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return filled("ones", shape, 1.0, options); }
Tensor full(const Shape& shape, Number value, const TensorOptions& options) {
  return filled("full", shape, value, options);
}

Tensor core::identity(int64_t rows, int64_t columns, const TensorOptions& options) {
  Tensor result = filled("eye", {rows, columns}, 0.0, options);
  core::fill(result.array().view({std::min(rows, columns)}, {columns + 1}), 1);
  return result;
}

Tensor arange(Number stop, const TensorOptions& options) { return arange(0, stop, 1, options); }
Tensor arange(Number start, Number stop, const TensorOptions& options) { return arange(start, stop, 1, options); }

Tensor arange(Number start, Number stop, Number step, const TensorOptions& options) {
  const bool whole = !is_float(start.kind()) && !is_float(stop.kind()) && !is_float(step.kind());
  const auto span = static_cast<double>(__int128_t{stop.as<int64_t>()} - start.as<int64_t>());
  const double steps = std::ceil((whole ? span : stop.as<double>() - start.as<double>()) / step.as<double>());
  if (!(steps >= 0 && steps < 0x1p56)) {
    fail("arange: steps of {} do not lead from {} to {}", step.as<double>(), start.as<double>(), stop.as<double>());
  }
  const DType dtype = options.dtype.value_or(whole ? DType::i64 : default_dtype());
  const auto count = static_cast<int64_t>(steps);
  if (count > 0 && !(whole && dtype == DType::i64)) {
    start.require_fit("arange", dtype);
    Number(start.as<double>() + (steps - 1) * step.as<double>()).require_fit("arange", dtype);
  }
  if (!whole || is_float(dtype)) {
    return finish(ramp(count, start.as<double>(), step.as<double>(), dtype, backend_for(options)), options);
  }
  Tensor values(core::iota(count, backend_for(options)));
  if (step.as<int64_t>() != 1) values = std::move(values) * step;
  if (start.as<int64_t>() != 0) values = std::move(values) + start;
  return finish(values.array(), options);
}

Tensor linspace(double start, double stop, int64_t count, const TensorOptions& options) {
  core::checked_count("linspace", {count});
  const DType dtype = options.dtype.value_or(default_dtype());
  const bool takes_steps = dtype == DType::f32 && count > kRampColumns && std::isfinite(stop - start);
  Array values = takes_steps ? spaced_by_steps(start, stop, count, backend_for(options))
                             : spaced_by_weights(start, stop, count, dtype, backend_for(options));
  if (count > 1) core::fill(values.sliced(0, count - 1, 1), stop);
  return finish(std::move(values), options);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return random_floats("rand", Distribution::uniform, shape, options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return random_floats("randn", Distribution::normal, shape, options);
}

Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options) {
  return randint(0, high, shape, options);
}

Tensor randint(Number low, Number high, const Shape& shape, const TensorOptions& options) {
  core::checked_count("randint", shape);
  const auto first = low.as<int64_t>(), end = high.as<int64_t>();
  if (first >= end) fail("randint: there is no integer from {} up to, but not including, {}", first, end);
  for (const int64_t bound : {first, end - 1}) require_exact("randint", bound, options.dtype.value_or(DType::i64));
  const uint64_t range = static_cast<uint64_t>(end) - static_cast<uint64_t>(first);
  Tensor values(core::random(Distribution::integer, shape, DType::i64, backend_for(options), range));
  if (first != 0) values = std::move(values) + first;
  return finish(values.array(), options);
}

Tensor randperm(int64_t count, const TensorOptions& options) {
  core::checked_count("randperm", {count});
  require_exact("randperm", std::max<int64_t>(count - 1, 0), options.dtype.value_or(DType::i64));
  // Fisher and Yates. It is sequential, so it runs on the host for every device.
  Array order = core::random(Distribution::integer, {count}, DType::i64, core::cpu_backend(), UINT64_MAX);
  const auto shuffle = [](const core::HostCall& call) {
    auto* entries = static_cast<uint64_t*>(call.out);
    for (uint64_t i = 0; i < static_cast<uint64_t>(call.numbers[0]); ++i) {
      const auto place = static_cast<uint64_t>((__uint128_t{entries[i]} * (i + 1)) >> 64);
      entries[i] = entries[place];
      entries[place] = i;
    }
    return backend::Status::ok;
  };
  if (count > 0)
    core::launch(order.backend(), +shuffle, core::HostCall{"randperm", nullptr, order.address(), {}, {count}});
  return finish(std::move(order), options);
}

namespace {

/// It is given the least weight, the largest sum of a row, and the fewest positive weights in a row. Where one is
/// enough, the least sum of a row stands in for that count.
backend::Status check_weights(const core::HostCall& call) {
  const auto* found = static_cast<const double*>(call.in);
  if (!(found[0] >= 0 && std::isfinite(found[1])))
    fail("multinomial: weights must be finite and not negative, and so must their sum");
  const bool replaces = call.numbers[1] != 0;
  if (const int64_t needed = replaces ? 1 : call.numbers[0]; found[2] <= static_cast<double>(needed - 1)) {
    fail("multinomial: drawing {} with{} replacement needs at least {} positive weights in each row", call.numbers[0],
         replaces ? "" : "out", needed);
  }
  return backend::Status::ok;
}

}  // namespace

Tensor multinomial(const Tensor& weights, int64_t count, const MultinomialOptions& options) {
  const NoGrad guard;
  const tape::Unobserved hidden;
  if (weights.ndim() < 1 || weights.ndim() > 2) {
    fail("multinomial: expected a vector or a matrix of weights, got shape {}", weights.shape());
  }
  const Shape shape = weights.shape().with(weights.ndim() - 1, count);
  core::checked_count("multinomial", shape);
  const int64_t classes = weights.size(-1);
  const Tensor w = weights.to(DType::f64), running = w.cumsum(-1);
  const Tensor totals = classes == 0 ? w.sum(-1, true) : running.slice(-1, classes - 1, classes);
  if (totals.numel() > 0) {
    const int64_t needed = options.replacement ? 1 : count;
    const Tensor facts[] = {(classes == 0 ? totals : weights).min(), totals.max(),
                            (needed == 1 ? totals : (w > 0).sum(-1)).min()};
    const Array found({3}, DType::f64, w.array().backend());
    for (int i = 0; i < 3; ++i) core::copy_into(found.sliced(0, i, 1), facts[i].array());
    const Array on_host = core::moved(found, core::cpu_backend());
    core::launch(core::cpu_backend(), check_weights,
                 core::HostCall{"multinomial", on_host.address(), nullptr, {}, {count, options.replacement ? 1 : 0}});
  }
  const TensorOptions result_options{options.dtype, options.device, options.requires_grad};
  // Without replacement, the winners of a race with exponential waiting times.
  if (!options.replacement && count != 1) {
    const Tensor speed = where(w > 0, log(w) - log(-log1p(-rand_like(w))), -HUGE_VAL);
    return finish(speed.topk(count).indices.array(), result_options);
  }
  // Rounding may put a point on the total, which is past the last class.
  const Tensor drawn = minimum(searchsorted(running, rand(shape, like(w, {})) * totals, {.right = true}), classes - 1);
  return finish(drawn.array(), result_options);
}

Tensor zeros_like(const Tensor& model, const TensorOptions& options) {
  return zeros(model.shape(), like(model, options));
}
Tensor ones_like(const Tensor& model, const TensorOptions& options) {
  return ones(model.shape(), like(model, options));
}
Tensor full_like(const Tensor& model, Number value, const TensorOptions& options) {
  return full(model.shape(), value, like(model, options));
}
Tensor rand_like(const Tensor& model, const TensorOptions& options) {
  return rand(model.shape(), like(model, options));
}
Tensor randn_like(const Tensor& model, const TensorOptions& options) {
  return randn(model.shape(), like(model, options));
}
Tensor randint_like(const Tensor& model, int64_t high, const TensorOptions& options) {
  return randint(high, model.shape(), like(model, options));
}

}  // namespace reel
