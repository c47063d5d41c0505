#pragma once

// A run of CPU calls in which each row of a result depends only on that row of the others. All of them run on one block
// of rows before the next, so what they hand on stays in the cache, and each thread keeps its own rows throughout. The
// kernels are the ordinary ones, called for fewer rows.

#include <optional>

#include "program.hpp"

namespace reel::detail::program {

/// How a call divides into rows.
struct Rows {
  /// How one operand moves, in bytes.
  struct Sweep {
    Operand operand;
    int64_t span;    ///< The number of rows times the distance between two. 0 if all rows read the same.
    int64_t extent;  ///< From its first byte to just past its last.
  };
  int64_t* count;  ///< The field of the call.
  List<Sweep> sweeps;
  int64_t work;  ///< In additions of one element.
};

/// Empty if the call does not divide, if its results would depend on the division, or if it is too small to gain.
std::optional<Rows> rows_of(Instruction& instruction);

class Region {
 public:
  /// With fewer rows, kernels take other paths, which round differently, and a chain might not fill a vector.
  static constexpr int64_t kFewestRows = 16;
  /// In bytes. With longer ones, a block would not fit the cache.
  static constexpr int64_t kLongestRow = 16 << 10;

  /// One operand of one step.
  struct Walk {
    void* start;    ///< Null for a buffer that only this region uses. One block of that is in each thread's scratch.
    int64_t pitch;  ///< The bytes from row to row; for such a buffer, its place in the scratch.
    bool reads, writes;
  };

  /// Takes the memory for `parts` threads.
  void prepare(int parts);
  int useful_parts() const;
  static Status run(const SharedRegion& region);

  int64_t rows = 0, block = 0, work = 0;
  int64_t handed_on = 0;      ///< The bytes that one thread would have to fetch from the others afterwards.
  int64_t scratch_bytes = 0;  ///< For block + kFewestRows rows, since a short last block joins the one before.
  List<Instruction> steps;
  List<Walk> walks;  ///< In the order of the steps' sweeps.

 private:
  /// One thread's copy of the steps, whose pointers and sizes it changes from block to block.
  struct Part {
    struct Step {
      Instruction instruction;
      int64_t *count = nullptr, count_per_row = 0;
      List<std::pair<Operand, const Walk*>> moving = {};
    };
    List<Step> steps;
    core::Ref<core::Storage> scratch;
    Status status = Status::ok;

    void run(int64_t first, int64_t count);
  };
  List<Part> parts_;
};

}  // namespace reel::detail::program
