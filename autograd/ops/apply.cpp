#include "apply.hpp"

#include <bit>

#include "../tape/write.hpp"
#include "op.hpp"

namespace reel::detail::tape {
namespace {

using core::Array;
using core::MapInput;
using core::Number;
using formula::Domain;
using formula::kMaxArity;

/// The node's attributes. It stores `numbers` only if its backward reads one.
struct Constants {
  DType dtype;
  Number numbers[kMaxArity];
};

/// One call, with its operands checked.
class Call {
 public:
  Call(const char* name, const ElementwiseOp& op, const TensorOrNumber* operands)
      : op_(op), operands_(operands), arity_(op.traits.arity) {
    const bool may_record = this_thread.grad_enabled && op.traits.domain != Domain::comparison;
    for (int i = 0; i < arity_; ++i) {
      tensors_[i] = operands[i].tensor();
      if (!tensors_[i]) {
        inputs_[i] = operands[i].number();
        numbers_ |= 1U << i;
        continue;
      }
      State& state = tensors_[i]->state();
      inputs_[i].array = &state.array;
      meet(name, state.array);
      if (may_record && state.current_node()) reads_ |= op.traits.reads[i];
    }
    if (!model_) core::fail("{}: at least one argument must be a tensor", name);
    if (!is_float(dtype_)) settle_integer_dtype(name);
  }

  const Shape& shape() const { return shape_ ? *shape_ : model_->shape(); }
  DType result_dtype() const { return op_.traits.domain == Domain::comparison ? DType::boolean : dtype_; }
  bool recorded() const { return reads_ != 0; }
  Inputs tensors() const { return {tensors_, static_cast<std::size_t>(arity_)}; }

  /// An operand whose tensor can become the result, or -1.
  int find_donor() const {
    for (int i = 0; i < arity_ && !this_thread.observer; ++i) {
      if (!operands_[i].temporary() || (reads_ >> i & 1) != 0 || !is_exclusive(*tensors_[i])) continue;
      const State& state = tensors_[i]->state();
      bool fits = state.array.dtype() == result_dtype() && state.array.shape() == shape() && !state.frozen_node &&
                  !(state.node && state.node->is_leaf());
      for (int other = 0; other < arity_; ++other) fits = fits && (other == i || tensors_[other] != tensors_[i]);
      if (fits) return i;
    }
    return -1;
  }

  /// Laid out like the first operand of the full shape, so that a transposed input is walked in its own order.
  Array new_result() const {
    return shape_ ? Array(*shape_, result_dtype(), model_->backend()) : Array::like(*model_, result_dtype());
  }

  void read_instead(int operand, const Array& array) { inputs_[operand].array = &array; }
  void run(const Array& out) const {
    core::map_into(out, op_.kernel, dtype_, {inputs_, static_cast<std::size_t>(arity_)});
  }

  /// Saves what the formula's derivatives read. `tensors` are the operands, or copies of them.
  core::Ref<Node> node_for(const Array& result, Inputs tensors) const {
    // The bits below formula::kResult name inputs. Plain numbers that the backward reads go in the attributes.
    Keep keep{.inputs = reads_ & (formula::kResult - 1), .result = saves_result()};
    for (int i = 0; i < arity_; ++i) keep.no_derivative |= input_bit(i, op_.traits.reads[i] == 0);
    if ((reads_ & numbers_) == 0) return make_node(op_, result, tensors, keep, dtype_);
    Constants constants{dtype_, {}};
    for (int i = 0; i < arity_; ++i) {
      if (!tensors_[i]) constants.numbers[i] = inputs_[i].number;
    }
    core::Ref<Node> node = make_node(op_, result, tensors, keep, constants);
    node->releases_saved = true;  // A second pass through x * 2 throws, as one through x * tensor(2) does.
    return node;
  }
  bool saves(int operand) const { return (reads_ >> operand & 1) != 0; }
  bool saves_result() const { return (reads_ & formula::kResult) != 0; }

  [[gnu::cold, gnu::noinline]] void tell_observer(const Tensor& result) const {
    Tensor numbers[kMaxArity];
    const Tensor* inputs[kMaxArity];
    for (int i = 0; i < arity_; ++i) {
      if (!tensors_[i]) numbers[i] = Tensor(core::full({}, inputs_[i].number, dtype_, core::cpu_backend()));
      inputs[i] = tensors_[i] ? tensors_[i] : &numbers[i];
    }
    this_thread.observer->on_forward(op_, {inputs, static_cast<std::size_t>(arity_)}, result);
  }

