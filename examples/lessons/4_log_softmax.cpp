// Lesson 4: why log-softmax and a fused cross-entropy exist.

#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

// Three ways to write the loss -log(p), where p is the probability that softmax gives to class 0.
Tensor textbook(const Tensor& logits) { return -log(exp(logits[0]) / exp(logits).sum()); }
Tensor log_of_softmax(const Tensor& logits) { return -log(softmax(logits)[0]); }
Tensor fused(const Tensor& logits) { return nn::cross_entropy(logits.unsqueeze(0), tensor({0})); }

// A model that prefers the wrong class by `margin`.
Tensor logits_for(double margin) { return tensor({0.0, margin}, {.requires_grad = true}); }

}  // namespace

int main() {
  std::printf("margin %21s %21s %21s\n", "textbook", "log of softmax", "cross_entropy");
  for (const double margin : {1, 50, 110, 1000}) {
    std::printf("%6g", margin);
    for (const auto formula : {textbook, log_of_softmax, fused}) {
      const Tensor logits = logits_for(margin), loss = formula(logits);
      std::printf("  loss %5.4g grad %4.2g", loss.item(), grad(loss, {logits})[0][0].item());
    }
    std::printf("\n");
  }

  // The guard finds where each goes wrong. In f32, exp overflows above 88, and underflows to 0 below -104.
  for (const auto formula : {textbook, log_of_softmax}) {
    try {
      const DetectAnomaly guard;
      formula(logits_for(110));
    } catch (const Error& error) {
      std::printf("\n%s\n", error.what());
    }
  }

  // The usual patch, log(p + 1e-7), stays finite. But it stops learning from the worst mistakes.
  examples::Series patched{"log(softmax + 1e-7)"}, exact{"log_softmax"};
  for (int step = -20; step <= 60; ++step) {
    const Tensor logits = logits_for(step / 2.0);
    patched.x.push_back(step / 2.0);
    patched.y.push_back(grad(-log(softmax(logits)[0] + 1e-7), {logits})[0][1].item());
    // log_softmax(z) = z - max(z) - log(sum(exp(z - max(z)))) never forms the tiny probability.
    exact.y.push_back(grad(-log_softmax(logits)[0], {logits})[0][1].item());
  }
  exact.x = patched.x;
  examples::write_file("log_softmax.svg", examples::to_svg({.title = "How hard the loss pushes the wrong logit down",
                                                            .x_label = "margin of the wrong class",
                                                            .y_label = "gradient",
                                                            .series = {exact, patched}}));
  return fused(logits_for(1000)).item() == 1000 && exact.y.back() > 0.99 && patched.y.back() < 0.01 ? 0 : 1;
}
