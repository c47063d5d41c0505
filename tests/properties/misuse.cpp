// Whatever a function is given, it returns a result or throws a reel::Error.

#include "../support/op_table.hpp"

namespace test {
namespace {

/// Whether the call was refused. A result is read and differentiated, so that a malformed one shows.
bool is_refused(const std::function<Tensor()>& call) {
  try {
    const Tensor result = call();
    if (result.numel() > 1'000'000) return false;
    result.to_vector<double>();
    if (result.requires_grad()) result.backward(ones_like(result));
    synchronize();
    return false;
  } catch (const Error& error) {
    CHECK(std::string(error.what()).size() > 15);
    return true;
  }
}

using Spoil = Tensor (*)(const Tensor&);
constexpr Spoil kSpoilers[] = {
    [](const Tensor&) { return Tensor(); },
    [](const Tensor& x) { return ones({}, {x.dtype(), x.device()}); },
    [](const Tensor& x) { return x.flatten(); },
    [](const Tensor& x) { return x.unsqueeze(0); },
    [](const Tensor& x) { return x.reshape(x.shape().inserting(x.ndim(), 1)); },
    [](const Tensor& x) { return cat({x, x}, 0); },
    [](const Tensor& x) { return cat({x, x}, -1); },
    [](const Tensor& x) { return x.slice(0, 0, 0); },
    [](const Tensor& x) { return x.slice(-1, 0, 0); },
    [](const Tensor& x) { return x.slice(-1, 0, 1).expand(x.shape()); },
    [](const Tensor& x) { return x.to(DType::f64); },
    [](const Tensor& x) { return x.to(DType::i32); },
    [](const Tensor& x) { return x.to(DType::u8); },
    [](const Tensor& x) { return x.to(DType::boolean); },
    [](const Tensor& x) { return x.to(Device::cpu()); },
    [](const Tensor& x) { return x * kNan; },
    [](const Tensor& x) { return x * kInf; },
    [](const Tensor& x) { return x * 0 + INT64_MAX; },
    [](const Tensor& x) { return x * 0 - 3; },
};

TEST_CASE("every op survives spoiled tensors") {
  int refused = 0, accepted = 0, turn = 0;
  for (const auto& [name, row] : op_table()) {
    INFO(name);
    Tensors good;
    for (const Input& input : row.inputs(typical_size(row))) {
      const Tensor value = draw(input).to(device());
      good.push_back(is_float(value.dtype()) ? value.to(DType::f32).set_requires_grad(input.kind == Input::variable)
                                             : value);
    }
    for (std::size_t i = 0; i < good.size(); ++i) {
      for (const Spoil spoil : kSpoilers) {
        if (emulated() && ++turn % 4 != 0) continue;
        ++(is_refused([&, &row = row] {
          Tensors inputs = good;
          inputs[i] = spoil(good[i]);
          return row.call(inputs);
        })
               ? refused
               : accepted);
      }
    }
  }
  CHECK(refused > 100);
  CHECK(accepted > 100);
}

TEST_CASE("sizes, axes and counts survive extreme values" * doctest::skip(emulated())) {
  using Call = Tensor (*)(const Tensor& x, int64_t n);
#define CALL(expression) []([[maybe_unused]] const Tensor& x, int64_t n) -> Tensor { return expression; }
  constexpr Call kCalls[] = {
      CALL(zeros({n, n}, here())),
      CALL(eye(n)),
      CALL(eye(0, n)),
      CALL(arange(n)),
      CALL(arange(-1, n, n)),
      CALL(arange(n, 0.5, 1e18)),
      CALL(linspace(0, 1, n, here())),
      CALL(randn({n}, here())),
      CALL(randint(n, {2}, here())),
      CALL(randint(n, 5, {2})),
      CALL(randperm(n, here())),
      CALL(multinomial(x, n)),
      CALL(multinomial(x, n, true)),
      CALL(full({1}, n, {DType::i32})),
      CALL(x[n]),
      CALL(x.sum(n)),
      CALL(x.argmax({0, n})),
      CALL(x.var({}, false, {n})),
      CALL(x.logsumexp(n)),
      CALL(x.cumsum(n)),
      CALL(softmax(x, n)),
      CALL(x.topk(n).values),
      CALL(x.reshape({n, -1})),
      CALL(x.reshape({n, n, 0})),
      CALL(x.flatten(n)),
      CALL(x.squeeze(n)),
      CALL(x.unsqueeze(n)),
      CALL(x.transpose(0, n)),
      CALL(x.permute({n, 0})),
      CALL(x.expand({n, -1, -1})),
      CALL(x.slice(0, n, n, n)),
      CALL(x.slice(0, 0, n, n)),
      CALL(x.split(n).back()),
      CALL(x.split({n, n}).back()),
      CALL(x.pad({n, n})),
      CALL(x.pad({n, 0, 0, n})),
      CALL(x.tril(n)),
      CALL(cat({x, x}, n)),
      CALL(stack({x, x}, n)),
      CALL(pow(x.to(DType::i64), n)),
      CALL(one_hot(x.to(DType::i64), n)),
      CALL(index_select(x, 0, full({1}, n, here()))),
      CALL(nn::Linear(n, 3)(x)),
      CALL(nn::Linear(3, n)(x)),
      CALL(nn::cross_entropy(x, x, {.axis = n})),
      CALL(metrics::confusion_matrix(x, x, {n})),
      CALL(metrics::confusion_matrix(full({1}, n, here()), full({1}, n, here()))),
      CALL(tensor(data::batches({x, x}, {.size = n}).size())),
      CALL(nn::Embedding(n, 2).weight),
      CALL(nn::LayerNorm(n)(x)),
      CALL(nn::Conv2d(1, 1, n).weight),
      CALL(nn::BatchNorm1d(n)(x)),
      CALL(nn::conv2d(ones({1, 1, 3, 3}, here()), ones({1, 1, 2, 2}, here()), {}, {.stride = n})),
      CALL(nn::conv2d(ones({1, 1, 3, 3}, here()), ones({1, 1, 2, 2}, here()), {}, {.padding = n})),
      CALL(nn::conv2d(ones({1, 1, 3, 3}, here()), ones({1, 1, 2, 2}, here()), {}, {.dilation = n})),
      CALL(nn::conv2d(ones({1, 1, 3, 3}, here()), ones({1, 1, 2, 2}, here()), {}, {.groups = n})),
      CALL(nn::max_pool2d(ones({1, 1, 3, 3}, here()), n)),
  };
  int refused = 0;
  for (const Shape& shape : {Shape{2, 3}, Shape{0, 3}, Shape{2, 0}, Shape{}, Shape{1, 1, 1, 1, 1, 1, 1, 2}}) {
    for (const int64_t n : {INT64_MIN, -(int64_t{1} << 60), int64_t{-9}, int64_t{-1}, int64_t{0}, int64_t{1},
                            int64_t{9}, int64_t{1} << 60, INT64_MAX}) {
      for (const Call& call : kCalls) {
        INFO("call ", &call - kCalls, " with ", n, " on ", shape);
        refused += is_refused([&] { return call(ones(shape, here({}, true)), n); }) ? 1 : 0;
      }
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("a backward pass that throws leaves everything usable") {
  const Tensor x = leaf({1., 2.}), y = x * 3;
  const HookHandle hook = y.register_hook([](const Tensor&) { throw Error("the hook has failed"); });
  CHECK_ERROR((y + x).sum().backward(), "the hook has failed");
  CHECK(is_grad_enabled());
  CHECK_FALSE(x.grad().defined());
  hook.remove();
  (y + x).sum().backward();
  CHECK(equal(x.grad(), {4, 4}));
}

}  // namespace
}  // namespace test
