#pragma once

// A recorded program: a list of kernel calls, in which each pointer names a buffer and an offset. Views, broadcasting
// and the tape have all gone by then.

#include <cstring>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "../../backends/cpu/scalars.hpp"
#include "../host.hpp"
#include "../pool.hpp"

namespace reel::detail::program {

using backend::Backend;
using backend::Status;

template <class T>
using List = std::vector<T, core::pool::Allocator<T>>;

/// What a recorded pointer stands for. It is packed into the pointer's bits, so arithmetic on it moves the offset.
struct Place {
  uint32_t buffer;
  int64_t offset;

  static Place of(const void* pointer) {
    const auto bits = reinterpret_cast<uintptr_t>(pointer);
    return {static_cast<uint32_t>((bits & ~kMark) >> kOffsetBits), static_cast<int64_t>(bits % (kOne << kOffsetBits))};
  }
  void* pointer() const { return at(kMark | uintptr_t{buffer} << kOffsetBits, offset); }
  static bool is_packed(const void* pointer) { return (reinterpret_cast<uintptr_t>(pointer) & kMark) != 0; }
  /// `base` may be an address, or itself a packed place.
  static void* at(uintptr_t base, int64_t offset) {
    return reinterpret_cast<void*>(base + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  static constexpr int kOffsetBits = 39;
  static constexpr uintptr_t kOne = 1, kMark = kOne << 63, kMostBuffers = kMark >> kOffsetBits;
};

enum class Role : uint8_t {
  temporary,
  constant,  ///< The program owns it.
  outside,   ///< The same memory in each run, such as a parameter.
  input,     ///< Given anew for each run. These are a program's first buffers.
  result,    ///< New in each run, and kept after it.
};

struct Buffer {
  Role role;
  const Backend* on;
  int64_t bytes;
  core::Ref<core::Storage> storage = {};  ///< Of a constant or an outside buffer, as is `base`.
  uintptr_t base = 0;
  bool is_read = false, is_written = false;  ///< By the calls as they were recorded.

  static Buffer constant(const Backend& on, int64_t bytes);
  bool is_own() const { return role == Role::temporary || role == Role::constant; }
};

/// Calls that run together on one block of rows after another: see region.hpp.
class Region;
using SharedRegion = std::shared_ptr<Region>;

struct Instruction;

struct Scalars {
  DType dtype;
  List<cpu::ScalarOp> ops;
};

struct Chain {
  DType dtype;
  int64_t rows, columns;
  List<backend::Link> links;
  std::shared_ptr<List<Instruction>> calls;  ///< What it stands for, to print.

  static backend::LinkForm form_of(const backend::Link& link) {
    return static_cast<backend::LinkForm>(link.code % backend::kLinkForms);
  }
};

using Call = std::variant<backend::MapCall, backend::ReduceCall, backend::ScanCall, backend::TopkCall,
                          backend::SearchCall, backend::NonzeroCall, backend::IndexCall, backend::IotaCall,
                          backend::RandomCall, backend::DropoutCall, backend::MatmulCall, backend::SoftmaxCall,
                          backend::ClassLossCall, backend::StepCall, backend::ConfusionCall, backend::ConvolutionCall,
                          backend::PoolCall, backend::BatchNormCall, backend::RowNormCall, backend::AttentionCall,
                          backend::RecurrenceCall, core::HostCall, Scalars, Chain, SharedRegion>;

/// A pointer field of a call.
struct Operand {
  void* field;
  bool reads, writes;

  // The fields have various pointer types.
  void* get() const {
    void* pointer = nullptr;
    std::memcpy(static_cast<void*>(&pointer), field, sizeof pointer);
    return pointer;
  }
  void set(const void* pointer) const { std::memcpy(field, static_cast<const void*>(&pointer), sizeof pointer); }
  Place place() const { return Place::of(get()); }
  uint32_t buffer() const { return place().buffer; }
};

/// Where a call that draws random numbers says which.
struct StreamFields {
  uint64_t *seed, *stream;
  backend::LiveStream* live;
};

struct Instruction {
  template <class C>
  Instruction(const Backend& device, backend::Kernel<C> function, C arguments)
      : on(&device), kernel(reinterpret_cast<void (*)()>(function)), call(std::move(arguments)) {}

  template <class C>
  C* as() {
    return std::get_if<C>(&call);
  }
  template <class C>
  bool runs(backend::Kernel<C> function) const {
    return kernel == reinterpret_cast<void (*)()>(function);
  }

  /// Its pointers that are not null.
  List<Operand> operands();
  /// A hash of all its arguments.
  uint64_t fingerprint();
  /// Null pointers if it draws nothing.
  StreamFields stream_fields();
  const char* name() const;
  /// Whether the values that it reads can make it throw.
  bool can_fail() const;

  /// Calls the kernel. The pointers must be addresses.
  Status run();
  /// The same through `core::launch`, so that a recorder sees it.
  void launch();

  const Backend* on;
  void (*kernel)();
  Call call;
  List<backend::StepTensor> tensors = {};  ///< The list of a StepCall.
  /// Which of a run's random streams it takes, or for a step, the first of its settings. -1 if nothing varies.
  int64_t variable = -1;
  bool is_trial = false;  ///< `vmap` made it only to learn the calls, so its errors need not be repeated.
};

/// Gives an optimizer's settings for one parameter, and counts the step.
struct SettingsSource {
  backend::StepSettings<double> (*next)(void* optimizer, std::size_t slot);
  void* optimizer;
  std::size_t slot;
};

struct Program {
  List<Buffer> buffers;
  List<Instruction> instructions;
  /// Each copies from an outside buffer to a constant one, and runs only when the first has changed.
  List<Instruction> preparations;
  int64_t draws = 0;  ///< How many random streams a run takes.
  List<SettingsSource> settings;

  uint32_t add(Buffer buffer);
  /// Extends `marked`, a flag per buffer, to all that the marked ones influence.
  void spread(List<char>& marked);
  /// How many operands name each buffer.
  List<int64_t> use_counts();
  void erase_instructions(const List<char>& marked);
  std::string text();
};

/// A copy of `bytes` bytes.
Instruction byte_copy(const Backend& on, void* to, const void* from, int64_t bytes);
/// Drops axes of size 1, and joins neighbours that all operands walk evenly.
void merge_axes(backend::MapCall& call);
int64_t element_count(const backend::MapCall& call);
/// Time per element, in additions.
int cost_of(const backend::MapCall& call);

/// Mixes `value` into a hash: the two halves of a product with a large odd number.
inline uint64_t mixed(uint64_t hash, uint64_t value) {
  const __uint128_t product = __uint128_t{(hash + 0x9e3779b97f4a7c15) ^ value} * 0xbf58476d1ce4e5b9;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

/// A hash of all that a kernel call can depend on, but where the elements are.
inline uint64_t layout_of(const core::Array& array) {
  const core::Storage& storage = array.storage();
  uint64_t hash = reinterpret_cast<uintptr_t>(storage.backend) << 16 | static_cast<unsigned>(array.dtype()) << 8 |
                  array.rank() << 4 | (storage.may_change_unseen() ? 2 : 0) | (storage.read_only ? 1 : 0);
  for (int axis = 0; axis < array.rank(); ++axis) {
    hash = mixed(hash, array.shape()[axis]);
    if (!array.is_contiguous()) hash = mixed(hash, ~array.strides()[axis]);
  }
  return hash;
}

}  // namespace reel::detail::program
