// A layer's weight enters its product transposed, and the CPU's kernel turns it round in each call. Here that is a call
// of its own, which all blocks of a region share, and which inference needs only when the weight has changed.

#include <algorithm>
#include <tuple>

#include "../../backends/formulas.hpp"
#include "passes.hpp"
#include "region.hpp"

namespace reel::detail::program {
namespace {

/// A larger weight is not worth its memory twice.
constexpr int64_t kLargestKept = 4 << 20;

bool reads_b_transposed(const backend::MatmulCall& call) {
  return call.batches == 1 && call.b.row_stride == 1 && call.b.column_stride != 1 && call.n > 1 &&
         !backend::multiplies_by_dots(call.m, call.n, call.k, call.a.column_stride, call.b.row_stride);
}

Instruction transposing_copy(const Backend& on, const backend::MatmulCall& of, void* to) {
  const backend::MapCall call{.kernel = formula::kernel_of<formula::Copy>,
                              .dtype = of.dtype,
                              .inputs = 1,
                              .rank = 2,
                              .shape = {of.k, of.n},
                              .out = {to, of.dtype, {}, {of.n, 1}},
                              .in = {{const_cast<void*>(of.b.data), of.dtype, {}, {1, of.b.column_stride}}}};
  return {on, on.map, call};
}

}  // namespace

void pack(Program& program) {
  const auto is_product = [](Instruction& instruction) { return instruction.as<backend::MatmulCall>() != nullptr; };
  if (std::ranges::none_of(program.instructions, is_product)) return;
  List<Instruction> result;
  List<int64_t> writes(program.buffers.size());
  std::map<std::tuple<const void*, int64_t, int64_t, int64_t, int64_t>, void*> copies;
  for (Instruction& instruction : program.instructions) {
    auto* call = instruction.as<backend::MatmulCall>();
    if (call && !instruction.on->allocate && reads_b_transposed(*call)) {
      const uint32_t source = Place::of(call->b.data).buffer;
      const int64_t bytes = call->k * call->n * size_of(call->dtype);
      const bool is_kept =
          program.buffers[source].role == Role::outside && !program.buffers[source].is_written && bytes <= kLargestKept;
      if (is_kept || rows_of(instruction)) {
        void*& copy = copies[{call->b.data, writes[source], call->k, call->n, call->b.column_stride}];
        if (!copy) {
          const Backend& on = *instruction.on;
          copy = Place{program.add(is_kept ? Buffer::constant(on, bytes) : Buffer{Role::temporary, &on, bytes}), 0}
                     .pointer();
          (is_kept ? program.preparations : result).push_back(transposing_copy(on, *call, copy));
        }
        call->b = {copy, 0, call->n, 1};
      }
    }
    for (const Operand& operand : instruction.operands()) {
      if (operand.writes) ++writes[operand.buffer()];
    }
    result.push_back(std::move(instruction));
  }
  program.instructions = std::move(result);
}

}  // namespace reel::detail::program
