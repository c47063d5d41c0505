#include "harness.hpp"

#include <benchmark/benchmark.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <stdexcept>

namespace bench {
namespace {

/// Google Benchmark calls a workload several times; only the latest is kept prepared, so memory stays its own.
struct Prepared {
  std::string name;
  Step step;
  double check = 0;
  double late_check = 0;  ///< After the warm-up, if there is one. The first steps are too early to be replays.
} prepared;

/// From Linux, since getrusage also counts the parent's memory before the exec.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  status >> kilobytes;
  return kilobytes / 1024;
}

}  // namespace

bool add(const std::string& name, double target, std::function<Step()> prepare) {
  const auto run = [name, target, prepare = std::move(prepare)](benchmark::State& state) {
    static const double start_megabytes = peak_megabytes();
    if (prepared.name != name) {
      prepared = {};
      prepared = {name, prepare()};
      for (int i = 0; i < 3; ++i) prepared.check = prepared.step(true);
      prepared.step = for_timing(std::move(prepared.step));
      const int warmup = setting("BENCH_WARMUP");
      for (int i = 0; i < warmup; ++i) prepared.step(false);
      prepared.late_check = prepared.step(warmup > 0);
      wait_for_device();
    }
    // A GPU only queues the steps, so the clock stops when it has finished the last.
    while (state.KeepRunningBatch(state.max_iterations)) {
      for (auto i = state.max_iterations; i > 0; --i) prepared.step(false);
      wait_for_device();
    }
    state.counters["check"] = prepared.check;
    state.counters["late_check"] = prepared.late_check;
    state.counters["target"] = target;
    state.counters["start_megabytes"] = start_megabytes;
    state.counters["peak_megabytes"] = peak_megabytes();
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime()->Unit(benchmark::kMicrosecond);
  return true;
}

int setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::stoi(value) : 0;
}

bool on_gpu() {
  static const bool is_cuda = [] {
    const char* given = std::getenv("BENCH_DEVICE");
    const std::string name = given ? given : "cpu";
    if (name != "cpu" && name != "cuda") throw std::invalid_argument("BENCH_DEVICE must be cpu or cuda, got " + name);
    return name == "cuda";
  }();
  return is_cuda;
}

std::string joined(const std::vector<int64_t>& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "/" : "x") + std::to_string(size);
  return text;
}

std::vector<float> values(int64_t count, uint64_t seed, double scale) {
  std::mt19937_64 random(seed);
  std::vector<float> result(count);
  for (float& value : result) value = static_cast<float>((static_cast<double>(random() >> 11) * 0x1p-52 - 1) * scale);
  return result;
}

std::vector<int64_t> integers(int64_t count, uint64_t seed, int64_t limit) {
  std::mt19937_64 random(seed);
  std::vector<int64_t> result(count);
  for (int64_t& value : result) value = static_cast<int64_t>(random() % limit);
  return result;
}

}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  bench::set_up();
  benchmark::RunSpecifiedBenchmarks();
  bench::prepared = {};
}
