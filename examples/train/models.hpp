#pragma once

#include <reel/reel.hpp>

#include "options.hpp"
#include "problem.hpp"

/// Gives each column of `rows` mean 0 and deviation 1. As a layer, it takes its statistics into the checkpoint.
class Standardise : public reel::nn::Module {
 public:
  explicit Standardise(const reel::Tensor& rows)
      : mean_(buffer("mean", rows.mean(0))),
        // A constant column's deviation is 0, or only rounding.
        deviation_(buffer("deviation", reel::where(rows.max(0) > rows.min(0), rows.stddev(0), 1))) {}

  reel::Tensor forward(const reel::Tensor& x) const { return ((x - mean_) / deviation_).to(reel::DType::f32); }

 private:
  reel::Tensor mean_, deviation_;
};

inline reel::nn::Sequential make_cnn(const Problem& problem) {
  using namespace reel::nn;
  const int64_t pooled_pixels = (problem.train.x.size(2) / 4) * (problem.train.x.size(3) / 4);
  if (pooled_pixels == 0) throw reel::Error("--model cnn needs at least 4 by 4 pixels, got " + problem.description);
  return {Conv2d(1, 16, 3, {.padding = 1}),
          ReLU(),
          MaxPool2d(2),  //
          Conv2d(16, 32, 3, {.padding = 1}),
          ReLU(),
          MaxPool2d(2),  //
          Flatten(),
          Linear(32 * pooled_pixels, problem.classes())};
}

inline reel::nn::Sequential make_model(const Problem& problem, const Options& options) {
  using namespace reel::nn;
  if (options.model == "cnn") return make_cnn(problem);
  Sequential model;
  if (options.is_table()) {
    model.push_back(Standardise(problem.train.x));
  } else {
    model.push_back(Flatten());
  }
  model.push_back(Linear(problem.train.x[0].numel(), options.hidden));
  model.push_back(ReLU());
  model.push_back(Linear(options.hidden, problem.classes()));
  return model;
}
