#include "region.hpp"

#include <algorithm>

#include "../../backends/cpu/threads.hpp"

namespace reel::detail::program {

using namespace backend;

namespace {

constexpr int64_t kSmallestSpan = 8 << 10;
/// Every block reads all of a product's second operand.
constexpr int64_t kLargestWeight = 128 << 10;
/// From this depth on, a product may be summed in parts that depend on its rows.
constexpr int64_t kDeepProduct = 512;

std::optional<Rows> divide(MapCall& call, const List<Operand>& operands) {
  Rows rows{&call.shape[0], {}, element_count(call) * cost_of(call)};
  for (int i = 0; i <= call.inputs; ++i) {
    const MapOperand& operand = i < call.inputs ? call.in[i] : call.out;
    if (!operand.data) continue;
    int64_t extent = 1;
    for (int axis = 0; axis < call.rank; ++axis) extent += (call.shape[axis] - 1) * operand.strides[axis];
    const int64_t size = size_of(operand.dtype), span = call.shape[0] * operand.strides[0];
    if (span > 0 && extent > span) return {};  // It is transposed.
    rows.sweeps.push_back({operands[rows.sweeps.size()], span * size, extent * size});
  }
  return rows;
}

std::optional<Rows> divide(MatmulCall& call, const List<Operand>& operands) {
  const int64_t size = size_of(call.dtype), m = call.m, n = call.n, k = call.k;
  if (call.batches > 1 || call.a.column_stride != 1 || k >= kDeepProduct || k * n * size > kLargestWeight) return {};
  // Its multiply-adds take as long as ever, where other work gains from the cache.
  Rows rows{&call.m, {}, m * n * k / 4 + m * (k + n)};
  rows.sweeps.push_back({operands[0], m * call.a.row_stride * size, ((m - 1) * call.a.row_stride + k) * size});
  for (const Operand& operand : std::span(operands).subspan(1)) {
    const int64_t span = operand.writes || operand.field == static_cast<void*>(&call.gate) ? m * n * size : 0;
    rows.sweeps.push_back({operand, span, span});
  }
  return rows;
}

std::optional<Rows> divide(ReduceCall& call, const List<Operand>& operands) {
  const auto [outer, length, inner] = call.lines;
  if (!is_float(call.dtype) || call.op == ReduceOp::argmax || call.op == ReduceOp::argmin) return {};
  const int64_t out = outer * inner * size_of(call.dtype);
  return Rows{
      &call.lines.outer, {{operands[0], out * length, out * length}, {operands[1], out, out}}, outer * length * inner};
}

std::optional<Rows> divide(Chain& call, const List<Operand>& operands) {
  const int64_t size = size_of(call.dtype);
  // Two links take about as long as an addition in memory.
  Rows rows{call.rows > 1 ? &call.rows : &call.columns, {}, call.rows * call.columns * std::ssize(call.links) / 2};
  for (const Link& link : call.links) {
    if (!link.data) continue;
    const LinkForm form = Chain::form_of(link);
    const int64_t along = form == LinkForm::with_number || form == LinkForm::after_number ? 0 : call.columns;
    const int64_t span = call.rows > 1 ? call.rows * link.row_stride : along;
    const int64_t extent = (call.rows - 1) * link.row_stride + std::max<int64_t>(along, 1);
    rows.sweeps.push_back({operands[rows.sweeps.size()], span * size, extent * size});
  }
  return rows;
}

std::optional<Rows> divide(Instruction& instruction) {
  if (auto* call = instruction.as<Chain>()) return divide(*call, instruction.operands());
  if (auto* call = instruction.as<MapCall>()) return divide(*call, instruction.operands());
  if (auto* call = instruction.as<MatmulCall>()) return divide(*call, instruction.operands());
  if (auto* call = instruction.as<ReduceCall>()) return divide(*call, instruction.operands());
  return {};
}

}  // namespace

std::optional<Rows> rows_of(Instruction& instruction) {
  const auto* map = instruction.as<MapCall>();
  if (instruction.on->allocate || (map && map->shape[0] < 2 * Region::kFewestRows)) return {};
  std::optional<Rows> rows = divide(instruction);
  if (!rows || *rows->count < 2 * Region::kFewestRows) return {};
  // A narrow call on many rows, such as a network's last layer, may be all that parts two wide ones.
  const int64_t widest = std::ranges::max(rows->sweeps, {}, &Rows::Sweep::span).span;
  return widest >= kSmallestSpan || *rows->count >= 4 * Region::kFewestRows ? rows : std::nullopt;
}

// Work in the cache takes about half the time of that in memory, and moving a byte between cores about an addition's.
int Region::useful_parts() const { return cpu::parts_for(work / 2 - handed_on, rows / (kFewestRows + 2)); }

void Region::prepare(int parts) {
  while (std::ssize(parts_) < parts) {
    Part part{{}, core::Storage::allocate(core::cpu_backend(), scratch_bytes)};
    for (const Instruction& instruction : steps) part.steps.push_back({instruction});
    const Walk* walk = walks.data();
    for (Part::Step& step : part.steps) {
      const Rows division = *divide(step.instruction);  // NOLINT(bugprone-unchecked-optional-access): it did before.
      step.count = division.count;
      step.count_per_row = *division.count / rows;
      for (const Rows::Sweep& sweep : division.sweeps) {
        if (walk->start) step.moving.emplace_back(sweep.operand, walk);
        if (!walk->start) sweep.operand.set(static_cast<char*>(part.scratch->data) + walk->pitch);
        ++walk;
      }
    }
    parts_.push_back(std::move(part));
  }
}

void Region::Part::run(int64_t first, int64_t count) {
  for (Step& step : steps) {
    *step.count = count * step.count_per_row;
    for (const auto& [operand, walk] : step.moving) operand.set(static_cast<char*>(walk->start) + first * walk->pitch);
    if (const Status result = step.instruction.run(); result != Status::ok) status = result;
  }
}

Status Region::run(const SharedRegion& region) {
  Region& self = *region;
  const int parts = self.useful_parts();
  self.prepare(parts);
  // Threads share no cache line if their rows start on multiples of 16.
  const int64_t grain = self.rows >= int64_t{128} * parts ? 16 : 2, grains = self.rows / grain;
  cpu::parallel_for(grains, parts, [&](int64_t begin, int64_t end, int part) {
    const int threads = cpu::exchange_own_thread_count(1);
    for (int64_t row = begin * grain, last = end == grains ? self.rows : end * grain; row < last;) {
      const int64_t count = last - row < self.block + kFewestRows ? last - row : self.block;
      self.parts_[part].run(row, count);
      row += count;
    }
    cpu::exchange_own_thread_count(threads);
  });
  Status status = Status::ok;
  for (Part& part : std::span(self.parts_).first(parts)) {
    if (part.status != Status::ok) status = std::exchange(part.status, Status::ok);
  }
  return status;
}

}  // namespace reel::detail::program
