#pragma once

// What reel's benchmark program and LibTorch's have in common. Both register the same names, on the same data.
// They take Google Benchmark's flags, and these variables:
//   BENCH_DEVICE   cpu, the default, or cuda
//   BENCH_THREADS  the thread count, in place of the library's default
//   BENCH_WARMUP   how many more steps run before the timing
//   BENCH_TF32     if 1, LibTorch lets cuDNN round to TF32
//   BENCH_REPLAY   if 1, reel passes a model's step to `compile`, and on a GPU LibTorch replays a CUDA graph

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace bench {

/// Runs one step. If `check` is set, it returns a number that both sides must agree on.
using Step = std::function<double(bool check)>;

/// Registers a workload. `target` is the ratio to reach, and `prepare` runs only if the workload is chosen.
bool add(const std::string& name, double target, std::function<Step()> prepare);

/// Fixed values in [-scale, scale).
std::vector<float> values(int64_t count, uint64_t seed, double scale = 1);
/// Fixed integers in [0, limit).
std::vector<int64_t> integers(int64_t count, uint64_t seed, int64_t limit);

/// Training steps rotate over this many batches.
inline constexpr int kBatches = 4;

/// For a step that the two sides do not agree on, such as one with random numbers.
inline Step unchecked(Step step) {
  return [step = std::move(step)](bool /*check*/) { return step(false); };
}

/// The part of a name that gives sizes, as in "/64x128".
std::string joined(const std::vector<int64_t>& sizes);

/// A variable of the environment as a number, or 0 if it is not set.
int setting(const char* name);
bool on_gpu();

// Each side defines these.

/// Applies the variables above.
void set_up();
/// Returns once the device has finished all steps so far.
void wait_for_device();
/// The form in which a step that has run a few times is timed.
Step for_timing(Step step);

}  // namespace bench