 private:
  void meet(const char* name, const Array& array) {
    dtype_ = core::promote(dtype_, array.dtype());
    if (!model_) {
      model_ = &array;
      return;
    }
    if (&array.backend() != &model_->backend()) core::throw_mixed_devices(name, model_->backend(), array.backend());
    if (array.shape() != shape()) {
      widen(name, array);
    } else if (!model_->is_contiguous() && model_->is_expanded()) {
      model_ = &array;
      shape_.reset();
    }
  }

  [[gnu::noinline]] void widen(const char* name, const Array& array) {
    if (core::broadcasts_to(array.shape(), shape())) return;
    shape_ = core::broadcast(name, shape(), array.shape());
    if (*shape_ != array.shape()) return;
    model_ = &array;
    shape_.reset();
  }

  [[gnu::noinline]] void settle_integer_dtype(const char* name) {
    const bool compares = op_.traits.domain == Domain::comparison;
    for (int i = 0; i < arity_; ++i) {
      if (tensors_[i]) continue;
      const Number& number = inputs_[i].number;
      // A comparison is exact: it computes in whatever holds both sides.
      if (compares && is_float(number.kind())) dtype_ = DType::f64;
      if (compares && !number.fits(dtype_)) dtype_ = DType::i64;
      if (core::lower_kind(dtype_, number.kind())) dtype_ = number.kind();
    }
    if (op_.traits.domain == Domain::floats && !is_float(dtype_)) dtype_ = default_dtype();
    const bool negates =
        op_.kernel == formula::kernel_of<formula::Sub> || op_.kernel == formula::kernel_of<formula::Neg>;
    if (negates && dtype_ == DType::boolean)
      core::fail("{}: booleans cannot be negative. Use ~, or convert them.", name);
    for (int i = 0; i < arity_; ++i) {
      if (!tensors_[i]) inputs_[i].number.require_fit(name, dtype_);
    }
  }

