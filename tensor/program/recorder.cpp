#include "recorder.hpp"

#include <algorithm>
#include <string_view>
#include <tuple>

#include "../fail.hpp"

namespace reel::detail::program {

using core::Array;

constinit thread_local Recorder* recorder = nullptr;

void forbid_replay(const char* reason) {
  if (recorder) recorder->forbid(reason);
}

template <class C>
void record(const Backend& on, backend::Kernel<C> kernel, const C& call) {
  Instruction instruction(on, kernel, call);
  if constexpr (std::is_same_v<C, backend::StepCall>)
    instruction.tensors.assign(call.tensors, call.tensors + call.count);
  recorder->launch(instruction);
}

/// Only this file sees the body of `record`. Keeping its address for each kind of call makes the compiler emit them
/// all.
template <class... Calls>
constexpr auto each_record(const std::variant<Calls...>* /*kinds*/) {
  return std::tuple{&record<Calls>...};
}
[[gnu::used]] constexpr auto kRecords = each_record(static_cast<const Call*>(nullptr));

const char* Recording::first_difference(const Recording& other) const {
  const auto [mine, theirs] =
      std::ranges::mismatch(fingerprints, other.fingerprints, {}, &Fingerprint::hash, &Fingerprint::hash);
  if (mine != fingerprints.end()) return mine->name;
  return theirs != other.fingerprints.end() ? theirs->name : nullptr;
}

bool Recording::differs_by_aliasing(const Recording& earlier) const {
  const auto lies_in = [](const List<std::span<const char>>& list) {
    return [&list](std::span<const char> part) {
      return std::ranges::any_of(list, [&](std::span<const char> whole) {
        return !std::less<>()(part.data(), whole.data()) &&
               !std::less<>()(whole.data() + whole.size(), part.data() + part.size());
      });
    };
  };
  const auto is_still_used = [&](std::span<const char> read) {
    return lies_in(outside_reads)(read) || lies_in(inputs)(read);
  };
  return (std::ranges::any_of(outside_reads, lies_in(earlier.inputs)) ||
          std::ranges::any_of(earlier.outside_reads, lies_in(inputs))) &&
         std::ranges::all_of(earlier.outside_reads, is_still_used);
}

Recorder::Recorder(Purpose purpose, std::span<const Array* const> inputs, std::size_t expected_calls)
    : purpose_(purpose), keeps_calls_(expected_calls > 0) {
  recording_.program.instructions.reserve(expected_calls);
  for (const Array* input : inputs) {
    const uintptr_t base = input->count() > 0 ? outer_address(*input) : 0;
    add_slot(*input, {Role::input, &input->backend(), input->extent_in_bytes()}, base, true);
    recording_.inputs.emplace_back(input->position(), input->extent_in_bytes());
    input_layouts_.push_back(layout_of(*input));
  }
  recorder = this;
}

bool Recorder::is_input(const Array& array, std::size_t input) const {
  return !has_made(array) && &array.storage() == slots_[input].storage &&
         array.position() == recording_.inputs[input].data() && layout_of(array) == input_layouts_[input];
}

void Recorder::note_birth(const core::Storage& storage) {
  for (Recorder* each = this; each; each = each->outer_) each->made_[&storage] = kNoSlot;
}

void Recorder::note_death(const core::Storage& storage) noexcept {
  for (Recorder* each = this; each; each = each->outer_) each->made_.erase(&storage);
}

void Recorder::note_draw(RandomState drawn) {
  for (Recorder* each = this; each; each = each->outer_) {
    if (each->purpose_ == Purpose::vmap) each->refuse("it draws random numbers");
    each->draws_.push_back(drawn);
    ++each->recording_.program.draws;
  }
}

void Recorder::note_settings(SettingsSource source) {
  for (Recorder* each = this; each; each = each->outer_) each->recording_.program.settings.push_back(source);
}

void Recorder::note_flag(const std::shared_ptr<const bool>& flag) {
  for (Recorder* each = this; each; each = each->outer_) each->recording_.flags.push_back({flag, *flag});
}

void Recorder::forbid(const char* reason) {
  for (Recorder* each = this; each; each = each->outer_) each->refuse(reason);
}

uintptr_t Recorder::outer_address(const Array& array) {
  return reinterpret_cast<uintptr_t>(outer_ ? outer_->address(array) : array.position());
}

uint32_t Recorder::add_slot(const Array& array, Buffer buffer, uintptr_t base, bool varies, uint64_t identity) {
  slots_.push_back({&array.storage(), base, recording_.program.add(std::move(buffer)), varies, false, identity});
  return static_cast<uint32_t>(slots_.size() - 1);
}

Place Recorder::locate(const Array& array) {
  core::Storage& storage = array.storage();
  const int64_t offset = array.position() - static_cast<char*>(storage.data);
  const uintptr_t base = outer_address(array) - offset;
  if (const auto made = made_.find(&storage); made != made_.end()) {
    if (made->second == kNoSlot)
      made->second = add_slot(array, {Role::temporary, storage.backend, storage.bytes}, base, false);
    return {made->second, offset};
  }
  for (uint32_t input = 0; input < recording_.inputs.size(); ++input) {
    if (slots_[input].storage != &storage) continue;
    const int64_t start = array.position() - recording_.inputs[input].data();
    if (start >= 0 && start + array.extent_in_bytes() <= buffer_of(slots_[input]).bytes) return {input, start};
  }
  recording_.outside_reads.emplace_back(array.position(), array.extent_in_bytes());
  // The outer recorder may know parts of one storage as separate inputs.
  uint32_t& slot = outside_.try_emplace(&storage, kNoSlot).first->second;
  if (slot == kNoSlot || slots_[slot].base != base) {
    Buffer buffer{Role::outside, storage.backend, storage.bytes, core::Ref<core::Storage>::share(&storage), base};
    slot =
        add_slot(array, std::move(buffer), base, purpose_ == Purpose::compile, reinterpret_cast<uintptr_t>(&storage));
  }
  return {slot, offset};
}

void* Recorder::address(const Array& array) { return locate(array).pointer(); }

void Recorder::note_read(const char* reader) {
  const bool throws = purpose_ == Purpose::compile && !recording_.refusal;
  refuse("it reads a value");
  if (!throws) return;
  core::fail(
      "compile: the function reads a value with {}, which a replay would not do again.\n"
      "Return the tensor and read it outside, or choose between values with where().\n"
      "A custom op that works on raw pointers cannot be compiled.",
      reader);
}

void Recorder::note_host_access(const Array& array, const char* reader) {
  Slot& slot = slots_[locate(array).buffer];
  const bool is_made = buffer_of(slot).role == Role::temporary;
  if (slot.varies || (!is_made && array.storage().may_change_unseen())) note_read(reader);
  slot.is_touched = is_made;
  if (outer_) outer_->note_host_access(array, reader);
}

/// What the host may have written becomes a constant, and a call that copies it.
void Recorder::copy_host_values(Slot& slot) {
  const core::Storage& storage = *slot.storage;
  if (buffer_of(slot).role != Role::temporary || storage.backend->allocate || slot.varies) return;
  if (!std::exchange(slot.is_touched, false) && !storage.may_change_unseen()) return;
  const std::string_view values(static_cast<const char*>(storage.data), storage.bytes);
  const uint64_t identity = std::hash<std::string_view>()(values);
  if (std::exchange(slot.identity, identity) == identity && !buffer_of(slot).is_written) return;
  const Buffer constant =
      keeps_calls_ ? Buffer::constant(*storage.backend, storage.bytes) : Buffer{Role::constant, storage.backend, 0};
  const Place from{recording_.program.add(constant), 0};
  if (!keeps_calls_) return;
  std::ranges::copy(values, static_cast<char*>(constant.storage->data));
  recording_.program.instructions.push_back(
      byte_copy(*storage.backend, Place{slot.buffer, 0}.pointer(), from.pointer(), storage.bytes));
}

void Recorder::note_write(Slot& slot, bool varies) {
  Buffer& buffer = buffer_of(slot);
  buffer.is_written = true;
  slot.varies = slot.varies || varies;
  if (buffer.role != Role::temporary) {
    if (purpose_ == Purpose::vmap) refuse("it writes to a tensor that it did not make");
  } else if (slot.storage->borrowed || (slot.varies && slot.storage->may_change_unseen())) {
    note_read("a pointer from from_blob or mutable_data");
  }
}

int64_t Recorder::variable_of(Instruction& instruction) {
  if (const auto* step = instruction.as<backend::StepCall>()) return (stepped_tensors_ += step->count) - step->count;
  const auto [seed, stream, live] = instruction.stream_fields();
  if (!seed) return -1;
  const auto found = std::find(draws_.rbegin(), draws_.rend(), RandomState{*seed, *stream});
  if (found != draws_.rend()) *seed = *stream = 0;
  return draws_.rend() - found - 1;
}

void Recorder::launch(Instruction& instruction) {
  const List<Operand> operands = instruction.operands();
  List<Place> places;
  places.reserve(operands.size());
  for (const Operand& operand : operands) {
    if (!Place::is_packed(operand.get()))
      core::fail("{}: a pointer of its call is not from address()", instruction.name());
    Slot& slot = slots_[places.emplace_back(operand.place()).buffer];
    copy_host_values(slot);
    operand.set(Place::at(slot.base, places.back().offset));
  }
  try {
    const Unrecorded passed_on(outer_);
    instruction.launch();
  } catch (...) {
    refuse("it catches an error");
    throw;
  }

  instruction.variable = variable_of(instruction);
  const auto* map = instruction.as<backend::MapCall>();
  bool varies = instruction.variable >= 0;
  for (std::size_t i = 0; i < operands.size(); ++i)
    varies = varies || (operands[i].reads && slots_[places[i].buffer].varies);
  uint64_t hash = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Slot& slot = slots_[places[i].buffer];
    const Buffer& before = buffer_of(slot);
    // A map's result is its last operand.
    if (map && operands[i].writes && before.role == Role::temporary && (before.is_read || before.is_written) &&
        element_count(*map) * size_of(map->out.dtype) == before.bytes) {
      slot.buffer = recording_.program.add({Role::temporary, before.on, before.bytes});
      slot.varies = false;
    }
    if (operands[i].reads) buffer_of(slot).is_read = true;
    if (operands[i].writes) note_write(slot, varies);
    operands[i].set(Place{slot.buffer, places[i].offset}.pointer());
    hash = mixed(hash, slot.identity + buffer_of(slot).bytes);
  }
  add_fingerprint(mixed(hash, instruction.fingerprint()), instruction.name());
  if (keeps_calls_ && !recording_.refusal) recording_.program.instructions.push_back(std::move(instruction));
}

Place Recorder::keep(const Array& array) {
  const auto [index, offset] = locate(array);
  Slot& slot = slots_[index];
  copy_host_values(slot);
  Buffer& buffer = buffer_of(slot);
  if (buffer.role == Role::outside) refuse("it assigns a parameter or a global to a buffer, without clone()");
  if (buffer.role == Role::temporary) buffer.role = Role::result;
  buffer.is_read = true;
  add_fingerprint(mixed(mixed(slot.identity, slot.buffer), offset), "its results");
  return {slot.buffer, offset};
}

void Recorder::mark_as_trial(std::size_t first_call) {
  for (Instruction& instruction : std::span(recording_.program.instructions).subspan(first_call))
    instruction.is_trial = true;
}

}  // namespace reel::detail::program
