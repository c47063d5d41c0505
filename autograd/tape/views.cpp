#include "views.hpp"

#include <mutex>

#include "../../tensor/fork_safe.hpp"
#include "../ops/reductions.hpp"
#include "reuse.hpp"

namespace reel::detail::tape {
namespace {

using core::Array;

Array uninitialised(const Shape& shape, const core::Strides& strides, const Array& model) {
  if (strides.empty()) return {shape, model.dtype(), model.backend()};
  return Array({core::extent(shape, strides)}, model.dtype(), model.backend()).view(shape, strides);
}

/// Adds the running node's gradient into a window of the gradient of `whole`.
void give_window(Backward& pass, Node& whole, Window window) {
  Tensor part = pass.take_grad();
  for (int axis = 0; axis < part.ndim(); ++axis) {
    if (window.strides[axis] != 0 || window.shape[axis] < 2) continue;
    part = sum(part, axis, true);  // The view repeats these elements.
    window.shape[axis] = 1;
  }
  // An observer is shown what each node gives, so for it nothing is added in place.
  Tensor* total = pass.given ? nullptr : pass.engine.pending.find(whole);
  if (total) {
    *total = writable(std::move(*total), window.whole_strides);
    if (!pass.builds_graph()) return core::add_into(window.of(total->array()), part.array());
    slice_view(*total, window) += part;
    return;
  }
  Tensor first(uninitialised(whole.shape, window.whole_strides, part.array()));
  core::fill(first.array(), 0);
  if (pass.builds_graph()) {
    slice_view(first, window).copy_(part);
  } else {
    core::copy_into(window.of(first.array()), part.array());
  }
  pass.given ? pass.give(0, std::move(first)) : pass.engine.give(whole, std::move(first));
}

constexpr Op kSlice{
    "slice",
    [](Backward& pass) { give_window(pass, *pass.node.edges()[0], pass.attributes<StoredWindows>().window()); }, true};

// For a slice of a view, such as x[0][t]. A gradient for x[0] would be a whole row for each t. So it goes straight to
// the base, unless somebody wants that row.
void nested_slice_backward(Backward& pass) {
  const auto& windows = pass.attributes<StoredWindows>();
  Targets* targets = pass.engine.targets;
  Node* node = pass.node.edges()[0].get();
  for (; node != windows.base(); node = node->edges()[0].get()) {
    const bool is_wanted = pass.given || node->extras || (targets && targets->gradient_of(*node));
    if (is_wanted || node->is_leaf() || !node->op->is_view)
      return give_window(pass, *pass.node.edges()[0], windows.window(0));
  }
  give_window(pass, *node, windows.window(1));
}

constexpr Op kNestedSlice{"slice", nested_slice_backward, true};

// A row-major gradient saves the leaf a copy. But one that a nested slice has laid out like the leaf stays so, or a
// loop with both kinds would copy it back and forth.
void permuted_leaf_slice_backward(Backward& pass) {
  Node& leaf = *pass.node.edges()[0];
  const Tensor* total = pass.engine.pending.find(leaf);
  give_window(pass, leaf, pass.attributes<StoredWindows>().window(total && !total->is_contiguous() ? 1 : 0));
}

constexpr Op kPermutedLeafSlice{"slice", permuted_leaf_slice_backward, true};

Tensor handle_on(State& state) { return Tensor(Handle(core::Ref<State>::share(&state))); }

/// Null also if a module's `to` has given the base other memory.
State* live_base(const State& view) {
  State* base = view.history.base();
  return base && &base->array.storage() == &view.array.storage() ? base : nullptr;
}

// Several threads may read one view.
std::mutex catch_up_mutex;
[[maybe_unused]] const bool catch_up_mutex_is_safe = core::hold_across_fork<catch_up_mutex>();

}  // namespace

Window Window::locate(const Array& part, const Array& whole) {
  const int64_t bytes = part.count() == 0 ? 0 : part.position() - whole.position();
  return {part.shape(), part.strides(), bytes / size_of(part.dtype()),
          whole.is_contiguous() ? core::Strides() : whole.strides()};
}

// A window's words are its two ranks, its offset, each axis's size and stride, and then the whole's strides.
constexpr int64_t kRanks = 16;

void StoredWindows::add(const Window& window) {
  int64_t* next = words_ + count_;
  *next++ = window.shape.rank() + kRanks * window.whole_strides.rank();
  *next++ = window.offset;
  for (int axis = 0; axis < window.shape.rank(); ++axis) *next++ = window.shape[axis], *next++ = window.strides[axis];
  for (const int64_t stride : window.whole_strides) *next++ = stride;
  count_ = next - words_;
}

Window StoredWindows::window(int number) const {
  const int64_t* next = words_;
  if (number == 1) next += 2 + 2 * (*next % kRanks) + *next / kRanks;
  const int64_t ranks = *next++;
  Window window;
  window.offset = *next++;
  for (int64_t left = ranks % kRanks; left > 0; --left)
    window.shape.push_back(*next++), window.strides.push_back(*next++);
  for (int64_t left = ranks / kRanks; left > 0; --left) window.whole_strides.push_back(*next++);
  return window;
}

Tensor base_of(const Tensor& x) {
  State* base = live_base(x.state());
  return base ? handle_on(*base) : x;
}

void State::catch_up() {
  core::Ref<Node> old;  // Freeing it may run the destructor of a user's hook, so that waits until the lock is gone.
  const std::lock_guard lock(catch_up_mutex);
  if (!history.is_stale()) return;
  if (State* base = live_base(*this); base && base->node) {
    const Tensor whole = handle_on(*base);
    old = node;
    continue_with(
        make_node(kSlice, array, {&whole}, {}, StoredWindows(Window::locate(array, base->array)).attributes()));
  }
  history.mark_current();
}

Tensor record_view(const Op& op, Array&& result, const Tensor& x, Attributes attributes) {
  Tensor view = record(op, std::move(result), {&x}, {}, attributes);
  State &state = view.state(), &from = x.state();
  if (x.requires_grad() && !state.node) {
    state.history.is_cut_off = true;
  } else {
    State* base = live_base(from);
    state.history.join(base ? *base : from);
  }
  return view;
}

Tensor slice_view(const Tensor& x, const Window& window, const Window& in_gradient) {
  Array part = window.of(x.array());
  const State* base = needs_grad(x) ? live_base(x.state()) : nullptr;
  if (!base || !base->array.is_dense())
    return record_view(kSlice, std::move(part), x, StoredWindows(in_gradient).attributes());
  const StoredWindows nested(in_gradient, Window::locate(part, base->array), base->node.get());
  return record_view(kNestedSlice, std::move(part), x, nested.attributes());
}

Tensor slice_permuted_leaf(const Tensor& x, const Window& window, const Window& row_major) {
  return record_view(kPermutedLeafSlice, window.of(x.array()), x, StoredWindows(row_major, window).attributes());
}

Tensor writable(Tensor gradient, const core::Strides& strides) {
  const Array& array = gradient.array();
  bool fits = is_exclusive(gradient) && !(gradient.requires_grad() && gradient.is_leaf());
  if (strides.empty()) fits = fits && array.is_contiguous();
  for (int axis = 0; axis < strides.rank(); ++axis) {
    fits = fits && (array.shape()[axis] == 1 || array.strides()[axis] == strides[axis]);
  }
  if (!fits) return Tensor(uninitialised(array.shape(), strides, array)).copy_(gradient);
  gradient.state().history.leave();
  gradient.state().history.is_cut_off = false;
  return gradient;
}

}  // namespace reel::detail::tape
