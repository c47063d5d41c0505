// Value numbering: a temporary that holds what another buffer already does is replaced by that one.

#include <unordered_map>

#include "../../backends/formulas/exact.hpp"
#include "passes.hpp"

namespace reel::detail::program {
namespace {

using backend::MapCall;

/// A backward pass starts from a gradient of 1, and multiplies by it.
void drop_unit_factor(MapCall& call) {
  if (call.kernel != formula::kernel_of<formula::Scale> || call.in[0].data || call.in[0].dtype != call.dtype) return;
  const bool is_one = backend::with_float(call.dtype, [&]<class T>(T value) {
    std::memcpy(&value, call.in[0].constant, sizeof value);
    return value == 1;
  });
  if (is_one) call.kernel = formula::kernel_of<formula::Copy>, call.inputs = 1, call.in[0] = call.in[1];
}

bool copies_as_it_is(const MapCall& call) {
  return call.kernel == formula::kernel_of<formula::Copy> && call.rank == 1 && call.in[0].data &&
         call.in[0].dtype == call.out.dtype && call.dtype == call.out.dtype &&
         (call.in[0].strides[0] == 1 || call.shape[0] == 1);
}

}  // namespace

void simplify(Program& program) {
  List<int64_t> writes(program.buffers.size()), writes_so_far(program.buffers.size());
  for (Instruction& instruction : program.instructions) {
    for (const Operand& operand : instruction.operands()) writes[operand.buffer()] += operand.writes ? 1 : 0;
  }
  List<char*> replacements(program.buffers.size());
  List<char> is_dropped(program.instructions.size());
  std::unordered_map<uint64_t, void*> known;
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    Instruction& instruction = program.instructions[i];
    uint64_t versions = 0;
    for (const Operand& operand : instruction.operands()) {
      if (char* replacement = replacements[operand.buffer()]) operand.set(replacement + operand.place().offset);
      operand.writes ? ++writes_so_far[operand.buffer()] : versions = mixed(versions, writes_so_far[operand.buffer()]);
    }
    auto* call = instruction.as<MapCall>();
    if (!call) continue;
    const uint32_t out = Place::of(call->out.data).buffer;
    call->kernel = formula::canonical_kernel(call->kernel);
    drop_unit_factor(*call);
    const Buffer& buffer = program.buffers[out];
    if (buffer.role != Role::temporary || writes[out] > 1 ||
        element_count(*call) * size_of(call->out.dtype) != buffer.bytes)
      continue;
    void* same = nullptr;
    // On a GPU, the source's alignment could make cuBLAS choose another kernel.
    if (copies_as_it_is(*call) && !instruction.on->allocate) {
      const uint32_t source = Place::of(call->in[0].data).buffer;
      if (writes_so_far[source] == writes[source]) same = call->in[0].data;
    } else {
      void* const own = std::exchange(call->out.data, Place{0, 0}.pointer());
      const auto [entry, is_new] = known.try_emplace(mixed(versions, instruction.fingerprint()), own);
      call->out.data = own;
      if (!is_new) same = entry->second;
    }
    replacements[out] = static_cast<char*>(same);
    is_dropped[i] = static_cast<char>(same != nullptr);
  }
  program.erase_instructions(is_dropped);
}

}  // namespace reel::detail::program
