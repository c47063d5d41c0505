#pragma once

// What reel's benchmark program and LibTorch's have in common. Both register the same names, on the same data.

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

/// Each side's own: sets the thread count, where 0 means its default.
void use_threads(int count);

}  // namespace bench
