// Gives each temporary its place in one arena, by lifetime.

#include <algorithm>
#include <bit>

#include "passes.hpp"

namespace reel::detail::program {

Planner::Block Planner::take(int64_t bytes, int64_t alignment) {
  bytes = (bytes + alignment - 1) / alignment * alignment;
  // Arrays that lie whole pages apart would compete for the same sets of the cache.
  if (bytes % 1024 == 0) bytes += alignment;
  const auto found = free_.lower_bound(bytes);
  if (found != free_.end() && found->first < 2 * bytes && found->second % alignment == 0) {
    const Block block{found->second, found->first};
    free_.erase(found);
    return block;
  }
  size_ = (size_ + alignment - 1) / alignment * alignment + bytes;
  return {size_ - bytes, bytes};
}

void place(Program& program, bool shares) {
  struct Arena {
    uint32_t buffer;
    Planner planner;
  };
  std::map<const Backend*, Arena> arenas;
  List<const Instruction*> last_use(program.buffers.size());
  for (Instruction& instruction : program.instructions) {
    for (const Operand& operand : instruction.operands()) last_use[operand.buffer()] = &instruction;
  }
  List<Planner::Block> blocks(program.buffers.size());
  for (Instruction& instruction : program.instructions) {
    List<uint32_t> ending;
    for (const Operand& operand : instruction.operands()) {
      const auto [index, offset] = operand.place();
      if (program.buffers[index].role != Role::temporary) continue;
      const Backend* on = program.buffers[index].on;
      const int64_t bytes = program.buffers[index].bytes;
      if (!arenas.contains(on)) arenas[on].buffer = program.add({Role::temporary, on, 0});
      Arena& arena = arenas[on];
      // cuBLAS picks its kernels by alignment, so on a GPU it is that of a new tensor.
      const auto alignment =
          on->allocate ? 256 : static_cast<int64_t>(std::bit_ceil(std::clamp<uint64_t>(bytes, 1, 64)));
      if (blocks[index].bytes == 0) blocks[index] = arena.planner.take(std::max<int64_t>(bytes, 1), alignment);
      if (shares && last_use[index] == &instruction) ending.push_back(index), last_use[index] = nullptr;
      operand.set(Place{arena.buffer, blocks[index].offset + offset}.pointer());
    }
    if (&instruction == &program.instructions.back()) break;
    for (const uint32_t index : ending) arenas[program.buffers[index].on].planner.give_back(blocks[index]);
  }
  for (const auto& [on, arena] : arenas) program.buffers[arena.buffer].bytes = arena.planner.size();
}

}  // namespace reel::detail::program
