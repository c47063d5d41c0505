// The parts around a training loop. LibTorch has no counterpart for most, so only reel is timed.

#include <filesystem>
#include <memory>

#include "side_reel.hpp"

namespace bench {
namespace {

using namespace reel;

/// A 784-512-512-10 perceptron and its Adam state: 8 MB.
struct Trained {
  nn::Sequential net{nn::Linear(784, 512), nn::Tanh(), nn::Linear(512, 512), nn::Tanh(), nn::Linear(512, 10)};
  optim::Adam optimizer{net.parameters()};
  std::string path = std::filesystem::temp_directory_path() / "reel-benchmark.safetensors";

  Trained() { save_checkpoint(path, net, optimizer); }
  Trained(const Trained&) = delete;
  Trained& operator=(const Trained&) = delete;
  ~Trained() {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }
};

bool add_tool(const std::string& name, const std::function<std::function<void()>()>& prepare) {
  return add("tool/" + name, 0, [=] {
    return [run = prepare()](bool /*check*/) {
      run();
      return 0.0;
    };
  });
}

const bool added_tools[] = {
    add_tool("load_mnist-digits", [] { return [] { data::load_mnist("examples/data/digits"); }; }),
    add_tool("changing-shapes",
             [] {
               return [] {
                 const Tensor x = ones({1 + randint(2'000'000, {}).item<int64_t>()}, {.requires_grad = true});
                 (x * x).sum().backward();
               };
             }),
    add_tool("batches-60000x784",
             [] {
               return [all = data::Dataset{rand({60000, 784}), randint(10, {60000})}] {
                 for (const auto [x, y] : data::batches(all, {.size = 64, .shuffle = true})) x.numel();
               };
             }),
    add_tool(
        "save_checkpoint-8MB",
        [] { return [run = std::make_shared<Trained>()] { save_checkpoint(run->path, run->net, run->optimizer); }; }),
    add_tool(
        "load_checkpoint-8MB",
        [] { return [run = std::make_shared<Trained>()] { load_checkpoint(run->path, run->net, run->optimizer); }; }),
    add_tool("gradcheck-670k-parameters",
             [] {
               return [run = std::make_shared<Trained>(), x = randn({4, 784})] {
                 if (!gradcheck(run->net, {x})) throw Error("gradcheck did not pass");
               };
             }),
};

}  // namespace
}  // namespace bench
