#pragma once

#include <iosfwd>
#include <string>

#include "../backends/backend.hpp"
#include "number.hpp"
#include "recording.hpp"

namespace reel {

/// Where a tensor's elements live.
class Device {
 public:
  Device() = default;
  /// The host's memory.
  static Device cpu() { return {}; }
  /// A GPU, by its number.
  static Device cuda(int index = 0);

  /// Whether it is a GPU.
  bool is_cuda() const { return cuda_index_ >= 0; }
  /// The GPU's number, or -1 for the CPU.
  int index() const { return cuda_index_; }
  bool operator==(const Device&) const = default;

 private:
  int cuda_index_ = -1;
};

/// "cpu", "cuda:0".
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

/// Sets how many threads CPU kernels may use.
void set_num_threads(int count);

/// Sets that count for the calls of this thread alone, until the end of the scope: `Threads guard(1);`.
class Threads {
 public:
  [[nodiscard]] explicit Threads(int count);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

 private:
  int before_;
};

/// How many threads the calls of this thread may use.
int get_num_threads();
/// The instruction set of the CPU kernels in use: "avx512", "avx2" or "baseline". REEL_CPU overrides the pick.
const char* cpu_tier();
/// Whether `Device::cuda()` can be used.
bool cuda_available();
/// Lets f32 matrix products on a GPU round their operands to TF32's 10 bits, which is faster. Off by default.
void set_tf32(bool allowed);
/// Waits for all queued GPU work, and throws any error that it met.
void synchronize();
/// Returns cached buffers to the system.
void empty_cache();

namespace detail::core {

using backend::Backend;

const Backend& cpu_backend();
const Backend& backend_of(Device device);
inline Device device_of(const Backend& on) { return on.cuda_index < 0 ? Device::cpu() : Device::cuda(on.cuda_index); }

[[noreturn]] void throw_failure(const Backend& on, backend::Status status);
[[noreturn]] void throw_mixed_devices(const char* op, const Backend& a, const Backend& b);

/// Calls one entry of a back end's table, and throws if it fails.
template <class... Parameters, class... Args>
void call_entry(const Backend& on, backend::Status (*entry)(Parameters...), const Args&... args) {
  if (on.activate) on.activate(on.cuda_index);
  if (const backend::Status status = entry(args...); status != backend::Status::ok) throw_failure(on, status);
}

/// Every kernel call passes through here. Its pointers come from `Array::address`.
template <class Call>
void launch(const Backend& on, backend::Kernel<Call> kernel, const Call& call) {
  if (program::recorder) [[unlikely]]
    return program::record(on, kernel, call);
  call_entry(on, kernel, call);
}

template <class Call>
void launch(const Backend& on, backend::Kernel<Call> Backend::* kernel, const Call& call) {
  launch(on, on.*kernel, call);
}

}  // namespace detail::core
}  // namespace reel
