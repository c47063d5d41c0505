// Drops what is never read, and computes once what never changes.

#include <algorithm>

#include "passes.hpp"

namespace reel::detail::program {
namespace {

/// Constants are kept for good. If they would take more than the first of these, only the small ones are folded.
constexpr int64_t kMostFoldedBytes = 64 << 20, kSmallBytes = 16 << 10;

/// The buffers that do not hold one value for good, and the temporaries of more than `most_bytes`.
List<char> varying_buffers(Program& program, int64_t most_bytes) {
  List<char> varies;
  for (const Buffer& buffer : program.buffers) {
    varies.push_back(
        static_cast<char>(!buffer.is_own() || (buffer.role == Role::temporary && buffer.bytes > most_bytes)));
  }
  for (bool goes_again = true; std::exchange(goes_again, false);) {
    program.spread(varies);
    // A call that stays would see only the last value of a buffer that is written again after it.
    List<char> is_needed(varies.size());
    for (Instruction& instruction : program.instructions) {
      const List<Operand> operands = instruction.operands();
      const bool stays = std::ranges::any_of(operands, [&](const Operand& each) { return varies[each.buffer()] != 0; });
      for (const Operand& operand : operands) {
        const uint32_t buffer = operand.buffer();
        if (operand.writes && is_needed[buffer] && !varies[buffer]) varies[buffer] = 1, goes_again = true;
        if (stays) is_needed[buffer] = 1;
      }
    }
  }
  return varies;
}

/// An input whose elements are all the same needs no memory.
void inline_uniform_inputs(const Program& program, backend::MapCall& call) {
  for (backend::MapOperand& input : std::span(call.in, call.inputs)) {
    if (!input.data) continue;
    const Buffer& buffer = program.buffers[Place::of(input.data).buffer];
    if (buffer.role != Role::constant || buffer.on->allocate) continue;
    const auto* bytes = static_cast<const char*>(buffer.storage->data);
    const int64_t size = size_of(input.dtype);
    if (std::memcmp(bytes, bytes + size, buffer.bytes - size) != 0) continue;
    input = {nullptr, input.dtype, {}, {}};
    std::memcpy(input.constant, bytes, size);
    merge_axes(call);
  }
}

}  // namespace

void prune(Program& program) {
  List<char> is_needed(program.buffers.size()), is_dead(program.instructions.size());
  for (std::size_t i = program.instructions.size(); i-- > 0;) {
    Instruction& instruction = program.instructions[i];
    const List<Operand> operands = instruction.operands();
    const auto matters = [&](const Operand& operand) {
      return operand.writes && (is_needed[operand.buffer()] || !program.buffers[operand.buffer()].is_own());
    };
    if ((instruction.can_fail() && !instruction.is_trial) || std::ranges::any_of(operands, matters)) {
      for (const Operand& operand : operands) is_needed[operand.buffer()] |= static_cast<char>(operand.reads);
    } else {
      is_dead[i] = 1;
    }
  }
  program.erase_instructions(is_dead);
}

void fold(Program& program) {
  List<char> varies = varying_buffers(program, INT64_MAX);
  int64_t bytes = 0;
  for (std::size_t i = 0; i < varies.size(); ++i) bytes += varies[i] ? 0 : program.buffers[i].bytes;
  if (bytes > kMostFoldedBytes) varies = varying_buffers(program, kSmallBytes);
  List<char> is_folded(program.instructions.size());
  List<int64_t> uses = program.use_counts();
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    Instruction& instruction = program.instructions[i];
    const List<Operand> operands = instruction.operands();
    List<uint32_t> used;
    for (const Operand& operand : operands) used.push_back(operand.buffer());
    if (instruction.variable < 0 && std::ranges::none_of(used, [&](uint32_t buffer) { return varies[buffer] != 0; })) {
      for (const Operand& operand : operands) {
        Buffer& buffer = program.buffers[operand.buffer()];
        if (buffer.role == Role::temporary) buffer = Buffer::constant(*buffer.on, buffer.bytes);
        operand.set(Place::at(buffer.base, operand.place().offset));
      }
      instruction.launch();
      is_folded[i] = 1;
    } else if (auto* map = instruction.as<backend::MapCall>()) {
      inline_uniform_inputs(program, *map);
    }
    // The constants that only folded calls read go at once, so that folding needs no more memory than a plain call.
    for (std::size_t k = 0; k < operands.size(); ++k) {
      Buffer& buffer = program.buffers[used[k]];
      const bool is_gone = is_folded[i] || !operands[k].get();
      if (is_gone && --uses[used[k]] == 0 && buffer.role == Role::constant) buffer.storage = {};
    }
  }
  program.erase_instructions(is_folded);
}

}  // namespace reel::detail::program
