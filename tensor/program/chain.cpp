// Joins runs of elementwise arithmetic of one size into chains. A value that only the chain needs goes from link to
// link in the accumulator, or waits in a cell; it never fills an array.

#include <algorithm>
#include <unordered_map>

#include "../../backends/cpu/threads.hpp"
#include "../../backends/formulas/exact.hpp"
#include "passes.hpp"
#include "region.hpp"

namespace reel::detail::program {

using namespace backend;

namespace {

constexpr int64_t kFewestElements = Region::kFewestRows;  // See ChainCall.
/// Shorter rows would leave most of the accumulator idle.
constexpr int64_t kShortestRow = 48;

Status run(const Chain& chain) {
  return core::cpu_backend().chain(
      {chain.dtype, chain.rows, chain.columns, chain.links.data(), std::ssize(chain.links)});
}

template <class Visit>
void for_each_operand(const MapCall& call, Visit visit) {
  for (const MapOperand& in : std::span(call.in, call.inputs)) visit(in, false);
  visit(call.out, true);
}

const MapCall* as_link(Instruction& instruction) {
  const MapCall* call = instruction.as<MapCall>();
  if (!call || !instruction.on->chain || !is_float(call->dtype) || call->rank > 2 ||
      call->shape[call->rank - 1] < (call->rank == 1 ? kFewestElements : kShortestRow) ||
      formula::exact_place(call->kernel) < 0) {
    return nullptr;
  }
  // A chain gets its threads from a region, which takes no few, long rows.
  bool fits =
      call->rank == 1 || element_count(*call) < cpu::kWorkPerThread ||
      (call->shape[0] >= 2 * Region::kFewestRows && call->shape[1] * size_of(call->dtype) <= Region::kLongestRow);
  for_each_operand(*call, [&](const MapOperand& operand, bool /*writes*/) {
    fits = fits && operand.dtype == call->dtype && operand.strides[call->rank - 1] <= 1;
  });
  return fits ? call : nullptr;
}

/// Which element of a buffer an operand has at each element of a call.
struct Layout {
  const void* data;
  int64_t step;
  int64_t row_stride;  ///< -1 if each row goes on where the one before it ended.

  static Layout of(const MapCall& call, const MapOperand& operand) {
    const int64_t step = operand.strides[call.rank - 1];
    const bool is_one_row = call.rank == 1 || operand.strides[0] == step * call.shape[1];
    return {operand.data, step, is_one_row ? -1 : operand.strides[0]};
  }
  bool operator==(const Layout&) const = default;
};

class Chainer {
 public:
  explicit Chainer(Program& program) : program_(program), use_counts_(program.use_counts()) {}

  List<Instruction> rewrite() {
    for (Instruction& instruction : program_.instructions) {
      const MapCall* call = as_link(instruction);
      if (!call || !fits(*call)) close();
      call ? add(instruction, *call) : result_.push_back(std::move(instruction));
    }
    close();
    return std::move(result_);
  }

 private:
  struct Use {
    Layout layout;
    bool is_mixed = false, is_written = false;
    bool is_own = false;  ///< Whether only this chain uses it.
    int64_t count = 0;
    int cell = -1;
  };

  bool fits(const MapCall& call) const {
    bool fits = call.dtype == dtype_ && element_count(call) == count_ &&
                (call.rank == 1 || rows_ == 1 || call.shape[0] == rows_);
    // An element must be written and read at one point of the chain's walk.
    for_each_operand(call, [&](const MapOperand& operand, bool writes) {
      const auto use = operand.data ? uses_.find(Place::of(operand.data).buffer) : uses_.end();
      if (use == uses_.end() || (!writes && !use->second.is_written)) return;
      fits = fits && !use->second.is_mixed && use->second.layout == Layout::of(call, operand);
    });
    return fits;
  }

  void add(Instruction& instruction, const MapCall& call) {
    dtype_ = call.dtype, count_ = element_count(call), rows_ = call.rank == 2 ? call.shape[0] : rows_;
    for_each_operand(call, [&](const MapOperand& operand, bool writes) {
      if (!operand.data) return;
      const Layout layout = Layout::of(call, operand);
      Use& use = uses_.try_emplace(Place::of(operand.data).buffer, Use{layout}).first->second;
      use.is_mixed = use.is_mixed || use.layout != layout;
      use.is_written = use.is_written || writes;
      ++use.count;
    });
    calls_.push_back(std::move(instruction));
  }

