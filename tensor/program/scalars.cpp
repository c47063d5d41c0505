// Turns runs of arithmetic on a few elements into lists of scalar operations, in which a product and the sum that takes
// it are one.

#include <algorithm>
#include <unordered_map>

#include "../../backends/formulas.hpp"
#include "passes.hpp"

namespace reel::detail::program {
namespace {

using backend::MapCall;

/// Up to so many elements take less time one by one than in a call.
constexpr int64_t kMostElements = 3;

Status run(const Scalars& scalars) {
  cpu::run_scalars(scalars.dtype, scalars.ops.data(), std::ssize(scalars.ops));
  return Status::ok;
}

const MapCall* as_scalar_call(Instruction& instruction) {
  const MapCall* call = instruction.as<MapCall>();
  if (!call || instruction.on->allocate || call->rank > 1 || call->shape[0] > kMostElements) return nullptr;
  const auto converts = [&](const backend::MapOperand& operand) { return operand.dtype != call->dtype; };
  if (converts(call->out) || std::any_of(call->in, call->in + call->inputs, converts)) return nullptr;
  return cpu::scalar_function(call->dtype, {call->kernel}) ? call : nullptr;
}

class Scalarizer {
 public:
  explicit Scalarizer(Program& program)
      : program_(program),
        constants_(program.add({Role::constant, &core::cpu_backend(), 0})),
        uses_(program.use_counts()),
        written_at_(program.buffers.size(), -1) {}

  void rewrite() {
    for (Instruction& instruction : program_.instructions) {
      const MapCall* call = as_scalar_call(instruction);
      if (!call || call->dtype != dtype_) close();
      if (!call) result_.push_back(std::move(instruction));
      for (int64_t i = 0; call && i < call->shape[0]; ++i) add(*call, i);
    }
    close();
    program_.instructions = std::move(result_);
    const Buffer& buffer = program_.buffers[constants_] =
        Buffer::constant(core::cpu_backend(), 8 * std::ssize(offsets_));
    for (const auto& [bits, offset] : offsets_) std::memcpy(Place::at(buffer.base, offset), &bits, sizeof bits);
  }

 private:
  struct Step {
    cpu::ScalarForm form;
    cpu::ScalarOp op;
    int64_t number;
  };

  void* element(const backend::MapOperand& operand, int64_t i) {
    if (operand.data) return static_cast<char*>(operand.data) + i * operand.strides[0] * size_of(operand.dtype);
    uint64_t bits = 0;
    std::memcpy(&bits, operand.constant, size_of(operand.dtype));
    return Place{constants_, offsets_.try_emplace(bits, 8 * std::ssize(offsets_)).first->second}.pointer();
  }

  /// The step of this run that computes `value` for one reader alone, if it can as well be done now.
  Step* movable_source(const void* value) {
    const uint32_t buffer = Place::of(value).buffer;
    if (program_.buffers[buffer].role != Role::temporary || uses_[buffer] != 2 ||
        program_.buffers[buffer].bytes != size_of(dtype_) || written_at_[buffer] < first_) {
      return nullptr;
    }
    Step& source = steps_[written_at_[buffer] - first_];
    const auto has_changed = [&](const void* in) { return in && written_at_[Place::of(in).buffer] >= source.number; };
    return source.form.product >= 0 || std::ranges::any_of(source.op.in, has_changed) ? nullptr : &source;
  }

  void add(const MapCall& call, int64_t i) {
    dtype_ = call.dtype;
    Step step{{call.kernel}, {nullptr, {}, element(call.out, i)}, first_ + std::ssize(steps_)};
    for (int k = 0; k < call.inputs; ++k) step.op.in[k] = element(call.in[k], i);
    for (int k = call.inputs - 1; k >= 0 && call.shape[0] == 1; --k) {
      Step* source = movable_source(step.op.in[k]);
      if (!source || !cpu::scalar_function(dtype_, {call.kernel, source->form.kernel, k})) continue;
      step.form = {call.kernel, source->form.kernel, k};
      step.op = {nullptr, {source->op.in[0], source->op.in[1], step.op.in[1 - k]}, step.op.out};
      source->op.out = nullptr;
      break;
    }
    written_at_[Place::of(step.op.out).buffer] = step.number;
    steps_.push_back(step);
  }

  void close() {
    if (steps_.empty()) return;
    Scalars scalars{dtype_, {}};
    for (const void* latest = nullptr; auto& [form, op, number] : steps_) {
      if (!op.out) continue;
      const auto* found = std::ranges::find(op.in, latest);
      form.latest = latest && found != std::end(op.in) ? static_cast<int>(found - op.in) : -1;
      op.function = cpu::scalar_function(dtype_, form);
      latest = scalars.ops.emplace_back(op).out;
    }
    result_.emplace_back(core::cpu_backend(), run, std::move(scalars));
    first_ += std::ssize(steps_);
    steps_.clear();
  }

  Program& program_;
  uint32_t constants_;
  std::unordered_map<uint64_t, int64_t> offsets_;  ///< Of each constant in their buffer.
  List<int64_t> uses_, written_at_;                ///< By buffer; the second is the number of a step.
  List<Instruction> result_;
  List<Step> steps_;  ///< Of the open run.
  int64_t first_ = 0;
  DType dtype_ = DType::f32;
};

}  // namespace

void scalarize(Program& program) { Scalarizer(program).rewrite(); }

}  // namespace reel::detail::program
