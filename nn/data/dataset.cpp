#include "dataset.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../tensor/fail.hpp"

namespace reel::detail {

Tensors random_parts(int64_t total, const std::vector<double>& sizes, bool are_shares) {
  const double sum = std::reduce(sizes.begin(), sizes.end()), whole = static_cast<double>(total);
  if (!(std::abs(sum - (are_shares ? 1 : whole)) < 1e-6) || std::ranges::min(sizes) < 0) {
    core::fail("random_split: the sizes must not be negative, and must add up to {}, got a sum of {}",
               are_shares ? 1 : total, sum);
  }
  // Each end is rounded, so that the counts add up.
  std::vector<int64_t> counts;
  double reached = 0;
  for (int64_t start = 0; const double size : sizes) {
    reached += size;
    const int64_t end = std::llround(are_shares ? reached / sum * whole : reached);
    counts.push_back(end - std::exchange(start, end));
  }
  return randperm(total).split(counts);
}

data::Dataset take_samples(const data::Dataset& dataset, const Tensor& indices) {
  if (dataset.y.defined() && dataset.y.size(0) != dataset.size()) {
    core::fail("random_split: x and y need the same number of samples, got shapes {} and {}", dataset.x.shape(),
               dataset.y.shape());
  }
  const auto take = [&](const Tensor& all) {
    return all.defined() ? index_select(all, 0, indices.to(all.device())) : all;
  };
  return {take(dataset.x), take(dataset.y)};
}

}  // namespace reel::detail
