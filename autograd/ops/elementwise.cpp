#include "elementwise.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "../grad.hpp"
#include "apply.hpp"
#include "creation.hpp"
#include "op.hpp"

namespace reel {

using namespace detail;

namespace {

using tape::apply;

const Tensor& require_boolean(const char* op, const Tensor& x) {
  if (x.dtype() != DType::boolean) core::fail("{}: expected booleans, got {}. Compare it with 0 first.", op, x.dtype());
  return x;
}

bool is_whole(TensorOrNumber x) { return !is_float(x.tensor() ? x.tensor()->dtype() : x.number().kind()); }

/// By squaring, from the exponent's highest bit down.
Tensor integer_power(TensorOrNumber base, const Tensor& exponent, DType dtype) {
  Tensor left = exponent.to(DType::i64), result = ones_like(where(exponent, base, 1)).to(dtype);
  program::forbid_replay("it takes a power of integers");
  if (left.numel() > 0 && left.min().item<int64_t>() < 0)
    core::fail("pow: an integer has no negative power. Convert it to f32.");
  const auto highest = left.numel() > 0 ? left.max().item<uint64_t>() : 0;
  for (auto bit = static_cast<int64_t>(std::bit_floor(highest)); bit > 0; bit /= 2) {
    const Tensor is_set = left >= bit;
    result = square(result) * where(is_set, base, 1).to(dtype);
    left = left - is_set * bit;
  }
  return result;
}

}  // namespace

Tensor operator+(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Add>(a, b); }
Tensor operator-(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Sub>(a, b); }
Tensor operator*(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Mul>(a, b); }
Tensor operator/(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Div>(a, b); }
Tensor operator-(TensorArg x) { return apply<formula::Neg>(x); }

Tensor Tensor::operator+=(TensorOrNumber other) const {
  tape::apply_in_place<formula::Add>("+=", *this, other);
  return *this;
}

Tensor Tensor::operator-=(TensorOrNumber other) const {
  tape::apply_in_place<formula::Sub>("-=", *this, other);
  return *this;
}

Tensor Tensor::operator*=(TensorOrNumber other) const {
  tape::apply_in_place<formula::Mul>("*=", *this, other);
  return *this;
}

Tensor Tensor::operator/=(TensorOrNumber other) const {
  tape::apply_in_place<formula::Div>("/=", *this, other);
  return *this;
}

Tensor operator==(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Equal>(a, b); }
Tensor operator!=(TensorOrNumber a, TensorOrNumber b) { return apply<formula::NotEqual>(a, b); }
Tensor operator<(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Less>(a, b); }
Tensor operator<=(TensorOrNumber a, TensorOrNumber b) { return apply<formula::LessEqual>(a, b); }
Tensor operator>(TensorOrNumber a, TensorOrNumber b) { return b < a; }
Tensor operator>=(TensorOrNumber a, TensorOrNumber b) { return b <= a; }
Tensor isnan(const Tensor& x) { return x != x; }
Tensor isinf(const Tensor& x) { return apply<formula::IsInf>(x); }
Tensor isfinite(const Tensor& x) { return abs(Tensor(x.array())) < HUGE_VAL; }

Tensor operator&(const Tensor& a, const Tensor& b) { return minimum(require_boolean("&", a), require_boolean("&", b)); }
Tensor operator|(const Tensor& a, const Tensor& b) { return maximum(require_boolean("|", a), require_boolean("|", b)); }
Tensor operator~(const Tensor& x) { return require_boolean("~", x) == false; }

Tensor abs(TensorArg x) { return apply<formula::Abs>(x); }
Tensor square(TensorArg x) { return apply<formula::Square>(x); }
Tensor floor(TensorArg x) { return is_float(x->dtype()) ? apply<formula::Floor>(x) : x->clone(); }
Tensor exp(TensorArg x) { return apply<formula::Exp>(x); }
Tensor expm1(TensorArg x) { return apply<formula::Expm1>(x); }
Tensor log(TensorArg x) { return apply<formula::Log>(x); }
Tensor log1p(TensorArg x) { return apply<formula::Log1p>(x); }
Tensor sqrt(TensorArg x) { return apply<formula::Sqrt>(x); }
Tensor rsqrt(TensorArg x) { return apply<formula::Rsqrt>(x); }
Tensor sin(TensorArg x) { return apply<formula::Sin>(x); }
Tensor cos(TensorArg x) { return apply<formula::Cos>(x); }
Tensor tanh(TensorArg x) { return apply<formula::Tanh>(x); }
Tensor erf(TensorArg x) { return apply<formula::Erf>(x); }
Tensor erfc(TensorArg x) { return apply<formula::Erfc>(x); }

Tensor log2(TensorArg x) { return apply<formula::Log2>(x); }
Tensor log10(TensorArg x) { return apply<formula::Log10>(x); }
Tensor lgamma(TensorArg x) { return apply<formula::Lgamma>(x); }
Tensor tan(TensorArg x) { return apply<formula::Tan>(x); }
Tensor asin(TensorArg x) { return apply<formula::Asin>(x); }
Tensor acos(TensorArg x) { return apply<formula::Acos>(x); }
Tensor atan(TensorArg x) { return apply<formula::Atan>(x); }
Tensor sinh(TensorArg x) { return apply<formula::Sinh>(x); }
Tensor cosh(TensorArg x) { return apply<formula::Cosh>(x); }
Tensor sign(TensorArg x) { return apply<formula::Sign>(x); }
Tensor ceil(TensorArg x) { return is_float(x->dtype()) ? apply<formula::Ceil>(x) : x->clone(); }
Tensor round(TensorArg x) { return is_float(x->dtype()) ? apply<formula::Round>(x) : x->clone(); }
Tensor atan2(TensorOrNumber y, TensorOrNumber x) { return apply<formula::Atan2>(y, x); }
Tensor logaddexp(TensorOrNumber a, TensorOrNumber b) { return apply<formula::LogAddExp>(a, b); }
Tensor lerp(TensorOrNumber a, TensorOrNumber b, TensorOrNumber weight) { return apply<formula::Lerp>(a, b, weight); }
Tensor operator%(TensorOrNumber a, TensorOrNumber b) { return remainder(a, b); }

Tensor remainder(TensorOrNumber a, TensorOrNumber b) {
  constexpr const char* kByZero = "remainder: an integer cannot be divided by 0";
  if (is_whole(a) && is_whole(b) && b.tensor()) core::require(b.tensor()->all().array(), kByZero);
  if (is_whole(a) && is_whole(b) && !b.tensor() && !b.number().as<bool>()) throw Error(kByZero);
  return apply<formula::Remainder>(a, b);
}

Tensor nan_to_num(TensorArg x, const NanToNumOptions& options) {
  if (!is_float(x->dtype())) return x->clone();
  const double largest =
      backend::with_float(x->dtype(), []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
  return apply<formula::NanToNum>(x, options.nan, options.posinf.value_or(largest), options.neginf.value_or(-largest));
}

Tensor pow(TensorOrNumber base, TensorOrNumber exponent) {
  if (is_whole(base) && is_whole(exponent)) {
    if (base.tensor()) base = *base.tensor();  // It is read several times, so it must not donate its buffer.
    if (const Tensor* powers = exponent.tensor()) return integer_power(base, *powers, (base * *powers).dtype());
    if (const Tensor* x = base.tensor(); x && exponent.number().as<int64_t>() >= 0) {
      return integer_power(base, full({}, exponent.number(), {.device = x->device()}), x->dtype());
    }
  } else if (base.tensor() && !is_whole(base) && !exponent.tensor()) {
    // The common powers cost a tenth of the general one.
    const Tensor& x = *base.tensor();
    const auto power = exponent.number().as<double>();
    if (power == 1) return x.clone();
    if (power == 2) return square(x);
    if (power == 3) return apply<formula::Cube>(x);
    if (power == 0.5) return sqrt(x);
    if (power == -0.5) return rsqrt(x);
    if (power == -1) return 1 / x;
    if (power == -2) return square(1 / x);
  }
  return apply<formula::Pow>(base, exponent);
}

Tensor maximum(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Maximum>(a, b); }
Tensor minimum(TensorOrNumber a, TensorOrNumber b) { return apply<formula::Minimum>(a, b); }
Tensor clamp(TensorArg x, TensorOrNumber low, TensorOrNumber high) { return apply<formula::Clamp>(x, low, high); }

Tensor clamp(TensorArg x, const ClampOptions& bounds) {
  if (!bounds.min && !bounds.max) core::fail("clamp: give min, max or both");
  if (bounds.min && bounds.max) return clamp(x, *bounds.min, *bounds.max);
  const core::Number bound = bounds.min ? *bounds.min : *bounds.max;
  if (std::isnan(bound.as<double>())) return clamp(x, bound, bound);
  return bounds.min ? where(*x <= *bounds.min, *bounds.min, x) : where(*x >= *bounds.max, *bounds.max, x);
}

Tensor where(const Tensor& condition, TensorOrNumber a, TensorOrNumber b) {
  return apply<formula::Where>(condition.to(DType::boolean), a, b);
}

Tensor masked_fill(TensorArg x, const Tensor& condition, core::Number value) {
  if (!core::broadcasts_to(condition.shape(), x->shape())) {
    core::fail("masked_fill: a condition of shape {} does not broadcast to shape {}", condition.shape(), x->shape());
  }
  value.require_fit("masked_fill", x->dtype());
  return backend::with_type(x->dtype(), [&]<class T>(T) { return where(condition, value.as<T>(), x); });
}

Tensor scaled(Tensor factor, Tensor value) { return apply<formula::Scale>(std::move(factor), std::move(value)); }
Tensor divided(Tensor numerator, Tensor divisor) {
  return apply<formula::Quotient>(std::move(numerator), std::move(divisor));
}
Tensor absorbing_product(Tensor a, Tensor b) { return apply<formula::AbsorbingProduct>(std::move(a), std::move(b)); }

bool allclose(const Tensor& a, TensorOrNumber b, const AllcloseOptions& options) {
  const NoGrad guard;
  const tape::Unobserved hidden;
  const Tensor x = a.to(DType::f64);
  const Tensor y = b.tensor() ? b.tensor()->to(DType::f64) : full({}, b.number(), {DType::f64, a.device()});
  tape::require_one_device("allclose", {&x, &y});
  core::broadcast("allclose", x.shape(), y.shape());
  Tensor close = (x == y) | (isfinite(y) & (abs(x - y) <= options.atol + options.rtol * abs(y)));
  if (options.equal_nan) close = close | (isnan(x) & isnan(y));
  return close.all().item<bool>();
}

bool allclose(const Tensor& a, TensorOrNumber b, double rtol, double atol) {
  return allclose(a, b, {.rtol = rtol, .atol = atol});
}

}  // namespace reel
