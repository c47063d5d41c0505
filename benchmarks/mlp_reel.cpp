#include <memory>

#include "mlp.hpp"
#include "side_reel.hpp"

namespace bench {
namespace {

using namespace reel;

Step scalar_chain(int length) {
  const Tensor a = tensor(0.9, {.requires_grad = true}), b = tensor(0.1, {.requires_grad = true}), start = tensor(0.5);
  return [=](bool check) {
    a.zero_grad();
    b.zero_grad();
    Tensor h = start;
    for (int i = 0; i < length; ++i) h = tanh(h * a + b);
    h.backward();
    return check ? a.grad().item() : 0;
  };
}

Step train_mlp(const Mlp& mlp) {
  const auto net = std::make_shared<nn::Sequential>();
  for (std::size_t i = 1; i < mlp.widths.size(); ++i) {
    if (i > 1) net->push_back(nn::ReLU());
    net->push_back(nn::Linear(mlp.widths[i - 1], mlp.widths[i]));
  }
  initialise(net->parameters());
  std::shared_ptr<optim::Optimizer> optimizer;
  if (mlp.adam) {
    optimizer = std::make_shared<optim::Adam>(net->parameters());
  } else {
    optimizer = std::make_shared<optim::SGD>(net->parameters(), optim::SGDOptions{.lr = 0.01});
  }
  return training_step(net, optimizer, {mlp.batch, mlp.widths.front()}, mlp.widths.back());
}

const bool added_mlps = add("scalar-chain", 30, [] { return scalar_chain(100); }) &&
                        add("tenfold/scalar-chain", 1, [] { return scalar_chain(1000); }) && add_mlps(train_mlp);

}  // namespace

void use_threads(int count) {
  if (count > 0) set_num_threads(count);
}

}  // namespace bench
