// Trains a GPT on the characters of a text, and then writes more of it. docs/examples.md is the manual.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "../progress.hpp"
#include "model.hpp"
#include "options.hpp"
#include "text.hpp"

namespace gpt {
namespace {

using namespace reel;

/// The mean loss on the passages of `context` tokens that begin at `starts`.
Tensor loss_at(const Model& model, const Tensor& tokens, const Tensor& starts, int64_t context) {
  const Tensor places = starts.unsqueeze(1) + arange(context + 1, {.device = tokens.device()});
  const Tensor passages = index_select(tokens, 0, places.flatten()).reshape(places.shape());
  return model.loss(passages.slice(1, 0, context), passages.slice(1, 1, context + 1));
}

/// The loss on evenly spaced passages, which are the same at each call.
double held_out_loss(Model& model, const Tensor& tokens, const Options& options) {
  constexpr int64_t kBatches = 8;
  const NoGrad guard;
  const int64_t context = std::min(options.context, tokens.numel() - 1), count = kBatches * options.batch_size;
  const Tensor starts = linspace(0, static_cast<double>(tokens.numel() - context - 1), count, {DType::f64});
  model.eval();
  double total = 0;
  for (const Tensor& batch : starts.to(DType::i64).to(tokens.device()).split(options.batch_size)) {
    total += loss_at(model, tokens, batch, context).item();
  }
  model.train();
  return total / kBatches;
}

void train(Model& model, const Tensor& tokens, const Tensor& held_out, const Options& options) {
  const auto train_step =
      compile([](Model& net, optim::AdamW& adam, const Tensor& text, int64_t batch, int64_t context) {
        const Tensor starts = randint(text.numel() - context, {batch}, {.device = text.device()});
        Tensor loss = loss_at(net, text, starts, context);
        adam.zero_grad();
        loss.backward();
        nn::clip_grad_norm_(net.parameters(), 1);
        adam.step();
        return loss;
      });
  optim::AdamW optimizer(model.parameters(), {.lr = options.lr, .beta2 = 0.99});
  optim::CosineAnnealingLR schedule(optimizer, options.steps,
                                    {.eta_min = options.lr / 10, .warmup = options.steps / 20});
  examples::ProgressBar bar("training", options.steps);
  const auto start = std::chrono::steady_clock::now();
  const int64_t report_every = (options.steps + 9) / 10;
  Tensor total = zeros({}, {DType::f64, tokens.device()});  // It stays on the device, so no step waits for a GPU.
  for (int64_t step = 1, reported = 0; step <= options.steps; ++step) {
    total += train_step(model, optimizer, tokens, options.batch_size, options.context).detach();
    schedule.step();
    bar.update(step);
    if (step % report_every != 0 && step < options.steps) continue;

    const double mean = total.item() / static_cast<double>(step - std::exchange(reported, step));
    const double unseen = held_out_loss(model, held_out, options);
    if (!std::isfinite(mean + unseen)) throw Error("the loss is no longer finite. Try a smaller --lr.");
    total.fill_(0);
    bar.clear();
    std::cout << "step " << step << '/' << options.steps << std::fixed << std::setprecision(3) << "  loss " << mean
              << "  held-out loss " << unseen << std::setprecision(1) << "  "
              << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << " s\n"
              << std::flush;
  }
}

/// Continues each row of `text`, one token at a time.
Tensor continued(Model& model, Tensor text, const Options& options) {
  const NoGrad guard;
  model.eval();
  examples::ProgressBar bar("writing", options.length);
  for (int64_t written = 1; written <= options.length; ++written) {
    const Tensor logits = select_index(model(text.slice(1, -options.context, text.size(1))), 1, -1);
    text = cat({text, multinomial(softmax(logits.to(DType::f64) / options.temperature), 1)}, 1);
    bar.update(written);
  }
  return text;
}

void run(Options options) {
  constexpr int64_t kFewestCharacters = 20;
  if (options.threads > 0) set_num_threads(static_cast<int>(options.threads));
  manual_seed(options.seed);
  const Device device = options.device == "cuda" ? Device::cuda() : Device::cpu();
  const std::u32string text = read_text(options.files);
  const int64_t size = std::ssize(text), seen = size - size / 10;
  if (size < kFewestCharacters) {
    throw Error("the text has " + std::to_string(size) + " characters, but needs " + std::to_string(kFewestCharacters));
  }
  const Alphabet alphabet(text);
  const auto prompt =
      alphabet.encode(options.prompt.empty() ? text.substr(0, 1) : from_utf8(options.prompt, "--prompt"));
  const Tensor tokens = from_data(alphabet.encode(text), {size}, {.device = device});
  options.context = std::min(options.context, seen - 1);

  Model model({alphabet.size(), options.context, options.width, options.heads, options.layers, options.dropout});
  model.to(device);
  int64_t parameter_count = 0;
  for (const Tensor& parameter : model.parameters()) parameter_count += parameter.numel();
  std::cout << size << " characters of " << alphabet.size() << " kinds, the last tenth held out; " << parameter_count
            << " parameters\n";
  train(model, tokens.slice(0, 0, seen), tokens.slice(0, seen, size), options);

  if (options.samples == 0) return;
  const Tensor beginning = from_data(prompt, {prompt.size()}, {.device = device}).expand({options.samples, -1});
  const Tensor samples = continued(model, beginning, options);
  for (int64_t i = 0; i < options.samples; ++i) {
    std::cout << "\n--- sample " << i + 1 << " ---\n" << alphabet.decode(samples[i].to_vector<int32_t>()) << '\n';
  }
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) try { gpt::run(gpt::parse_options(argc, argv)); } catch (const std::exception& error) {
  std::cerr << "gpt: " << error.what() << '\n';
  return 1;
}
