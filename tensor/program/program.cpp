#include "program.hpp"

#include <algorithm>

#include "../../backends/formulas.hpp"
#include "../fail.hpp"
#include "../map_axes.hpp"

namespace reel::detail::program {

using namespace backend;

namespace {

template <class... Formulas>
const formula::Traits& traits_of(int kernel, formula::List<Formulas...> /*list*/) {
  static constexpr const formula::Traits* kAll[] = {&Formulas::traits...};
  return *kAll[kernel / formula::kPartsPerFormula];
}

template <class Visit>
auto with_kernel(Instruction& instruction, Visit visit) {
  return std::visit(
      [&]<class C>(C& call) {
        if constexpr (std::is_same_v<C, StepCall>) call.tensors = instruction.tensors.data();
        return visit(reinterpret_cast<Kernel<C>>(instruction.kernel), call);
      },
      instruction.call);
}

}  // namespace

Buffer Buffer::constant(const Backend& on, int64_t bytes) {
  const Unrecorded hidden;
  Buffer buffer{Role::constant, &on, bytes, core::Storage::allocate(on, bytes)};
  buffer.base = reinterpret_cast<uintptr_t>(buffer.storage->data);
  return buffer;
}

Status Instruction::run() {
  return with_kernel(*this, [](auto function, const auto& arguments) { return function(arguments); });
}

void Instruction::launch() {
  with_kernel(*this, [&](auto function, const auto& arguments) { core::launch(*on, function, arguments); });
}

StreamFields Instruction::stream_fields() {
  if (auto* c = as<RandomCall>()) return {&c->seed, &c->stream, &c->live};
  if (auto* c = as<DropoutCall>()) return {&c->seed, &c->stream, &c->live};
  if (auto* c = as<AttentionCall>(); c && c->dropout > 0) return {&c->seed, &c->stream, &c->live};
  return {};
}

bool Instruction::can_fail() const {
  const auto* loss = std::get_if<ClassLossCall>(&call);
  return (loss && loss->labels && !loss->grad) || std::holds_alternative<IndexCall>(call) ||
         std::holds_alternative<ConfusionCall>(call) || std::holds_alternative<core::HostCall>(call);
}

const char* Instruction::name() const {
  if (const auto* c = std::get_if<MapCall>(&call)) return traits_of(c->kernel, formula::All{}).name;
  if (const auto* c = std::get_if<ReduceCall>(&call)) {
    constexpr const char* kNames[] = {"sum", "prod", "max", "min", "norm", "sum_of_squares", "argmax", "argmin"};
    return kNames[static_cast<int>(c->op)];
  }
  if (const auto* c = std::get_if<ClassLossCall>(&call)) return c->grad ? "class_loss_backward" : c->op;
  if (const auto* c = std::get_if<core::HostCall>(&call)) return c->out ? c->text : "check";
#define REEL_NAME(entry) \
  if (runs(on->entry)) return #entry;
  REEL_NAME(scan) REEL_NAME(topk) REEL_NAME(search) REEL_NAME(nonzero) REEL_NAME(gather) REEL_NAME(scatter);
  REEL_NAME(iota) REEL_NAME(random) REEL_NAME(dropout) REEL_NAME(matmul) REEL_NAME(softmax);
  REEL_NAME(softmax_backward) REEL_NAME(step) REEL_NAME(confusion) REEL_NAME(convolve);
  REEL_NAME(convolve_transposed) REEL_NAME(convolve_to_weight) REEL_NAME(pool) REEL_NAME(unpool);
  REEL_NAME(batch_norm) REEL_NAME(row_norm) REEL_NAME(row_norm_backward) REEL_NAME(attention);
  REEL_NAME(attention_backward) REEL_NAME(recurrence) REEL_NAME(recurrence_backward);
#undef REEL_NAME
  return "";  // What the passes make has no name of its own.
}

uint32_t Program::add(Buffer buffer) {
  if (buffers.size() + 1 >= Place::kMostBuffers) {
    core::fail("compile: the function makes over {} tensors. Compile a part of it.", Place::kMostBuffers - 1);
  }
  buffers.push_back(std::move(buffer));
  return static_cast<uint32_t>(buffers.size() - 1);
}

List<int64_t> Program::use_counts() {
  List<int64_t> counts(buffers.size());
  for (Instruction& instruction : instructions) {
    for (const Operand& operand : instruction.operands()) ++counts[operand.buffer()];
  }
  return counts;
}

void Program::erase_instructions(const List<char>& marked) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (!marked[i] && kept++ != i) instructions[kept - 1] = std::move(instructions[i]);
  }
  instructions.erase(instructions.begin() + static_cast<std::ptrdiff_t>(kept), instructions.end());
}

void Program::spread(List<char>& marked) {
  // A mark is on a whole buffer, so it also reaches earlier calls that touched it. Those need another round.
  for (bool goes_again = true; goes_again;) {
    goes_again = false;
    List<char> seen(buffers.size());
    for (Instruction& instruction : instructions) {
      const List<Operand> operands = instruction.operands();
      const bool is_marked = instruction.variable >= 0 ||
                             std::ranges::any_of(operands, [&](const Operand& o) { return marked[o.buffer()] != 0; });
      for (const Operand& operand : operands) {
        if (!is_marked || !operand.writes || marked[operand.buffer()]) continue;
        marked[operand.buffer()] = 1;
        goes_again = goes_again || seen[operand.buffer()];
      }
      for (const Operand& operand : operands) seen[operand.buffer()] = 1;
    }
  }
}

Instruction byte_copy(const Backend& on, void* to, const void* from, int64_t bytes) {
  MapCall call{.kernel = formula::kernel_of<formula::Copy>,
               .dtype = DType::u8,
               .inputs = 1,
               .rank = 1,
               .shape = {bytes},
               .out = {to, DType::u8, {}, {1}},
               .in = {{const_cast<void*>(from), DType::u8, {}, {1}}}};
  return {on, on.map, call};
}

void merge_axes(MapCall& call) {
  const int rank = std::exchange(call.rank, 0);
  for (int axis = 0; axis < rank; ++axis)
    core::append_axis(call, call.shape[axis], call.out.strides[axis], [&](int i) { return call.in[i].strides[axis]; });
  call.rank = std::max(call.rank, 1);
}

int64_t element_count(const MapCall& call) {
  int64_t count = 1;
  for (const int64_t size : std::span(call.shape, call.rank)) count *= size;
  return count;
}

int cost_of(const MapCall& call) { return traits_of(call.kernel, formula::All{}).cost; }

}  // namespace reel::detail::program
