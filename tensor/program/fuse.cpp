// Gathers calls into regions. A call that cannot join the open region moves before it if nothing ties it there, and
// otherwise waits until the region closes. So a weight's gradient, which sums over all rows, does not end one.

#include <algorithm>
#include <deque>
#include <numeric>
#include <unordered_map>

#include "passes.hpp"
#include "region.hpp"

namespace reel::detail::program {
namespace {

/// Of a block of the widest operand. The few of those that live at once fit the L1 cache.
constexpr int64_t kBlockBytes = 8 << 10;
constexpr int64_t kSmallestSpan = kBlockBytes;
/// A call that shares no buffer with a region joins it only if the rows stay this short.
constexpr int64_t kLongestUnrelatedRow = 1 << 10;
/// The calls that read a smaller array after the region are likely to run on one thread.
constexpr int64_t kReadByOneThread = 64 << 10;
/// So many calls in a row that do not join close a region.
constexpr int kPatience = 48;
/// Calls that can fail write this, and those with lasting effects read it, so that an error stops the same ones.
constexpr uint32_t kErrors = UINT32_MAX;

/// How a group of calls uses one buffer.
struct Use {
  int64_t span = -1;  ///< 0 unless all walk it at one pace.
  int64_t low = INT64_MAX, high = 0;
  int64_t count = 0;
  bool is_written = false;

  void add(const Rows::Sweep& sweep) {
    const int64_t offset = sweep.operand.place().offset;
    span = span < 0 || span == sweep.span ? sweep.span : 0;
    low = std::min(low, offset), high = std::max(high, offset + sweep.extent);
    is_written = is_written || sweep.operand.writes;
    ++count;
  }
  /// Whether no block touches what another writes.
  bool stays_in_rows() const { return !is_written || (span > 0 && high - low <= span); }
};
using Uses = std::unordered_map<uint32_t, Use>;

class Fuser {
 public:
  explicit Fuser(Program& program) : program_(program), use_counts_(program.use_counts()) {
    for (Instruction& instruction : program.instructions) queue_.push_back(&instruction);
  }

  List<Instruction> run() {
    result_.reserve(program_.instructions.size());
    for (int misses = 0; !queue_.empty();) {
      Instruction& next = *queue_.front();
      queue_.pop_front();
      const std::optional<Rows> rows = rows_of(next);
      if (rows && !conflicts(next, waiting_uses_) && join(next, *rows)) {
        misses = 0;
      } else if (members_.empty() || (!rows && !conflicts(next, uses_) && !conflicts(next, waiting_uses_))) {
        result_.push_back(std::move(next));
      } else {
        waiting_.push_back(&next);
        for_each_access(next, [&](uint32_t buffer, bool writes) { waiting_uses_[buffer].is_written |= writes; });
        ++misses;
      }
      if (misses == kPatience || queue_.empty()) close(), misses = 0;
    }
    return std::move(result_);
  }

 private:
  template <class Visit>
  void for_each_access(Instruction& instruction, Visit visit) const {
    if (instruction.can_fail()) visit(kErrors, true);
    if (instruction.variable >= 0) visit(kErrors, false);
    for (const Operand& operand : instruction.operands()) {
      visit(operand.buffer(), operand.writes);
      if (operand.writes && !program_.buffers[operand.buffer()].is_own()) visit(kErrors, false);
    }
  }

  bool conflicts(Instruction& instruction, const Uses& uses) const {
    bool found = false;
    for_each_access(instruction, [&](uint32_t buffer, bool writes) {
      const auto use = uses.find(buffer);
      found = found || (use != uses.end() && (writes || use->second.is_written));
    });
    return found;
  }

