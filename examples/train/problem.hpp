#pragma once

// The data, and a model that fits it.

#include <algorithm>
#include <reel/reel.hpp>
#include <string>
#include <vector>

#include "options.hpp"

struct Problem {
  reel::data::Dataset train;
  reel::data::Dataset test;
  std::vector<std::string> class_names;

  int64_t classes() const { return std::ssize(class_names); }
};

inline Problem load_problem(const Options& options) {
  const auto [train, test] = reel::data::load_mnist(options.data);
  if (train.x.numel() == 0 || test.x.numel() == 0) {
    throw reel::Error("'" + options.data + "' needs images both for training and for testing");
  }
  Problem problem{train, test, {}};
  const int64_t last_class = std::max(train.y.max().item<int64_t>(), test.y.max().item<int64_t>());
  for (int64_t i = 0; i <= last_class; ++i) problem.class_names.push_back(std::to_string(i));
  return problem;
}

inline reel::nn::Sequential make_model(const Problem& problem, const Options& options) {
  using namespace reel::nn;
  return {Flatten(), Linear(problem.train.x[0].numel(), options.hidden), ReLU(),
          Linear(options.hidden, problem.classes())};
}
