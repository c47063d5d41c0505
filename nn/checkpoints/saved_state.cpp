#include "saved_state.hpp"

#include "../../tensor/map.hpp"

namespace reel::detail::core {

void Changes::add(std::function<void()> change) { changes_.push_back(std::move(change)); }

void Changes::commit() const {
  for (const auto& change : changes_) change();
}

void SavedTensor::stage(const Array& target, Changes& changes) const {
  std::function<void(const Array&)> write = stream_into;
  if (!write || dtype != target.dtype() || !target.is_contiguous()) {
    // A copy, since the source may be another of the targets.
    const Array values = Array::like(target, target.dtype());
    copy_into(values, read());
    write = [values](const Array& to) { copy_into(to, values); };
  }
  changes.add([write, target] {
    target.storage().note_whole_write();
    write(target);
  });
}

SavedState as_saved(const StateDict& state) {
  SavedState saved;
  for (const auto& [name, tensor] : state) {
    if (!tensor.defined()) continue;
    saved.emplace(name, SavedTensor{tensor.shape(), tensor.dtype(), [values = tensor.array()] { return values; }});
  }
  return saved;
}

StateDict cloned(StateDict state) {
  for (auto& [name, tensor] : state) tensor = Tensor(clone(tensor.array()));
  return state;
}

}  // namespace reel::detail::core
