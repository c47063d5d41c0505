#pragma once

// The passes over a recorded program. Those of `compile` change no bit of any result, so a run is the same whichever of
// its calls were recorded and whichever replayed.

#include <map>

#include "program.hpp"

namespace reel::detail::program {

/// Drops the calls that nothing reads.
void prune(Program& program);
/// Runs the calls that depend only on constants, and drops them.
void fold(Program& program);
/// Drops calls that repeat an earlier one, and copies that nothing needs.
void simplify(Program& program);
/// Moves a ReLU, or its derivative, into the product that feeds it.
void rectify(Program& program);
/// Joins runs of elementwise arithmetic into chains, whose values stay in registers.
void chain(Program& program);
/// Transposes the weights of products once for all their uses, and for inference only when they change.
void pack(Program& program);
/// Joins calls that work row by row into regions, which run block by block in the cache, and on several threads.
void fuse(Program& program);
/// Turns arithmetic on a few elements into lists of scalar operations.
void scalarize(Program& program);
/// Replaces the temporaries by one buffer per device, in which those that do not live at once may share a place.
void place(Program& program, bool shares = true);

/// The program for `count` samples at once. The samples of input i are `input_strides[i]` bytes apart, and those of the
/// results are adjacent.
Program batched(Program program, int64_t count, std::span<const int64_t> input_strides);

/// Which passes `compile` runs on this thread. Tests turn them off one by one.
struct Passes {
  bool prune = true, fold = true, simplify = true, rectify = true, chain = true, pack = true, fuse = true,
       scalars = true, place = true;
};
Passes& enabled_passes();

/// Hands out offsets in one piece of memory. The latest to be freed is the first to be reused, since it is in the
/// cache.
class Planner {
 public:
  struct Block {
    int64_t offset, bytes;
  };
  Block take(int64_t bytes, int64_t alignment);
  void give_back(Block block) { free_.emplace_hint(free_.lower_bound(block.bytes), block.bytes, block.offset); }
  int64_t size() const { return size_; }

 private:
  std::multimap<int64_t, int64_t> free_;
  int64_t size_ = 0;
};

}  // namespace reel::detail::program
