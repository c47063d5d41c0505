#include "signature.hpp"

#include "../../tensor/cuda.hpp"
#include "../../tensor/program/program.hpp"
#include "../tape/observer.hpp"
#include "../tape/reuse.hpp"

namespace reel::detail::program {

void Signature::reset(bool keeps_owners) {
  keeps_owners_ = keeps_owners;
  has_history = false;
  inputs.clear(), shared_inputs.clear(), slots.clear(), optimizers.clear(), owners.clear(), parameters_.clear();
  repeated_ = changing = 0;
  lasting = static_cast<unsigned>(default_dtype()) << 2 | (core::allows_tf32() ? 2 : 0) |
            (tape::this_thread.grad_enabled ? 1 : 0);
}

void Signature::add_word(uint64_t word) { lasting = mixed(lasting, word); }

int Signature::add_array(const core::Array& array, bool is_shared, uint64_t& hash) {
  const auto index = static_cast<int>(inputs.size());
  hash = mixed(hash, layout_of(array) + (is_shared ? 1 : 0));
  inputs.push_back(&array);
  if (is_shared) shared_inputs.push_back(index);
  return index;
}

void Signature::add_fixed(const core::Array& array) {
  // Whoever replaces such an array gives it new memory, so the layout need not be looked at.
  if (!array.defined()) return add_word(0);
  const auto storage = reinterpret_cast<uintptr_t>(&array.storage());
  add_word(std::rotl(storage, 32) + reinterpret_cast<uintptr_t>(array.position()) * 3 +
           (array.storage().may_change_unseen() ? 1 : 0));
}

void Signature::add_gradient(const Tensor& x) {
  tape::Node* node = x.state().own_node();
  add_word(node ? 1 + (x.state().node ? 1 : 0) : 0);
  if (!node) return;
  has_history = has_history || !node->is_leaf();
  for (std::size_t i = 0; node->extras && i < node->extras->hooks.size(); ++i) {
    if (!node->extras->hooks[i]->removed) add_identity(node->extras->hooks[i]);
  }
  // A backward pass adds to a gradient in place only if nobody else holds it.
  const Tensor& gradient = node->grad;
  if (!gradient.defined()) changing = mixed(changing, 0);
  slots.push_back(
      {&node->grad, gradient.defined() ? add_array(gradient.array(), !tape::is_exclusive(gradient), changing) : -1});
}

void Signature::add_input(const Tensor& x) {
  if (!x.defined()) return add_word(0);
  add_array(x.array(), true, lasting);
  add_gradient(x);
  // Two tensors over one memory share a gradient only if they are one tensor.
  for (std::size_t i = 0; x.state().node && i + 1 < slots.size(); ++i) {
    if (slots[i].tensor == slots.back().tensor) add_word(i);
  }
}

void Signature::add_parameter(const Tensor& parameter) {
  if (repeated_ < parameters_.size() && parameters_[repeated_] == &parameter.state()) {
    lasting += ++repeated_;
    return;
  }
  parameters_.push_back(&parameter.state());
  add_fixed(parameter.array());
  add_gradient(parameter);
}

void Signature::add_variable(const Tensor& variable) {
  changing = mixed(changing, 1);
  has_history = has_history || (variable.defined() && variable.requires_grad());
  slots.push_back(
      {const_cast<Tensor*>(&variable), variable.defined() ? add_array(variable.array(), true, changing) : -1});
}

void Signature::finish() {
  for (const int a : shared_inputs) {
    for (const int b : shared_inputs) {
      if (b == a) break;
      const core::Storage &one = inputs[a]->storage(), &other = inputs[b]->storage();
      if ((&one != &other && !one.borrowed && !other.borrowed) || !inputs[a]->may_overlap(*inputs[b])) continue;
      const auto distance =
          reinterpret_cast<uintptr_t>(inputs[a]->position()) - reinterpret_cast<uintptr_t>(inputs[b]->position());
      changing = mixed(mixed(changing, uint64_t(a) << 32 | b), 2 * distance + (&one == &other ? 1 : 0));
    }
  }
}

}  // namespace reel::detail::program
