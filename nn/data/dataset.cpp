#include "dataset.hpp"

#include <algorithm>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../tensor/fail.hpp"

namespace reel::data {

using namespace detail;


Batches::Batches(Dataset dataset, const BatchOptions& options) : dataset_(std::move(dataset)), options_(options) {
  const Shape &x = dataset_.x.shape(), &y = dataset_.y.shape();
  if (options.size < 1) core::fail("batches: the size must be at least 1, got {}", options.size);
  if (x.empty() || y.empty() || x[0] != y[0]) {
    core::fail("batches: x and y need the same number of samples on their first axis, got shapes {} and {}", x, y);
  }
}

int64_t Batches::size() const {
  const bool has_rest = !options_.drop_last && dataset_.size() % options_.size != 0;
  return dataset_.size() / options_.size + (has_rest ? 1 : 0);
}

Batches::Iterator Batches::begin() const {
  const int64_t samples = dataset_.size();
  Iterator first;
  first.dataset_ = dataset_;
  first.size_ = std::min<int64_t>(options_.size, samples);
  first.stop_ = options_.drop_last ? samples - samples % options_.size : samples;
  if (options_.shuffle) first.order_ = randperm(samples, {.device = dataset_.x.device()});
  return first;
}

Dataset Batches::Iterator::operator*() const {
  // A copy even in order, so that an in-place op on a batch cannot change the dataset.
  const auto take = [&](const Tensor& all) {
    if (!order_.defined()) return all.slice(0, start_, start_ + size_).clone();
    return index_select(all, 0, order_.slice(0, start_, start_ + size_).to(all.device()));
  };
  return {take(dataset_.x), take(dataset_.y)};
}

Batches batches(Dataset dataset, const BatchOptions& options) { return {std::move(dataset), options}; }

}  // namespace reel::data