  void close() {
    if (calls_.size() > 1 || rows_ > 1) {
      Chain chain{dtype_, rows_, count_ / rows_, links(), std::make_shared<List<Instruction>>(std::move(calls_))};
      result_.emplace_back(core::cpu_backend(), run, std::move(chain));
    } else if (!calls_.empty()) {
      result_.push_back(std::move(calls_[0]));
    }
    calls_.clear(), uses_.clear();
    rows_ = 1;
  }

  Link link_of(const MapCall& call, const MapOperand& operand, int kernel, LinkForm form) {
    const Layout layout = Layout::of(call, operand);
    const int cell = operand.data ? uses_.at(Place::of(operand.data).buffer).cell : -1;
    if (layout.step == 0) form = form == LinkForm::with_vector ? LinkForm::with_number : LinkForm::after_number;
    Link link{formula::exact_place(kernel) * kLinkForms + static_cast<int>(form),
              cell,
              cell < 0 ? operand.data : nullptr,
              layout.row_stride < 0 ? layout.step * (count_ / rows_) : layout.row_stride,
              {}};
    if (!operand.data) std::memcpy(link.constant, operand.constant, size_of(dtype_));
    return link;
  }

  List<Link> links() {
    constexpr int kCopy = formula::kernel_of<formula::Copy>;
    List<Link> links;
    List<int> free_cells;
    for (int cell = kChainCells; cell-- > 0;) free_cells.push_back(cell);
    for (auto& [buffer, use] : uses_) {
      use.is_own = program_.buffers[buffer].role == Role::temporary && use.count == use_counts_[buffer] &&
                   !use.is_mixed && use.is_written;
    }
    Layout latest{};  // What the accumulator holds.
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      const MapCall& call = *calls_[i].as<MapCall>();
      const auto is_latest = [&](const MapCall& of, int k) {
        return of.in[k].data && Layout::of(of, of.in[k]) == latest;
      };
      const int last = call.inputs - 1;
      if (!is_latest(call, 0) && !is_latest(call, last)) {
        links.push_back(link_of(call, call.in[0], kCopy, LinkForm::after_vector));
        latest = Layout::of(call, call.in[0]);
      }
      if (last == 0 || (is_latest(call, 0) && is_latest(call, 1))) {
        if (call.kernel != kCopy) links.push_back({formula::exact_place(call.kernel) * kLinkForms, -1, nullptr, 0, {}});
      } else {
        const bool comes_after = is_latest(call, 1);
        links.push_back(link_of(call, call.in[comes_after ? 0 : 1], call.kernel,
                                comes_after ? LinkForm::after_vector : LinkForm::with_vector));
      }
      for_each_operand(call, [&](const MapOperand& operand, bool /*writes*/) {
        if (!operand.data) return;
        Use& use = uses_.at(Place::of(operand.data).buffer);
        if (--use.count == 0 && use.cell >= 0) free_cells.push_back(use.cell);
      });

      latest = Layout::of(call, call.out);
      Use& use = uses_.at(Place::of(call.out.data).buffer);
      const MapCall* next = i + 1 < calls_.size() ? calls_[i + 1].as<MapCall>() : nullptr;
      int64_t passed_on = 0;
      for (int k = 0; next && k < next->inputs; ++k) passed_on += is_latest(*next, k) ? 1 : 0;
      if (use.is_own && use.count == passed_on) continue;
      if (use.is_own && use.cell < 0 && !free_cells.empty()) use.cell = free_cells.back(), free_cells.pop_back();
      links.push_back(link_of(call, call.out, kCopy, LinkForm::store));
    }
    return links;
  }

  Program& program_;
  List<int64_t> use_counts_;
  List<Instruction> result_;

  // The open chain.
  List<Instruction> calls_;
  std::unordered_map<uint32_t, Use> uses_;
  DType dtype_ = DType::f32;
  int64_t count_ = 0, rows_ = 1;
};

}  // namespace

void chain(Program& program) {
  if (std::ranges::any_of(program.instructions, as_link)) program.instructions = Chainer(program).rewrite();
}

}  // namespace reel::detail::program
