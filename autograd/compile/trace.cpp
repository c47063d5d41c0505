#include "trace.hpp"

#include <algorithm>

#include "../../tensor/fail.hpp"
#include "../tape/backward.hpp"
#include "../tape/observer.hpp"

namespace reel::detail::program {

using core::Array;

namespace {

constexpr tape::Op kCompiled{"compile", [](tape::Backward& /*pass*/) {
                               core::fail(
                                   "backward: it has reached a result of a compiled function, which has no history.\n"
                                   "Call backward() inside that function, or detach() the result.");
                             }};

Tensor result_of(Array values, bool had_history) {
  Tensor result(std::move(values));
  if (!had_history) return result;
  result.state().node = tape::Node::allocate(0, 0, 0, &kCompiled, result.array());
  result.state().node->sequence = ++tape::this_thread.latest_sequence;
  return result;
}

bool overlap(const char* a, int64_t a_bytes, const char* b, int64_t b_bytes) {
  return std::less<>()(a, b + b_bytes) && std::less<>()(b, a + a_bytes);
}

}  // namespace

Tensors sealed(Tensors results) {
  // The graphs go first, since they may hold the results' memory too.
  for (Tensor& result : results) {
    if (result.defined()) result = result_of(result.array(), result.requires_grad());
  }
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    const core::Storage& storage = result.array().storage();
    if (!storage.unshared() || storage.may_change_unseen() || (recorder && !recorder->has_made(result.array()))) {
      result = result_of(core::clone(result.array()), result.requires_grad());
    }
  }
  return results;
}

Trace::Trace(const Signature& signature, const Cache::Body& body, std::size_t expected_calls, Tensors& returned) {
  for (const Array* input : signature.inputs) untried_positions.push_back(input->position());
  Recorder own(Purpose::compile, signature.inputs, expected_calls);
  returned = sealed(body());

  List<const core::Storage*> kept;
  const auto describe = [&](const Tensor& x) -> Output {
    own.add_fingerprint(x.defined() ? 1 + static_cast<int>(x.dtype()) * 2 + (x.requires_grad() ? 1 : 0) : 0,
                        "its results");
    if (!x.defined()) return {};
    const Array& array = x.array();
    for (int axis = 0; axis < x.ndim(); ++axis)
      own.add_fingerprint(mixed(x.shape()[axis], array.strides()[axis]), "its results");
    if (own.has_made(array)) kept.push_back(&array.storage());
    return {own.has_made(array) ? Output::made : Output::of_input,
            own.keep(array),
            x.shape(),
            array.strides(),
            x.dtype(),
            x.requires_grad()};
  };
  for (const Tensor& result : returned) results.push_back(describe(result));
  for (const auto& [tensor, input] : signature.slots) {
    const bool is_unchanged = tensor->defined() && input >= 0 && own.is_input(tensor->array(), input);
    slots.push_back(is_unchanged ? Output{Output::unchanged} : describe(*tensor));
    if (tensor->defined() && (tensor->requires_grad() ||
                              (slots.back().kind == Output::made && tensor->array().storage().may_change_unseen()))) {
      own.forbid("it assigns to a buffer a tensor with history, or with memory that a pointer can reach");
    }
  }
  std::ranges::sort(kept);
  leaves_tensors = own.survivors() > kept.size() - std::ranges::unique(kept).size();
  recording = own.take();

  for (const SettingsSource& source : recording.program.settings) {
    if (std::ranges::count(signature.optimizers, source.optimizer) > 0) continue;
    core::fail("compile: the function steps an optimizer that is not one of its arguments. Pass it as one.");
  }
}

Replay::Replay(Trace& trace, const Signature& signature, Arenas& arenas)
    : executable_(std::move(trace.recording.program), arenas), results_(trace.results), slots_(trace.slots) {
  for (const Buffer& each : executable_.buffers()) {
    if (each.role == Role::outside) outside_.push_back(&each);
  }
  const auto add = [&](Trace::Output& output, int slot) {
    if (output.kind != Trace::Output::made) return;
    const auto known = std::ranges::find(made_, output.place.buffer, &Made::buffer);
    const auto index = static_cast<uint32_t>(known - made_.begin());
    known != made_.end() ? void(known->reusable_slot = -1) : made_.push_back({output.place.buffer, slot});
    output.place.buffer = index;
  };
  for (Trace::Output& result : results_) add(result, -1);
  for (int i = 0; i < std::ssize(slots_); ++i) {
    const int input = signature.slots[i].input;
    const bool is_free = input >= 0 && !uses_input(input) && std::ranges::count(signature.shared_inputs, input) == 0;
    add(slots_[i], is_free ? i : -1);
  }
}

