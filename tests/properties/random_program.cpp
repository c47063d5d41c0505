#include "random_program.hpp"

namespace test {
namespace {

/// `x` and `y` are tensors of the pool, and `axis` is one of x's. The result joins the pool.
using Action = Tensor (*)(Tensor& x, const Tensor& y, int64_t axis);
#define ACTION(expression) \
  [](Tensor& x, [[maybe_unused]] const Tensor& y, [[maybe_unused]] int64_t axis) -> Tensor { return expression; }

Tensor ends(const Tensor& x) { return tensor({-1, 0, -1}).to(x.device()); }

// Each keeps values near 1, so that rounding errors stay small through a whole program.
constexpr Action kWrites[] = {
    ACTION(x += y),
    ACTION(x -= 0.5),
    ACTION(x *= y),
    ACTION(x /= 2 + square(y)),
    ACTION(nn::sigmoid_(x)),
    ACTION(nn::relu_(x)),
    ACTION(x.copy_(y)),
    ACTION(x[0].fill_(0.3)),
    ACTION(x[-1] = y),
    ACTION(x(ellipsis(), range({}, {}, 2)) *= tanh(y)),
    ACTION(x(x < -0.321) = 0.25),
    ACTION(x(ends(x)) = sin(y)),
    ACTION(x(range({}, {}, -1), ellipsis()) += y / 2),
};
constexpr Action kOps[] = {
    ACTION(x + y),
    ACTION(x - 0.5 * y),
    ACTION(x* y),
    ACTION(x / (1 + exp(-abs(y)))),
    ACTION(tanh(x* y + x)),
    ACTION(sin(std::exchange(x, x + 0.25)) + 1),  // A temporary that others may still share.
    ACTION(nn::gelu(x)),
    ACTION(where(y > 0.123, x, y)),
    ACTION(mean(x, axis, axis % 2 == 0)),
    ACTION(logsumexp(x, axis) / 2),
    ACTION(softmax(x, axis)),
    ACTION(cumsum(x, axis) / x.size(axis)),
    ACTION(matmul(x, y) / x.size(-1)),
    ACTION(nn::linear(x, y) / x.size(-1)),
    ACTION(nn::cross_entropy(x, softmax(y, axis), {.axis = axis, .reduction = Reduction::none}) / 3),
    ACTION(cat({x, y}, axis).slice(axis, 1, 1 + x.size(axis))),
    ACTION(index_select(x, axis, arange(x.size(axis) - 1, -1, -1, {.device = x.device()}))),
    ACTION(x.clone()),
    ACTION(x.transpose(axis, -1)),
    ACTION(x[-1]),
    ACTION(x(ellipsis(), ends(x))),
    ACTION(x.slice(axis, 0, 1)),
    ACTION(x.slice(axis, 0, x.size(axis), 2)),
    ACTION(x.flatten(axis)),
    ACTION(x.expand(y.shape())),
};

}  // namespace

RandomProgram::RandomProgram(uint64_t seed, int64_t size) {
  manual_seed(seed);
  for (const Shape& shape : {Shape{size, size, size}, Shape{size, size}, Shape{size, 1}})
    values_.push_back(2 * rand(shape) - 1);
  std::mt19937_64 random(seed);
  const Tensors leaves = inputs(DType::f64, Device::cpu());
  Tensors pool = leaves;
  while (steps_.size() < 12) {
    const bool writes = random() % 5 == 0;
    const uint64_t action = writes ? random() % std::size(kWrites) : std::size(kWrites) + random() % std::size(kOps);
    const Step step{action, random() % pool.size(), random() % pool.size(), random()};
    try {
      run(step, pool);
    } catch (const Error&) {
      // A refused step may have replaced its operand already, so start again without it.
      pool = inputs(DType::f64, Device::cpu());
      for (const Step& earlier : steps_) run(earlier, pool);
      continue;
    }
    steps_.push_back(step);
    writes_ += writes ? 1 : 0;
  }
  for (std::size_t i = 0; i < pool.size(); ++i) {
    if (pool[i].requires_grad()) usable_.push_back(i);
  }
}

void RandomProgram::run(const Step& step, Tensors& pool) {
  const Tensor y = pool[step.second];
  Tensor& x = pool[step.first];
  const auto axis = static_cast<int64_t>(step.axis % std::max(x.ndim(), 1));
  if (step.action < std::size(kWrites)) {
    kWrites[step.action](x, y, axis);
  } else {
    pool.push_back(kOps[step.action - std::size(kWrites)](x, y, axis));
  }
}

Tensors RandomProgram::inputs(DType dtype, Device device) const {
  Tensors leaves;
  for (const Tensor& value : values_) leaves.push_back(value.to(device).to(dtype).clone().set_requires_grad(true));
  return leaves;
}

Tensor RandomProgram::operator()(const Tensors& inputs) const {
  Tensors pool = inputs;
  for (const Step& step : steps_) run(step, pool);
  Tensor total = inputs[0].mean() + inputs[1].mean() + inputs[2].mean();
  for (const std::size_t i : usable_) {
    const Tensor& x = pool[i];
    total = total + mean(x * cos(arange(x.numel(), {x.dtype(), x.device()}) + i).reshape(x.shape()));
  }
  return total;
}

Tensor RandomProgram::outcome(DType dtype, Device device) const {
  const Tensors leaves = inputs(dtype, device);
  const Tensor result = (*this)(leaves);
  try {
    result.backward();
  } catch (const Error& error) {
    if (std::string(error.what()).find("changed in place") == std::string::npos) throw;
    return {};
  }
  Tensors parts{result.detach().flatten()};
  for (const Tensor& leaf : leaves) parts.push_back(leaf.grad().flatten());
  return cat(parts).to(Device::cpu());
}

}  // namespace test