  bool join(Instruction& instruction, const Rows& rows) {
    Uses changed;
    bool is_related = members_.empty();
    int64_t widest = widest_;
    for (const Rows::Sweep& sweep : rows.sweeps) {
      const auto known = uses_.find(sweep.operand.buffer());
      is_related = is_related || (known != uses_.end() && sweep.span > 0);
      Use& use =
          changed.try_emplace(sweep.operand.buffer(), known != uses_.end() ? known->second : Use{}).first->second;
      use.add(sweep);
      if (!use.stays_in_rows()) return false;
      widest = std::max(widest, sweep.span);
    }
    const int64_t common = std::gcd(rows_, *rows.count);
    const int64_t longest = is_related ? Region::kLongestRow : std::max(kLongestUnrelatedRow, widest_ / rows_);
    if (common < 2 * Region::kFewestRows || widest / common > longest) return false;
    for (const auto& [buffer, use] : changed) uses_[buffer] = use;
    for_each_access(instruction, [&](uint32_t buffer, bool /*writes*/) { uses_.try_emplace(buffer); });
    rows_ = common, widest_ = widest;
    members_.emplace_back(&instruction, rows);
    return true;
  }

  void close() {
    // A chain has no threads of its own.
    if (widest_ >= kSmallestSpan && (members_.size() > 1 || members_[0].first->as<Chain>())) {
      result_.emplace_back(core::cpu_backend(), Region::run, make_region());
    } else {
      for (const auto& [member, rows] : members_) result_.push_back(std::move(*member));
    }
    queue_.insert(queue_.begin(), waiting_.begin(), waiting_.end());
    members_.clear(), waiting_.clear(), uses_.clear(), waiting_uses_.clear();
    rows_ = widest_ = 0;
  }

  SharedRegion make_region() {
    const auto region = std::make_shared<Region>();
    const bool multiplies =
        std::ranges::any_of(members_, [](auto& m) { return m.first->template as<backend::MatmulCall>(); });
    // A product's tiles have 6 or 8 rows.
    const int64_t grain = multiplies ? 24 : Region::kFewestRows, wanted = kBlockBytes / (widest_ / rows_);
    region->rows = rows_;
    region->block = (std::max<int64_t>(wanted, 1) + grain - 1) / grain * grain;
    Planner planner;
    std::unordered_map<uint32_t, Planner::Block> blocks;
    for (const auto& [member, rows] : members_) {
      List<Planner::Block> ending;
      for (const auto& [operand, span, extent] : rows.sweeps) {
        const auto [buffer, offset] = operand.place();
        Use& use = uses_[buffer];
        if (program_.buffers[buffer].role != Role::temporary || !use.is_written || use.count != use_counts_[buffer]) {
          region->walks.push_back({operand.get(), span / rows_, operand.reads, operand.writes});
          const bool is_handed_on = operand.writes && program_.buffers[buffer].role == Role::temporary;
          if (is_handed_on && span < kReadByOneThread) region->handed_on += span;
          continue;
        }
        if (!blocks.contains(buffer))
          blocks[buffer] = planner.take(span / rows_ * (region->block + Region::kFewestRows), 64);
        region->walks.push_back({nullptr, blocks[buffer].offset + offset - use.low, operand.reads, operand.writes});
        --use_counts_[buffer];
        if (--use.count == 0) ending.push_back(blocks[buffer]);
      }
      for (const Planner::Block& block : ending) planner.give_back(block);
      region->work += rows.work;
      region->steps.push_back(std::move(*member));
    }
    region->scratch_bytes = planner.size();
    region->prepare(region->useful_parts());
    return region;
  }

  Program& program_;
  List<int64_t> use_counts_;
  std::deque<Instruction*> queue_;
  List<Instruction> result_;

  // The open region, and the calls that wait for it.
  List<std::pair<Instruction*, Rows>> members_;
  List<Instruction*> waiting_;
  Uses uses_, waiting_uses_;
  int64_t rows_ = 0, widest_ = 0;
};

}  // namespace

void fuse(Program& program) {
  if (std::ranges::none_of(program.instructions, [](Instruction& each) { return rows_of(each).has_value(); })) return;
  program.instructions = Fuser(program).run();
}

}  // namespace reel::detail::program