bool Replay::has_hazard(const Signature& signature) const {
  for (const int index : signature.shared_inputs) {
    const Buffer& input = buffer(index);
    const char* position = signature.inputs[index]->position();
    const auto collides = [&](const Buffer& other, const void* start) {
      return (input.is_written || other.is_written) && input.on == other.on &&
             overlap(position, input.bytes, static_cast<const char*>(start), other.bytes);
    };
    if (!uses_input(index)) continue;
    for (const Buffer* other : outside_) {
      if (collides(*other, other->storage->data)) return true;
    }
    for (const int other : signature.shared_inputs) {
      if (!input.is_written) break;
      if (other != index && uses_input(other) && collides(buffer(other), signature.inputs[other]->position()))
        return true;
    }
  }
  return false;
}

bool Replay::holds_orphan() const {
  return std::ranges::any_of(outside_, [](const Buffer* each) { return each->storage->unshared(); });
}

Tensor Replay::tensor_of(const Trace::Output& output, const Signature& signature) const {
  if (output.kind == Trace::Output::absent) return {};
  const Array start = output.kind == Trace::Output::of_input
                          ? *signature.inputs[output.place.buffer]
                          : Array::over(made_[output.place.buffer].storage, output.dtype);
  return result_of(start.view(output.shape, output.strides, output.place.offset / size_of(output.dtype)),
                   output.had_history);
}

std::optional<Tensors> Replay::run(const Signature& signature) {
  const auto takes_over = [&](const Made& made) {
    if (made.reusable_slot < 0) return false;
    const Trace::Output& wanted = slots_[made.reusable_slot];
    const Array& old = signature.slots[made.reusable_slot].tensor->array();
    return old.position() == old.storage().data && wanted.place.offset == 0 && old.dtype() == wanted.dtype &&
           old.storage().bytes == buffer(made.buffer).bytes && &old.backend() == buffer(made.buffer).on &&
           old.shape() == wanted.shape && old.strides() == wanted.strides;
  };
  for (Made& made : made_) {
    const bool is_old = takes_over(made);
    made.storage = is_old ? core::Ref<core::Storage>()
                          : core::Storage::allocate(*buffer(made.buffer).on, buffer(made.buffer).bytes);
    executable_.bind(made.buffer,
                     is_old ? signature.slots[made.reusable_slot].tensor->array().position() : made.storage->data);
  }
  for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
    executable_.bind(i, signature.inputs[i]->position());
    if (buffer(i).is_written) core::note_write(*signature.inputs[i]);
  }
  for (const Buffer* each : outside_) {
    if (each->is_written) each->storage->note_whole_write();
  }
  try {
    if (!executable_.run()) return {};
  } catch (...) {
    // As after zero_grad() and a forward pass that threw.
    for (const Made& made : made_) {
      if (!made.storage) *signature.slots[made.reusable_slot].tensor = Tensor();
    }
    throw;
  }

  // The slots are assigned last, since one may get what another holds now.
  Tensors results;
  results.reserve(results_.size());
  for (const Trace::Output& result : results_) results.push_back(tensor_of(result, signature));
  List<std::pair<Tensor*, Tensor>> assignments;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Trace::Output& slot = slots_[i];
    if (slot.kind == Trace::Output::unchanged ||
        (slot.kind == Trace::Output::made && !made_[slot.place.buffer].storage))
      continue;
    if (slot.kind != Trace::Output::absent || signature.slots[i].input >= 0)
      assignments.emplace_back(signature.slots[i].tensor, tensor_of(slot, signature));
  }
  for (auto& [slot, tensor] : assignments) *slot = std::move(tensor);
  for (Made& made : made_) made.storage = {};
  return results;
}

}  // namespace reel::detail::program
