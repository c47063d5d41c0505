#pragma once

// Data-parallel training over MPI: each rank holds the whole model, and takes a share of each batch.

#include <functional>

#include "../data/batches.hpp"
#include "../module.hpp"

namespace reel::distributed {

/// The processes of one job. All must make the same calls in the same order, or each gets an error.
class World {
 public:
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  /// This process's number, from 0.
  int rank() const { return rank_; }
  /// How many processes there are.
  int size() const { return size_; }

  /// Gives every rank the parameters and buffers of rank 0.
  void broadcast(nn::Module& model) const;

  /// One pass over a dataset that every rank holds, in the order that rank 0 draws. `step` gets this rank's share of
  /// each batch of `options.size` samples. A share may be empty. Only within `step` does each rank draw random
  /// numbers of its own, so that dropout differs.
  void for_each_batch(const data::Dataset& dataset, const data::BatchOptions& options,
                      const std::function<void(const data::Dataset& share)>& step) const;

  /// Turns the gradients of each rank's mean loss into those of the mean over all ranks, in one exchange. `weight` is
  /// what this rank's mean divided by: usually the size of its share.
  void average_gradients(const Tensors& parameters, double weight) const;

  /// The sum over all ranks, off the tape: of confusion matrices, say. u8 and booleans give i64.
  [[nodiscard]] Tensor sum(const Tensor& x) const;

 private:
  friend int run(const std::function<void(const World&)>& body);
  World();

  int rank_ = 0, size_ = 1;
};

/// Starts MPI unless the program has, runs `body`, and returns 0. If `body` throws on any rank, it prints the error and
/// ends the whole job with status 1.
int run(const std::function<void(const World&)>& body);

}  // namespace reel::distributed
