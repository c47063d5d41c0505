#pragma once

#include <cstdint>
#include <iterator>

#include "../../autograd/tensor.hpp"

namespace reel::data {

/// Samples and their targets, along the first axis of each.
struct Dataset {
  Tensor x;
  Tensor y;

  /// The number of samples.
  int64_t size() const { return x.size(0); }
  /// The same samples on `device`.
  [[nodiscard]] Dataset to(Device device) const { return {x.to(device), y.to(device)}; }
};

struct Splits {
  Dataset train;
  Dataset test;
};

struct BatchOptions {
  detail::Count size = 1;
  /// Draws a new order for each pass.
  bool shuffle = false;
  /// Leaves out a last batch that is smaller than the others.
  bool drop_last = false;
};

/// A range of batches, each a Dataset that is a copy of its samples. It holds the dataset by value.
class Batches {
 public:
  Batches(Dataset dataset, const BatchOptions& options);

  class Iterator {
   public:
    using value_type = Dataset;
    using difference_type = int64_t;
    Dataset operator*() const;
    Iterator& operator++() {
      start_ += size_;
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return start_ >= stop_; }

   private:
    friend class Batches;
    Dataset dataset_;
    Tensor order_;  ///< Absent unless shuffled.
    int64_t start_ = 0, stop_ = 0, size_ = 0;
  };

  /// Starts a pass.
  Iterator begin() const;
  static std::default_sentinel_t end() { return {}; }
  /// The number of batches in a pass.
  int64_t size() const;

 private:
  Dataset dataset_;
  BatchOptions options_;
};

/// `for (auto [x, y] : batches(train, {.size = 64, .shuffle = true}))`.
Batches batches(Dataset dataset, const BatchOptions& options = {});

}  // namespace reel::data
