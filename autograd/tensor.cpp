#include "tensor.hpp"

#include <ostream>

#include "../tensor/fail.hpp"
#include "../tensor/map.hpp"
#include "../tensor/pool.hpp"
#include "../tensor/print.hpp"
#include "tape/observer.hpp"

namespace reel {

using namespace detail;

using core::fail;

namespace detail::tape {

State::State(core::Array&& values) : array(std::move(values)) {}
State::~State() = default;

void destroy(State* state) noexcept {
  state->~State();
  core::pool::release(state, sizeof(State));
}

}  // namespace detail::tape

namespace {

using tape::Escape;

void note_escape(const Tensor& x, Escape how) {
  if (tape::this_thread.observer) tape::this_thread.observer->on_escape(x, how);
}

}  // namespace

Tensor::Tensor(core::Array&& array)
    : state_(core::Ref(new(core::pool::allocate(sizeof(tape::State))) tape::State(std::move(array)))) {}

int64_t Tensor::size(Axis axis) const {
  if (ndim() == 0) fail("size: a tensor of shape () has no axes");
  return shape()[core::resolve_axis("size", axis, shape())];
}

core::Number Tensor::only_element() const {
  if (numel() != 1) fail("item: expected one element, got shape {}. Use to_vector for several.", shape());
  note_escape(*this, Escape::read);
  const auto read = [&](const core::Array& host) {
    return backend::with_type(dtype(), [&]<class T>(T) { return core::Number(*host.data<T>("item")); });
  };
  return device().is_cuda() ? read(core::moved(array(), core::cpu_backend())) : read(array());
}

void* Tensor::host_data(const char* op, DType wanted, bool writes) const {
  if (dtype() != wanted) fail("{}: asked for {}, but the tensor is {}. to_vector converts.", op, wanted, dtype());
  if (device().is_cuda()) fail("{}: the tensor is on {}. Use to(Device::cpu()) or to_vector.", op, device());
  if (!is_contiguous()) fail("{}: the tensor is a strided view. Use contiguous() or to_vector.", op);
  note_escape(*this, writes ? Escape::write : Escape::read);
  if (writes) {
    core::require_writable(op, array());
    core::note_write(array());
    array().storage().exposed = true;
  }
  return array().data(op);
}

void Tensor::copy_to_host(void* out, DType dtype) const {
  note_escape(*this, Escape::read);
  array().note_host_access("to_vector");
  const program::Unrecorded hidden;
  core::copy_into(core::Array::borrow(out, shape(), dtype), array());
}

Tensor Tensor::detach() const {
  note_escape(*this, Escape::detach);
  Tensor result(array());
  result.state().from_custom_forward = state().from_custom_forward;
  return result;
}

bool Tensor::is_leaf() const { return !requires_grad() || state().node->is_leaf(); }

Tensor Tensor::set_requires_grad(bool wanted) const {
  tape::State& self = state();
  if (wanted == requires_grad()) return *this;
  if (!is_leaf()) fail("set_requires_grad: the result of {} cannot be frozen. Use detach().", self.node->op->name);
  if (!is_float(dtype())) fail("set_requires_grad: only f32 and f64 have gradients, got {}", dtype());
  if (wanted) note_escape(*this, Escape::restart);
  self.history.leave();  // A leaf has no history to take up.
  std::swap(self.node, self.frozen_node);
  if (wanted && !self.node) self.node = tape::Node::leaf(array());
  self.own_node()->is_frozen = !wanted;
  return *this;
}

Tensor Tensor::grad() const {
  const tape::Node* node = state().own_node();
  if (node && !node->is_leaf() && !(node->extras && node->extras->retains_grad) && !node->grad.defined()) {
    return Tensor(tape::Handle::absent(
        "It is the grad() of a tensor that is not a leaf, or no longer one: an op made it, so it collects no "
        "gradient.\n"
        "In place of w = w - lr * w.grad(), write { NoGrad guard; w -= lr * w.grad(); }. To make a leaf from an op's "
        "result, write (0.01 * randn(shape)).set_requires_grad(). To look at an inner gradient, call retain_grad()."));
  }
  return node ? node->grad : Tensor();
}

void Tensor::zero_grad() const {
  if (tape::Node* node = state().own_node()) node->grad = Tensor();
}

namespace {

tape::NodeExtras& extras_of(const char* op, const Tensor& x) {
  if (!x.requires_grad()) fail("{}: the tensor is not on the tape, since it requires no gradient", op);
  return x.state().node->need_extras();
}

}  // namespace

void Tensor::retain_grad() const { extras_of("retain_grad", *this).retains_grad = true; }

HookHandle Tensor::add_hook(std::function<Tensor(const Tensor&)> hook) const {
  auto& hooks = extras_of("register_hook", *this).hooks;
  if (hooks.size() == hooks.capacity()) std::erase_if(hooks, [](const auto& known) { return known->removed; });
  HookHandle handle;
  handle.hook_ = hooks.emplace_back(std::make_shared<tape::Hook>(tape::Hook{std::move(hook)}));
  return handle;
}

Tensor Tensor::set_name(const std::string& name) const {
  tape::State& self = state();
  // Data has no node, so it gets one that waits off the tape, as a frozen leaf's does.
  if (!self.own_node()) self.frozen_node = tape::Node::leaf(array());
  self.own_node()->need_extras().name = name;
  return *this;
}

std::string Tensor::name() const {
  const tape::Node* node = state().own_node();
  return node && node->extras ? node->extras->name : std::string();
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) {
  if (!x.defined()) {
    const char* reason = const_cast<Tensor&>(x).handle().reason_for_absence();
    return reason ? out << "absent. " << reason : out << "absent";
  }
  core::print_values(out, x.array());
  if (x.ndim() == 0) return out;
  out << (x.ndim() > 1 ? '\n' : ' ') << x.dtype() << ' ' << x.shape();
  if (x.device().is_cuda()) out << " on " << x.device();
  return x.requires_grad() ? out << " requires grad" : out;
}

}  // namespace reel

// NOLINTBEGIN(cert-dcl58-cpp): the standard allows a specialisation for a type of one's own.
reel::Tensor* std::allocator<reel::Tensor>::allocate(std::size_t count) {
  return static_cast<reel::Tensor*>(
      reel::detail::core::pool::allocate(std::max<std::size_t>(count, 1) * sizeof(reel::Tensor)));
}

void std::allocator<reel::Tensor>::deallocate(reel::Tensor* tensors, std::size_t count) noexcept {
  reel::detail::core::pool::release(tensors, std::max<std::size_t>(count, 1) * sizeof(reel::Tensor));
}
// NOLINTEND(cert-dcl58-cpp)
