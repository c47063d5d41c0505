#pragma once

#include <cmath>
#include <csignal>
#include <optional>
#include <reel/reel.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "../progress.hpp"
#include "models.hpp"
#include "options.hpp"
#include "problem.hpp"

struct Score {
  double loss;
  reel::Tensor confusion;
};

/// A model, and how far its training has come. Sums stay in tensors until a pass ends, so no step waits for a GPU.
class Trainer {
 public:
  Trainer(const Problem& problem, const Options& options, reel::Device device)
      : classes_(problem.classes()),
        lr_(options.lr),
        settings_{{"--data", fingerprint(problem)},
                  {"--batch-size", options.batch_size},
                  {"--lr", options.lr},
                  {"--seed", options.seed}},
        batches_(problem.train.to(device), {.size = options.batch_size, .shuffle = true}),
        train_size_(problem.train.size()),
        test_(problem.test.to(device)),
        model_(make_model(problem, options)),
        optimizer_(model_.parameters()),
        loss_sum_(reel::zeros({}, {.dtype = reel::DType::f64, .device = device})) {
    model_.to(device);
  }

  const reel::nn::Module& model() const { return model_; }
  /// One per finished epoch.
  const std::vector<double>& train_losses() const { return train_losses_; }
  const std::vector<double>& test_losses() const { return test_losses_; }
  int64_t epochs_done() const { return std::ssize(train_losses_); }

  /// Trains to the end of the current epoch, and tests. If `stop` is set first, it gives nothing.
  std::optional<Score> finish_epoch(const volatile std::sig_atomic_t& stop) {
    examples::ProgressBar bar("epoch " + std::to_string(epochs_done() + 1), batches_.size());
    for (auto batch = next_batch(); batch != batches_.end(); ++batch) {
      step(*batch);
      bar.update(batches_done());
      if (stop != 0 && batches_done() > 0) return std::nullopt;
    }
    Score score = test();
    train_losses_.push_back(finite(loss_sum_.item()) / static_cast<double>(train_size_));
    test_losses_.push_back(finite(score.loss));
    loss_sum_.fill_(0);
    return score;
  }

  Score test() const {
    const reel::NoGrad guard;
    reel::Tensors parts;
    for (const reel::Tensor& x : test_.x.split(256)) parts.push_back(model_(x));
    const reel::Tensor logits = reel::cat(parts, 0);
    return {reel::nn::cross_entropy(logits, test_.y).item(),
            reel::metrics::confusion_matrix(test_.y, logits.argmax(1), {.num_classes = classes_})};
  }

  void save(const std::string& path) const {
    reel::CheckpointValues values = settings_;
    values["steps"] = static_cast<double>(steps_);
    values["shuffle_stream"] = static_cast<double>(shuffle_stream_);
    values["loss_sum"] = finite(loss_sum_.item());
    for (int64_t i = 0; i < epochs_done(); ++i) {
      values["train_loss." + std::to_string(i)] = train_losses_[i];
      values["test_loss." + std::to_string(i)] = test_losses_[i];
    }
    reel::save_checkpoint(path, model_, optimizer_, values);
  }

  /// Throws unless the checkpoint is of this model, data and settings.
  void load(const std::string& path) {
    reel::CheckpointValues values = reel::load_checkpoint(path, model_, optimizer_);
    if (!values.contains("shuffle_stream")) throw reel::Error("another program wrote it");
    for (const auto& [name, value] : settings_) {
      if (name == "--data" || values[name] == value) continue;
      std::ostringstream message;
      message.precision(15);
      message << "it was trained with " << name << ' ' << values[name] << ", not " << value;
      throw reel::Error(message.str());
    }
    // Last, since a table's split follows from the seed.
    if (values["--data"] != settings_.at("--data")) throw reel::Error("it was trained on other data");
    steps_ = static_cast<int64_t>(values["steps"]);
    shuffle_stream_ = static_cast<uint64_t>(values["shuffle_stream"]);
    loss_sum_.fill_(values["loss_sum"]);
    for (int64_t i = 0; i < steps_ / batches_.size(); ++i) {
      train_losses_.push_back(values.at("train_loss." + std::to_string(i)));
      test_losses_.push_back(values.at("test_loss." + std::to_string(i)));
    }
  }

 private:
  void step(const reel::data::Dataset& batch) {
    // The decay ignores --epochs, so that a finished run can be resumed for more.
    optimizer_.set_lr(lr_ / (1 + static_cast<double>(steps_++) / 1000));
    optimizer_.zero_grad();
    const reel::Tensor loss = reel::nn::cross_entropy(model_(batch.x), batch.y);
    loss.backward();
    optimizer_.step();
    loss_sum_ += loss.detach() * batch.y.size(0);
  }

  int64_t batches_done() const { return steps_ % batches_.size(); }

  /// Starts a pass. In the middle of an epoch, it draws that epoch's order again and skips what is done.
  reel::data::Batches::Iterator next_batch() {
    const reel::RandomState now = reel::random_state();
    if (batches_done() == 0) {
      shuffle_stream_ = now.stream;
      return batches_.begin();
    }
    reel::set_random_state({now.seed, shuffle_stream_});
    auto batch = batches_.begin();
    reel::set_random_state(now);
    for (int64_t i = 0; i < batches_done(); ++i) ++batch;
    return batch;
  }

  /// Keeps a run that has diverged from replacing its last good checkpoint.
  static double finite(double loss) {
    if (!std::isfinite(loss)) throw reel::Error("the loss is no longer finite. Try a smaller --lr.");
    return loss;
  }

  int64_t classes_;
  double lr_;
  reel::CheckpointValues settings_;
  reel::data::Batches batches_;
  int64_t train_size_;
  reel::data::Dataset test_;
  reel::nn::Sequential model_;
  reel::optim::Adam optimizer_;

  int64_t steps_ = 0;
  uint64_t shuffle_stream_ = 0;
  reel::Tensor loss_sum_;  ///< Over this epoch's samples so far.
  std::vector<double> train_losses_, test_losses_;
};
