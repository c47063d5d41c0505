// Moves a ReLU, or its derivative, into the last store of the product that feeds it. Other activations take too many
// registers for that, and follow their product in a region.

#include <algorithm>

#include "../../backends/formulas.hpp"
#include "passes.hpp"

namespace reel::detail::program {
namespace {

constexpr int kRelu = formula::kernel_of<formula::Relu>;
/// In a backward pass, the gradients of the layer's weights come between the two.
constexpr std::size_t kReach = 4;

bool rectifies_all_of(const backend::MapCall& call, const backend::MatmulCall& product) {
  const auto is_dense = [&](const backend::MapOperand& operand) {
    return operand.data && operand.dtype == product.dtype && operand.strides[0] == 1;
  };
  return (call.kernel == kRelu || call.kernel == kRelu + 1) && call.in[0].data == product.out && call.rank == 1 &&
         call.shape[0] == product.batches * product.m * product.n && is_dense(call.out) &&
         std::all_of(call.in, call.in + call.inputs, is_dense);
}

}  // namespace

void rectify(Program& program) {
  List<int64_t> uses;
  List<char> is_dropped(program.instructions.size());
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    auto* product = program.instructions[i].as<backend::MatmulCall>();
    if (!product || program.instructions[i].on->allocate) continue;
    if (uses.empty()) uses = program.use_counts();
    const uint32_t sums = Place::of(product->out).buffer;
    if (program.buffers[sums].role != Role::temporary || uses[sums] != 2) continue;
    // The map moves up to the product, so nothing from there on may have touched its result, or written its gate.
    List<Operand> passed;
    for (std::size_t k = i; k <= i + kReach && k < program.instructions.size(); ++k) {
      const auto* map = program.instructions[k].as<backend::MapCall>();
      if (!map || !rectifies_all_of(*map, *product)) {
        std::ranges::copy(program.instructions[k].operands(), std::back_inserter(passed));
        continue;
      }
      const void* gate = map->inputs > 1 ? map->in[1].data : nullptr;
      const uint32_t out = Place::of(map->out.data).buffer;
      const auto is_in_the_way = [&](const Operand& operand) {
        return operand.buffer() == out || (gate && operand.writes && operand.buffer() == Place::of(gate).buffer);
      };
      if (program.buffers[out].role != Role::temporary || (gate && Place::of(gate).buffer == out) ||
          std::ranges::any_of(passed, is_in_the_way))
        break;
      product->out = map->out.data, product->rectifies = !gate, product->gate = gate;
      is_dropped[k] = 1;
      break;
    }
  }
  program.erase_instructions(is_dropped);
}

}  // namespace reel::detail::program
