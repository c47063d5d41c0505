#pragma once

#include <cmath>
#include <reel/reel.hpp>

#include "options.hpp"
#include "problem.hpp"

/// Fills missing values with their column's mean in `rows`, and gives each column mean 0 and deviation 1. As a layer,
/// it takes its statistics into the checkpoint.
class Standardise : public reel::nn::Module {
 public:
  explicit Standardise(const reel::Tensor& rows)
      : mean_(buffer("mean", filled(rows).mean(0))),
        // A constant column's deviation is 0, or only rounding.
        deviation_(buffer("deviation", reel::where(fill(rows, -HUGE_VAL).max(0) > fill(rows, HUGE_VAL).min(0),
                                                   filled(rows).stddev(0), 1))) {}

  reel::Tensor forward(const reel::Tensor& x) const { return fill((x - mean_) / deviation_, 0).to(reel::DType::f32); }

 private:
  static reel::Tensor fill(const reel::Tensor& x, double value) { return reel::where(reel::isnan(x), value, x); }

  /// A column with no value at all becomes 0.
  static reel::Tensor filled(const reel::Tensor& rows) {
    const reel::Tensor missing = reel::isnan(rows);
    const reel::Tensor present = rows.size(0) - missing.to(rows.dtype()).sum(0);
    return reel::where(missing, fill(fill(rows, 0).sum(0) / present, 0), rows);
  }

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
