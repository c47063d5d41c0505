#pragma once

// Runs a function as usual, and lists its kernel calls. While it lives, `Array::address` gives out places in slots, one
// slot per storage. `launch` turns them back into addresses for the kernel, and into buffers for the list.

#include <unordered_map>

#include "../random.hpp"
#include "program.hpp"

namespace reel::detail::program {

struct Recording {
  struct Fingerprint {
    uint64_t hash;
    const char* name;
  };

  /// The name of the first call in which two recordings differ, or null.
  const char* first_difference(const Recording& other) const;

  /// Memory from outside that lies within an input counts as a part of that input. Whether an earlier recording may
  /// differ only for that reason.
  bool differs_by_aliasing(const Recording& earlier) const;

  /// A flag of the host's that the function has read, and its value then.
  struct Flag {
    std::weak_ptr<const bool> place;
    bool value;
  };

  Program program;
  List<Flag> flags;
  List<std::span<const char>> inputs, outside_reads;  ///< Where in memory they are.
  List<Fingerprint> fingerprints;                     ///< One per call, even if the calls are not kept.
  const char* refusal = nullptr;                      ///< Why it must not be replayed.
};

enum class Purpose : uint8_t {
  compile,  ///< All that the function did not make may vary, and reading it throws.
  vmap,     ///< Only the inputs vary. Reading them, writing to the outside and drawing numbers forbid a replay.
};

class Recorder {
 public:
  /// `expected_calls` is 0 to take only the fingerprints.
  Recorder(Purpose purpose, std::span<const core::Array* const> inputs, std::size_t expected_calls);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { recorder = outer_; }

  // What the library reports. Each also goes to the recorders around this one.
  void note_birth(const core::Storage& storage);
  void note_death(const core::Storage& storage) noexcept;
  void note_host_access(const core::Array& array, const char* reader);
  void note_draw(RandomState drawn);
  void note_settings(SettingsSource source);
  void note_flag(const std::shared_ptr<const bool>& flag);
  void forbid(const char* reason);
  void* address(const core::Array& array);
  void launch(Instruction& instruction);

  /// Whether the function made the storage of `array`.
  bool has_made(const core::Array& array) const { return made_.contains(&array.storage()); }
  /// Whether `array` is what that input was.
  bool is_input(const core::Array& array, std::size_t input) const;
  /// How many of the storages that it made still exist.
  std::size_t survivors() const { return made_.size(); }
  /// For an array that outlasts the call. If the function made it, its buffer becomes a result.
  Place keep(const core::Array& array);
  /// Adds to what two recordings must agree on.
  void add_fingerprint(uint64_t hash, const char* name) { recording_.fingerprints.push_back({hash, name}); }

  bool has_refused() const { return recording_.refusal != nullptr; }
  std::size_t call_count() const { return recording_.program.instructions.size(); }
  void mark_as_trial(std::size_t first_call);
  Recording take() { return std::move(recording_); }

 private:
  struct Slot {
    const core::Storage* storage;
    uintptr_t base;     ///< The address of offset 0, or its place for the outer recorder.
    uint32_t buffer;    ///< A write to all of it starts a new one, so that most buffers hold one value.
    bool varies;        ///< Whether it may hold other values in another run.
    bool is_touched;    ///< Whether the host has had a pointer to it since the last call that used it.
    uint64_t identity;  ///< Of its memory if that is outside, or of what the host has put there.
  };
  static constexpr uint32_t kNoSlot = UINT32_MAX;
  using SlotMap = std::unordered_map<const core::Storage*, uint32_t, std::hash<const void*>, std::equal_to<>,
                                     core::pool::Allocator<std::pair<const core::Storage* const, uint32_t>>>;

  Place locate(const core::Array& array);
  uintptr_t outer_address(const core::Array& array);
  uint32_t add_slot(const core::Array& array, Buffer buffer, uintptr_t base, bool varies, uint64_t identity = 0);
  void copy_host_values(Slot& slot);
  void note_read(const char* reader);
  void note_write(Slot& slot, bool varies);
  int64_t variable_of(Instruction& instruction);
  Buffer& buffer_of(const Slot& slot) { return recording_.program.buffers[slot.buffer]; }
  void refuse(const char* reason) { recording_.refusal = recording_.refusal ? recording_.refusal : reason; }

  Purpose purpose_;
  bool keeps_calls_;
  Recorder* outer_ = recorder;
  Recording recording_;
  List<Slot> slots_;  ///< Those of the inputs come first.
  List<uint64_t> input_layouts_;
  SlotMap made_, outside_;
  List<RandomState> draws_;
  int64_t stepped_tensors_ = 0;
};

}  // namespace reel::detail::program
