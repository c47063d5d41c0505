#include "device.hpp"

#include <atomic>
#include <cstdlib>
#include <ostream>
#include <string_view>

#include "../backends/cpu/cpu.hpp"
#include "../backends/cpu/threads.hpp"
#include "cuda.hpp"
#include "fail.hpp"
#include "pool.hpp"

namespace reel {

using namespace detail;

Device Device::cuda(int index) {
  if (index < 0) core::fail("Device::cuda: the index must not be negative, got {}", index);
  Device device;
  device.cuda_index_ = index;
  return device;
}

std::string to_string(Device device) { return device.is_cuda() ? "cuda:" + std::to_string(device.index()) : "cpu"; }

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

void set_num_threads(int count) {
  if (count < 1) core::fail("set_num_threads: the count must be at least 1, got {}", count);
  cpu::set_thread_count(count);
}

Threads::Threads(int count) {
  if (count < 1) core::fail("Threads: the count must be at least 1, got {}", count);
  before_ = cpu::exchange_own_thread_count(count);
}

Threads::~Threads() { cpu::exchange_own_thread_count(before_); }

int get_num_threads() { return cpu::thread_count(); }

const char* cpu_tier() { return core::cpu_backend().name; }

bool cuda_available() {
  std::string problem;
  return core::open_gpu(0, problem) != nullptr;
}

void synchronize() {
  for (const core::Backend* gpu : core::opened_gpus()) core::call_entry(*gpu, gpu->synchronize);
}

void empty_cache() {
  core::pool::empty();
  for (const core::Backend* gpu : core::opened_gpus()) core::call_entry(*gpu, gpu->empty_cache);
}

namespace detail::core {
namespace {

const Backend& pick_tier() {
  const char* wanted = std::getenv("REEL_CPU");
  std::string names;
  for (const Backend* tier : cpu::supported_tiers()) {
    if (!wanted || *wanted == '\0' || std::string_view(wanted) == tier->name) return *tier;
    names += (names.empty() ? "" : ", ") + std::string(tier->name);
  }
  fail("REEL_CPU is '{}', but this processor runs only: {}", wanted, names);
}

}  // namespace

const Backend& cpu_backend() {
  // Not an ordinary static, whose guard could be locked for good in a forked child.
  static constinit std::atomic<const Backend*> picked = nullptr;
  if (!picked.load(std::memory_order_relaxed)) picked = &pick_tier();
  return *picked.load(std::memory_order_relaxed);
}

const Backend& backend_of(Device device) {
  if (!device.is_cuda()) return cpu_backend();
  std::string problem;
  const Backend* gpu = open_gpu(device.index(), problem);
  if (!gpu) fail("{} is not available: {}", device, problem);
  return *gpu;
}

void throw_failure(const Backend& on, backend::Status status) {
  if (status == backend::Status::out_of_memory) fail("out of memory on {}", device_of(on));
  const backend::Failure& failure = on.failure();
  if (status == backend::Status::bad_index) {
    fail("{}: index {} at position {} is out of range; expected at least 0 and below {}", failure.what, failure.value,
         failure.position, failure.limit);
  }
  fail("{}: {}", device_of(on), failure.what);
}

void throw_mixed_devices(const char* op, const Backend& a, const Backend& b) {
  fail("{}: got tensors on {} and on {}. Move one with to(device).", op, device_of(a), device_of(b));
}

}  // namespace detail::core
}  // namespace reel
