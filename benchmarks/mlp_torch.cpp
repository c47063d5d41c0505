#include <ATen/Parallel.h>

#include "mlp.hpp"
#include "side_torch.hpp"

namespace bench {
namespace {

Step scalar_chain() {
  const Tensor a = at::full({}, 0.9).requires_grad_(), b = at::full({}, 0.1).requires_grad_(),
               start = at::full({}, 0.5);
  return [=](bool check) {
    a.mutable_grad().reset();
    b.mutable_grad().reset();
    Tensor h = start;
    for (int i = 0; i < 100; ++i) h = at::tanh(h * a + b);
    h.backward();
    return check ? a.grad().item<double>() : 0;
  };
}

Step train_mlp(const Mlp& mlp) {
  Parameters parameters;
  std::vector<Tensor> weights, biases, x, y;
  for (std::size_t i = 1; i < mlp.widths.size(); ++i) {
    weights.push_back(parameters.make({mlp.widths[i], mlp.widths[i - 1]}));
    biases.push_back(parameters.make({mlp.widths[i]}));
  }
  for (int i = 0; i < kBatches; ++i) {
    x.push_back(floats({mlp.batch, mlp.widths.front()}, i));
    y.push_back(labels({mlp.batch}, i + kBatches, mlp.widths.back()));
  }
  return [=, turn = 0](bool check) mutable {
    turn = (turn + 1) % kBatches;
    parameters.zero_grad();
    Tensor h = at::linear(x[turn], weights[0], biases[0]);
    for (std::size_t i = 1; i < weights.size(); ++i) h = at::linear(h.relu_(), weights[i], biases[i]);
    const Tensor loss = at::cross_entropy_loss(h, y[turn]);
    loss.backward();
    mlp.adam ? parameters.adam_step(1e-3) : parameters.sgd_step(0.01);
    return check ? loss.item<double>() : 0;
  };
}

const bool added_mlps = add("scalar-chain", 30, scalar_chain) && add_mlps(train_mlp);

}  // namespace

void use_threads(int count) {
  at::globalContext().setFlushDenormal(true);
  if (count > 0) at::set_num_threads(count);
}

}  // namespace bench
