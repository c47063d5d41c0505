// After a warm-up, inference takes no memory from the system. A program of its own, since it replaces operator new.

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <reel/reel.hpp>

namespace {

long allocations = 0;

}  // namespace

// The pool takes its blocks from aligned_alloc, and the standard containers theirs from operator new.
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  ++allocations;
  void* block = nullptr;
  return posix_memalign(&block, alignment, bytes) == 0 ? block : nullptr;
}
void* operator new(std::size_t bytes) { return aligned_alloc(alignof(std::max_align_t), bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

int main() {
  using namespace reel;
  const Threads one(1);
  nn::Sequential images{nn::Conv2d(3, 4, 3, {.padding = 1}),
                        nn::BatchNorm2d(4),
                        nn::ReLU(),
                        nn::MaxPool2d(2),
                        nn::Upsample({.scale_factor = 2, .mode = nn::Interpolation::bilinear}),
                        nn::GroupNorm(2, 4),
                        nn::ConvTranspose2d(4, 4, 2),
                        nn::Dropout2d(),
                        nn::AvgPool2d(2),
                        nn::AdaptiveAvgPool2d(2),
                        nn::Flatten(),
                        nn::Linear(16, 8),
                        nn::Unflatten(1, {2, 4}),
                        nn::Conv1d(2, 2, 1)};
  nn::Sequential tokens{nn::Embedding(5, 8), nn::LayerNorm(8), nn::GELU(), nn::RMSNorm(8), nn::Dropout()};
  nn::MultiheadAttention attention(8, 2, nn::Layout::batch_first);
  const nn::GRU gru(8, 8, nn::Layout::batch_first, {.num_layers = 2, .bidirectional = true});
  const nn::LSTM lstm(8, 8, nn::Layout::batch_first);
  const nn::LSTMCell cell(8, 8);
  images.eval();
  tokens.eval();
  attention.eval();
  const Tensor picture = randn({1, 3, 8, 8}), x = randn({2, 4, 8}), words = randint(5, {2, 4}),
               lengths = tensor({4, 2});
  nn::Sequential net{nn::Linear(8, 40), nn::Tanh(), nn::Dropout(), nn::Linear(40, 8)};
  optim::Adam optimizer(net.parameters());
  const Tensor rows = randn({200, 8});
  const auto step = compile([](nn::Sequential& model, optim::Adam& adam, const Tensor& batch) {
    const GradMode mode(true);
    adam.zero_grad();
    Tensor loss = nn::mse_loss(model(batch), batch);
    loss.backward();
    adam.step();
    return loss;
  });
  const std::pair<const char*, std::function<void()>> cases[] = {
      {"compiled steps, with the recordings that check them",
       [&] {
         for (int i = 0; i < 100; ++i) step(net, optimizer, rows);
       }},
      {"image layers", [&] { images(picture); }},
      {"token layers", [&] { softmax(tokens(words)); }},
      {"attention", [&] { attention(x, x, x, {.causal = true, .key_mask = words > 0}); }},
      {"GRU", [&] { gru(x); }},
      {"LSTM with lengths", [&] { lstm(x, {.lengths = lengths}); }},
      {"LSTMCell", [&] { cell(x[0]); }},
      {"cat and split", [&] { (void)stack(split(cat({x, x}), 2)); }},
      {"subscripts", [&] { x(0, range(1, 3)) = x(1, range(0, 2)); }},
  };
  const NoGrad guard;
  int failures = 0;
  for (const auto& [name, run] : cases) {
    for (int i = 0; i < 3; ++i) run();
    allocations = 0;
    run();
    if (allocations > 0) std::printf("%s: %ld allocations\n", name, allocations), ++failures;
  }
  return failures;
}
