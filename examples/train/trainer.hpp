#pragma once

#include <reel/reel.hpp>
#include <string>
#include <vector>

#include "../progress.hpp"
#include "options.hpp"
#include "problem.hpp"

struct Score {
  double loss;
  reel::Tensor confusion;
};

/// A model with its optimizer. Sums stay in tensors until a pass ends, so that no step waits for a GPU.
class Trainer {
 public:
  Trainer(const Problem& problem, const Options& options)
      : problem_(problem),
        options_(options),
        model_(make_model(problem, options)),
        optimizer_(model_.parameters(), {.lr = options.lr}) {}

  const reel::nn::Module& model() const { return model_; }

  /// Makes one pass over the training set, and returns its mean loss.
  double train_epoch(int64_t epoch) {
    const auto batches = reel::data::batches(problem_.train, {.size = options_.batch_size, .shuffle = true});
    examples::ProgressBar bar("epoch " + std::to_string(epoch), batches.size());
    reel::Tensor loss_sum = reel::zeros({}, {.dtype = reel::DType::f64});
    int64_t done = 0;
    for (const auto& [x, y] : batches) {
      // The decay ignores --epochs, so that a longer run starts just as a shorter one does.
      optimizer_.set_lr(options_.lr / (1 + static_cast<double>(steps_++) / 1000));
      optimizer_.zero_grad();
      const reel::Tensor loss = reel::nn::cross_entropy(model_(x), y);
      loss.backward();
      optimizer_.step();
      loss_sum += loss.detach() * y.size(0);
      bar.update(++done);
    }
    return loss_sum.item() / static_cast<double>(problem_.train.size());
  }

  Score test() const {
    const reel::NoGrad guard;
    reel::Tensors parts;
    for (const auto& [x, y] : reel::data::batches(problem_.test, {.size = 256})) parts.push_back(model_(x));
    const reel::Tensor logits = reel::cat(parts, 0), &labels = problem_.test.y;
    return {reel::nn::cross_entropy(logits, labels).item(),
            reel::metrics::confusion_matrix(labels, logits.argmax(1), {.num_classes = problem_.classes()})};
  }

 private:
  const Problem& problem_;
  const Options& options_;
  reel::nn::Sequential model_;
  reel::optim::Adam optimizer_;
  int64_t steps_ = 0;
};
