#pragma once

// Passes over a data set in batches. Each batch is a copy, so an in-place op on it cannot change the data.

#include <functional>
#include <iterator>
#include <optional>
#include <tuple>

#include "../../autograd/ops/creation.hpp"
#include "dataset.hpp"

namespace reel::data {

struct BatchOptions {
  detail::Count size = 1;
  /// Draws a new order for each pass.
  bool shuffle = false;
  /// Leaves out a last batch that is smaller than the others.
  bool drop_last = false;
  /// For a class of your own: how many batches a background thread reads ahead. The batches stay the same.
  int prefetch = 0;
  /// For a class of your own: fills up samples that are shorter on their first axis than the longest of their batch.
  std::optional<detail::core::Number> pad = {};
};

}  // namespace reel::data

namespace reel::detail {

/// Where batches come from, and how they are cut. A sample or a batch is a list of tensors here.
class Batcher {
 public:
  using ReadSample = std::function<Tensors(int64_t index)>;
  Batcher(Tensors tensors, const data::BatchOptions& options);
  Batcher(int64_t samples, ReadSample read, const data::BatchOptions& options);

  int64_t size() const;

  class Pass;
  std::shared_ptr<Pass> start() const;
  /// Batch `number` of a pass. The numbers must not fall.
  static Tensors batch(Pass& pass, int64_t number);

 private:
  Tensors tensors_;
  ReadSample read_;
  int64_t samples_;
  data::BatchOptions options_;
};

/// The tensors of one sample: a tensor, a number, a list of tensors, a Dataset, or a pair or tuple of those.
template <class Sample>
void append_fields(Tensors& fields, const Sample& sample) {
  if constexpr (std::is_convertible_v<Sample, Tensor>) {
    fields.push_back(sample);
  } else if constexpr (std::is_arithmetic_v<Sample>) {
    fields.push_back(full({}, sample));
  } else if constexpr (std::is_same_v<Sample, Tensors>) {
    fields.insert(fields.end(), sample.begin(), sample.end());
  } else if constexpr (std::is_same_v<Sample, data::Dataset>) {
    fields.insert(fields.end(), {sample.x, sample.y});
  } else {
    std::apply([&](const auto&... parts) { (append_fields(fields, parts), ...); }, sample);
  }
}

/// What a batch of such samples is.
template <class Sample>
auto batch_like() {
  if constexpr (std::is_convertible_v<Sample, Tensor> || std::is_arithmetic_v<Sample>) {
    return Tensor();
  } else if constexpr (std::is_same_v<Sample, Tensors> || std::is_same_v<Sample, data::Dataset>) {
    return Sample();
  } else {
    return std::array<Tensor, std::tuple_size_v<Sample>>();
  }
}

/// A range of batches.
template <class Batch>
class BatchRange {
 public:
  explicit BatchRange(Batcher batcher) : batcher_(std::move(batcher)) {}
  BatchRange(data::Dataset dataset, const data::BatchOptions& options)
      : batcher_({std::move(dataset.x), std::move(dataset.y)}, options) {}

  struct Iterator {
    using value_type = Batch;
    using difference_type = int64_t;
    Batch operator*() const {
      Tensors fields = Batcher::batch(*pass, number);
      if constexpr (std::is_same_v<Batch, Tensor>) {
        return fields[0];
      } else if constexpr (std::is_same_v<Batch, Tensors>) {
        return fields;
      } else if constexpr (std::is_same_v<Batch, data::Dataset>) {
        return {fields[0], fields[1]};
      } else {
        Batch batch;
        for (std::size_t i = 0; i < batch.size(); ++i) batch[i] = fields[i];
        return batch;
      }
    }
    Iterator& operator++() { return ++number, *this; }
    void operator++(int) { ++number; }
    bool operator==(std::default_sentinel_t /*end*/) const { return number >= count; }

    std::shared_ptr<Batcher::Pass> pass;
    int64_t number = 0, count = 0;
  };

  /// Starts a pass.
  Iterator begin() const { return {batcher_.start(), 0, size()}; }
  static std::default_sentinel_t end() { return {}; }
  /// The number of batches in a pass.
  int64_t size() const { return batcher_.size(); }

 private:
  Batcher batcher_;
};

}  // namespace reel::detail

namespace reel::data {

using Batches = detail::BatchRange<Dataset>;

/// `for (auto [x, y] : batches(train, {.size = 64, .shuffle = true}))`.
Batches batches(Dataset dataset, const BatchOptions& options = {});

/// Of any other number of tensors in braces: `for (auto [x, y, weights] : batches({xs, ys, ws}, options))`.
template <std::size_t kCount>
  requires(kCount != 2)
auto batches(const Tensor (&tensors)[kCount], const BatchOptions& options = {}) {
  return detail::BatchRange<std::array<Tensor, kCount>>(detail::Batcher({tensors, tensors + kCount}, options));
}

/// Of one tensor, each batch is a tensor, and of a list it is a list.
template <class Given>
  requires std::derived_from<Given, Tensor> || std::same_as<Given, Tensors>
auto batches(const Given& tensors, const BatchOptions& options = {}) {
  return detail::BatchRange<decltype(detail::batch_like<Given>())>(detail::Batcher(Tensors{tensors}, options));
}

/// Of a class of your own with `size()` and `get(i)`, which must outlive the range unless it is a temporary. Each field
/// of its samples is stacked.
template <detail::SampleSource Source>
auto batches(Source&& source, const BatchOptions& options = {}) {
  const auto held = detail::hold(std::forward<Source>(source));
  const auto read = [held](int64_t index) {
    Tensors fields;
    detail::append_fields(fields, detail::sample_of(*held, index));
    return fields;
  };
  using Batch = decltype(detail::batch_like<decltype(detail::sample_of(*held, 0))>());
  return detail::BatchRange<Batch>(detail::Batcher(static_cast<int64_t>(held->size()), read, options));
}

}  // namespace reel::data