  const ElementwiseOp& op_;
  const TensorOrNumber* operands_;
  int arity_;
  unsigned numbers_ = 0;  ///< A bit for each operand that is one.
  unsigned reads_ = 0;    ///< All that the needed derivatives read.
  DType dtype_ = DType::boolean;
  const Array* model_ = nullptr;
  std::optional<Shape> shape_;  ///< Of the result, unless it is the model's.
  const Tensor* tensors_[kMaxArity];
  MapInput inputs_[kMaxArity];
};

/// Calls `take(source)` for each value in `reads`, in the order of the derivative's arguments.
template <class Take>
void for_each_read(unsigned reads, Take take) {
  for (int input = 0; input < kMaxArity; ++input) {
    if ((reads >> input & 1) != 0) take(input);
  }
  if ((reads & formula::kResult) != 0) take(Saved::kResult);
}

[[gnu::noinline]] Tensor derivative_on_tape(Backward& pass, const ElementwiseOp& op, int input) {
  const auto& constants = pass.attributes<Constants>();
  Tensor arguments[backend::kMaxMapInputs] = {pass.grad()};
  int count = 1;
  for_each_read(op.traits.reads[input], [&](int source) {
    Tensor value = source < 0 ? pass.result() : pass.input(source);
    if (!value.defined() && source >= 0) {
      value = Tensor(core::full({}, constants.numbers[source], constants.dtype, pass.grad().array().backend()));
    }
    arguments[count++] = value.to(constants.dtype);
  });
  return op.derivative[input](arguments);
}

void give_fused_derivative(Backward& pass, const ElementwiseOp& op, int input, bool last) {
  const auto& constants = pass.attributes<Constants>();
  const Array& grad = pass.grad().array();
  const Array* model = &grad;
  MapInput arguments[backend::kMaxMapInputs];
  arguments[0].array = &grad;
  std::size_t count = 1;
  for_each_read(op.traits.reads[input], [&](int source) {
    const Array* saved = arguments[count].array = pass.find(source);
    if (!saved && source >= 0) arguments[count].number = constants.numbers[source];
    if (saved && !model->is_contiguous() && model->is_expanded() && saved->shape() == grad.shape()) model = saved;
    ++count;
  });
  const bool in_place = last && grad.dtype() == constants.dtype && owns_grad(pass);
  Tensor result = in_place ? pass.take_grad() : Tensor(Array::like(*model, constants.dtype));
  core::map_into(result.array(), op.kernel + 1 + input, constants.dtype, {arguments, count});
  pass.give(input, std::move(result));
}

}  // namespace

// Flattened, since on scalars the calls would cost as much as the work.
[[gnu::flatten]] Tensor apply(const ElementwiseOp& op, const TensorOrNumber* operands) {
  const Call call(op.name, op, operands);
  // For speed only: a temporary operand may donate its buffer to the result.
  const int donor = call.find_donor();
  Tensor result = donor < 0 ? Tensor(call.new_result()) : Tensor();
  State& state = donor < 0 ? result.state() : operands[donor].tensor()->state();
  call.run(state.array);
  state.node = call.recorded() ? call.node_for(state.array, call.tensors()) : core::Ref<Node>();
  if (donor >= 0) {
    // It is a new tensor now, and no view of anything.
    state.history.leave();
    state.history.is_cut_off = false;
    result = std::move(const_cast<Tensor&>(*operands[donor].tensor()));
  }
  if (this_thread.observer) call.tell_observer(result);
  return result;
}

void apply_in_place(const char* name, const ElementwiseOp& op, const TensorOrNumber* operands) {
  Call call(name, op, operands);
  const Tensor& target = *operands[0].tensor();
  if (call.shape() != target.shape()) {
    core::fail("{}: the result has shape {}, which does not fit a tensor of shape {}", name, call.shape(),
               target.shape());
  }
  if (core::lower_kind(target.dtype(), call.result_dtype())) {
    core::fail("{}: the result is {}, which a tensor of {} cannot hold. Assign a new tensor instead.", name,
               call.result_dtype(), target.dtype());
  }
  Write write(name, call.tensors());
  Array sources[kMaxArity];
  for (int i = 1; i < op.traits.arity; ++i) {
    if (const Tensor* source = operands[i].tensor()) call.read_instead(i, sources[i] = write.readable(source->array()));
  }
  core::Ref<Node> node;
  if (call.recorded()) {
    // The backward needs the operands as they were before this write.
    Tensor copies[kMaxArity];
    const Tensor* tensors[kMaxArity];
    for (int i = 0; i < op.traits.arity; ++i) {
      tensors[i] = operands[i].tensor();
      if (!tensors[i] || !call.saves(i) || &tensors[i]->array().storage() != &target.array().storage()) continue;
      copies[i] = Tensor(core::clone(tensors[i]->array()));
      copies[i].state().node = tensors[i]->state().node;
      tensors[i] = &copies[i];
    }
    node = call.node_for(target.array(), {tensors, static_cast<std::size_t>(op.traits.arity)});
    write.prepare(node);
  }
  write.run([&] { call.run(target.array()); });
  if (call.saves_result()) node->saved().back() = Saved(Saved::kResult, target.array());
  if (this_thread.observer) call.tell_observer(target);
}

[[gnu::flatten]] void elementwise_backward(Backward& pass) {
  const auto& op = static_cast<const ElementwiseOp&>(pass.op());
  unsigned wanted = 0;
  for (int input = 0; input < op.traits.arity; ++input) wanted |= static_cast<unsigned>(pass.wants(input)) << input;
  // From the last input to the first, which may then overwrite the incoming gradient. Both helpers run the formula's
  // grad_a or grad_b: the first as recorded ops, and the second as one kernel.
  while (wanted != 0) {
    const int input = static_cast<int>(std::bit_width(wanted)) - 1;
    wanted ^= 1U << input;
    if (op.traits.reads[input] == formula::kPassesGrad) {
      wanted == 0 ? pass.give(input, pass.take_grad()) : pass.give(input, pass.grad());
    } else if (pass.builds_graph()) {
      pass.give(input, derivative_on_tape(pass, op, input));
    } else {
      give_fused_derivative(pass, op, input, wanted == 0);
    }
  }
}

}  // namespace reel::detail::tape
