#include "init.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "../autograd/grad.hpp"
#include "../autograd/ops/creation.hpp"
#include "../autograd/ops/elementwise.hpp"
#include "../autograd/ops/linalg.hpp"
#include "../autograd/ops/shape.hpp"
#include "../tensor/fail.hpp"

namespace reel::nn::init {

using namespace detail;

namespace {

using core::fail;

/// Overwrites `x` with shift + scale * draw().
Tensor draw_into(const char* op, const Tensor& x, decltype(rand_like)& draw, double scale, double shift) {
  if (!is_float(x.dtype())) fail("{}: expected f32 or f64, got {}", op, x.dtype());
  if (!(scale >= 0 && std::isfinite(scale) && std::isfinite(shift))) {
    fail("{}: the distribution must be finite, with a spread of at least 0, got a spread of {} at {}", op, scale,
         shift);
  }
  const NoGrad guard;
  return x.copy_(draw(x, {}) * scale + shift);
}

double fan(const char* op, const Tensor& x, FanMode mode) {
  if (x.ndim() < 2) fail("{}: a weight needs at least 2 axes, got shape {}. For a bias, use zeros_.", op, x.shape());
  const int64_t count = x.size(mode == FanMode::fan_in ? 1 : 0) * x.shape().product(2, x.ndim());
  return static_cast<double>(std::max<int64_t>(count, 1));
}

double xavier_stddev(const char* op, const Tensor& x, double gain) {
  return gain * std::sqrt(2 / (fan(op, x, FanMode::fan_in) + fan(op, x, FanMode::fan_out)));
}

double kaiming_stddev(const char* op, const Tensor& x, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(op, x, options.mode));
}

Tensor uniform_with_stddev(const char* op, const Tensor& x, double stddev) {
  const double bound = std::numbers::sqrt3 * stddev;
  return draw_into(op, x, rand_like, 2 * bound, -bound);
}

}  // namespace

Tensor constant_(const Tensor& x, double value) {
  const NoGrad guard;
  return x.fill_(value);
}

Tensor uniform_(const Tensor& x, double low, double high) {
  return draw_into("uniform_", x, rand_like, high - low, low);
}

Tensor normal_(const Tensor& x, double mean, double stddev) {
  return draw_into("normal_", x, randn_like, stddev, mean);
}

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::tanh: return 5.0 / 3;
    case Nonlinearity::relu: return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + negative_slope * negative_slope));
    default: return 1;
  }
}

Tensor xavier_uniform_(const Tensor& x, double gain) {
  return uniform_with_stddev("xavier_uniform_", x, xavier_stddev("xavier_uniform_", x, gain));
}

Tensor xavier_normal_(const Tensor& x, double gain) {
  return draw_into("xavier_normal_", x, randn_like, xavier_stddev("xavier_normal_", x, gain), 0);
}

Tensor orthogonal_(const Tensor& x, double gain) {
  if (!is_float(x.dtype()) || x.ndim() < 2)
    fail("orthogonal_: expected floats with at least 2 axes, got {} {}", x.dtype(), x.shape());
  const NoGrad guard;
  const int64_t rows = x.size(0), columns = x.shape().product(1, x.ndim());
  const auto [q, r] = linalg::qr(randn({std::max(rows, columns), std::min(rows, columns)}, {DType::f64}));
  // Without these signs, q would not be uniformly distributed.
  const Tensor tall = q * sign(diagonal(r)) * gain;
  return x.copy_(reshape(rows < columns ? tall.T() : tall, x.shape()));
}

Tensor kaiming_uniform_(const Tensor& x, const KaimingOptions& options) {
  return uniform_with_stddev("kaiming_uniform_", x, kaiming_stddev("kaiming_uniform_", x, options));
}

Tensor kaiming_normal_(const Tensor& x, const KaimingOptions& options) {
  return draw_into("kaiming_normal_", x, randn_like, kaiming_stddev("kaiming_normal_", x, options), 0);
}

}  // namespace reel::nn::init
