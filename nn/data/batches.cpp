#include "batches.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../autograd/ops/shape.hpp"
#include "../../tensor/fail.hpp"
#include "padding.hpp"

namespace reel::detail {
namespace {

using core::fail;

/// Makes batches 0, 1, ... on a thread of its own, up to `depth` ahead of the last one taken.
class Prefetcher {
 public:
  Prefetcher(int64_t count, int depth, std::function<Tensors(int64_t)> make)
      : thread_([=, this, make = std::move(make), records = is_grad_enabled()] {
          const GradMode mode(records);
          for (int64_t number = 0; number < count; ++number) {
            std::packaged_task<Tensors(int64_t)> task(std::cref(make));
            std::unique_lock lock(mutex_);
            changed_.wait(lock, [&] { return stops_ || std::ssize(queue_) < depth; });
            if (stops_) return;
            queue_.push_back(task.get_future());
            lock.unlock();
            changed_.notify_all();
            task(number);
          }
        }) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() {
    {
      const std::lock_guard lock(mutex_);
      stops_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  /// Its `get` throws what making that batch threw.
  std::future<Tensors> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !queue_.empty(); });
    std::future<Tensors> next = std::move(queue_.front());
    queue_.pop_front();
    changed_.notify_all();
    return next;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::future<Tensors>> queue_;
  bool stops_ = false;
  std::thread thread_;
};

Tensor stacked(const Tensors& samples, const std::optional<core::Number>& pad) {
  if (std::ranges::none_of(samples, &Tensor::defined)) return {};
  if (!std::ranges::all_of(samples, &Tensor::defined))
    fail("batches: a tensor is absent from only some samples of one batch");
  const auto differs = std::ranges::find_if(samples, [&](const Tensor& x) { return x.shape() != samples[0].shape(); });
  if (differs == samples.end()) return stack(samples);
  if (!pad) {
    fail("batches: one batch has samples of shapes {} and {}. To fill up the short ones, pass {{.pad = 0}}.",
         samples[0].shape(), differs->shape());
  }
  return nn::pad_sequence(samples, nn::Layout::batch_first, *pad);
}

void check_options(const data::BatchOptions& options) {
  if (options.size < 1) fail("batches: the size must be at least 1, got {}", options.size);
  if (options.prefetch < 0) fail("batches: prefetch must not be negative, got {}", options.prefetch);
}

}  // namespace

class Batcher::Pass {
 public:
  explicit Pass(const Batcher& batcher) : from_(batcher) {
    const Device device = from_.read_ ? Device::cpu() : from_.tensors_[0].device();
    if (from_.options_.shuffle) order_ = randperm(from_.samples_, {.device = device});
    if (!from_.read_) return;
    seed_ = randint(INT64_MAX, {}).item<uint64_t>();
    if (from_.options_.prefetch > 0) {
      prefetcher_.emplace(from_.size(), from_.options_.prefetch, [this](int64_t number) { return read(number); });
    }
  }

  Tensors batch(int64_t number) {
    if (!from_.read_) return take_rows(number);
    if (!prefetcher_) return read(number);
    for (; taken_ <= number; ++taken_) latest_ = prefetcher_->take().share();
    return latest_.get();
  }

 private:
  std::pair<int64_t, int64_t> bounds(int64_t number) const {
    const int64_t start = number * from_.options_.size;
    return {start, start + std::min<int64_t>(from_.options_.size, from_.samples_ - start)};
  }

  Tensors take_rows(int64_t number) const {
    const auto [start, stop] = bounds(number);
    Tensors batch = from_.tensors_;
    for (Tensor& x : batch) {
      if (!x.defined()) continue;
      x = order_.defined() ? index_select(x, 0, slice(order_, 0, start, stop).to(x.device()))
                           : slice(x, 0, start, stop).clone();
    }
    return batch;
  }

  Tensors read(int64_t number) const {
    // Random numbers that the samples draw depend only on the pass and the batch, whichever thread reads it and when.
    const LocalRandom random(seed_ + number);
    const auto [start, stop] = bounds(number);
    std::vector<Tensors> fields;
    for (int64_t i = start; i < stop; ++i) {
      const Tensors sample = from_.read_(order_.defined() ? order_.array().data<int64_t>()[i] : i);
      if (i == start) fields.resize(sample.size());
      if (sample.size() != fields.size())
        fail("batches: one batch has samples of {} and of {} tensors", fields.size(), sample.size());
      for (std::size_t k = 0; k < sample.size(); ++k) fields[k].push_back(sample[k]);
    }
    Tensors batch;
    for (const Tensors& field : fields) batch.push_back(stacked(field, from_.options_.pad));
    return batch;
  }

  const Batcher from_;
  Tensor order_;  ///< Absent unless shuffled.
  uint64_t seed_ = 0;
  int64_t taken_ = 0;
  std::shared_future<Tensors> latest_;
  std::optional<Prefetcher> prefetcher_;  ///< Last, so that its thread ends before what it reads.
};

Batcher::Batcher(Tensors tensors, const data::BatchOptions& options) : tensors_(std::move(tensors)), options_(options) {
  check_options(options);
  if (tensors_.empty() || !tensors_[0].defined()) fail("batches: there is no tensor to take samples from");
  const Shape& first = tensors_[0].shape();
  for (const Tensor& x : tensors_) {
    if (!x.defined() || (!first.empty() && x.ndim() > 0 && x.shape()[0] == first[0])) continue;
    fail("batches: all tensors need the same number of samples on their first axis, got shapes {} and {}", first,
         x.shape());
  }
  samples_ = first[0];
}

Batcher::Batcher(int64_t samples, ReadSample read, const data::BatchOptions& options)
    : read_(std::move(read)), samples_(core::checked_count("batches", {samples})), options_(options) {
  check_options(options);
}

int64_t Batcher::size() const {
  const bool has_rest = !options_.drop_last && samples_ % options_.size != 0;
  return samples_ / options_.size + (has_rest ? 1 : 0);
}

std::shared_ptr<Batcher::Pass> Batcher::start() const { return std::make_shared<Pass>(*this); }

Tensors Batcher::batch(Pass& pass, int64_t number) { return pass.batch(number); }

}  // namespace reel::detail

namespace reel::data {

Batches batches(Dataset dataset, const BatchOptions& options) { return {std::move(dataset), options}; }

}  // namespace reel::data
