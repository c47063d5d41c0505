// The time loop of an LSTM or a GRU. Its weight is packed once for all the steps.

#include "../../formulas/cells.hpp"
#include "kernels.hpp"
#include "product.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

using formula::TimeStep;

constexpr int64_t kUnitGrain = 16;

/// One thread's sequences and units.
struct Share {
  int64_t first, last, left, right;
};

template <class T>
struct SomeLanes {
  int64_t count;
  REEL_INLINE Vec<T> load(const T* from) const { return Vec<T>::load(from, count); }
  REEL_INLINE void store(T* to, Vec<T> value) const { value.store(to, count); }
};

template <class T>
class Recurrence {
 public:
  Recurrence(const RecurrenceCall& call, bool backward)
      : call_(call),
        backward_(backward),
        gates_(gate_count(call.cell)),
        width_(call.width),
        padded_width_(ceil_div(width_, kUnitGrain) * kUnitGrain) {}

  Status run() {
    // For a few sequences, the forward pass is faster as dot products with the weight's own rows.
    if (call_.steps > 2 && (backward_ || call_.batch > 3 || width_ < 128)) {
      packed_ = static_cast<T*>(scratch(gates_ * width_ * padded_width_ * int64_t{sizeof(T)}));
      if (!packed_) return Status::out_of_memory;
    }
    const int64_t work = gates_ * width_ * (call_.batch * (width_ / 8 + 8) + width_);
    const int by_units = parts_for(work, padded_width_ / kUnitGrain);
    // The gates of all the steps have to move to another core and back, which only a long run makes up for.
    const int by_sequences = parts_for(work * call_.steps / 8, ceil_div(call_.batch, 2));
    // Threads that share out the sequences never wait for each other, but each has to read the whole weight.
    const bool cached = gates_ * width_ * width_ * int64_t{sizeof(T)} <= 512 << 10;
    const bool even = call_.starts[call_.steps] == call_.steps * call_.batch;
    if (by_units < by_sequences || (by_units == by_sequences && cached && even && packed_)) {
      share_sequences(by_sequences);
    } else {
      share_units(by_units);
    }
    return Status::ok;
  }

 private:
  void share_sequences(int parts) const {
    pack({0, 0, 0, width_});
    parallel_for(call_.batch, parts, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t phase = 0; phase <= call_.steps; ++phase) run_phase({first, last, 0, width_}, phase);
    });
  }

  void share_units(int parts) const {
    for (int64_t phase = 0; phase <= call_.steps; ++phase) {
      parallel_for(padded_width_ / kUnitGrain, parts, [&](int64_t begin, int64_t end, int /*part*/) {
        const Share share{0, call_.batch, begin * kUnitGrain, smaller(end * kUnitGrain, width_)};
        if (phase == 0) pack(share);
        run_phase(share, phase);
      });
    }
  }

  /// A product needs every unit of the phase before, and the rest of a phase needs only the share's own.
  void run_phase(const Share& share, int64_t phase) const {
    const auto step_of = [&](int64_t turn) { return TimeStep::at(call_, backward_ ? call_.steps - 1 - turn : turn); };
    if (phase > 0) {
      multiply_step(share, step_of(phase - 1));
      if (!backward_) apply_gates<false>(share, step_of(phase - 1));
    }
    if (phase == call_.steps) return;
    backward_ ? apply_gates<true>(share, step_of(phase)) : save_hidden(share, step_of(phase));
  }

  /// Calls `visit(column, count, packed)` for each run of the share's columns in the product's right operand.
  template <class Visit>
  void for_columns(const Share& share, Visit visit) const {
    const int64_t count = share.right - share.left;
    const auto packed = [&](int64_t offset) { return packed_ ? packed_ + offset * depth() : nullptr; };
    if (backward_) return visit(share.left, count, packed(share.left));
    if (count == width_) return visit(0, gates_ * width_, packed_);
    for (int64_t gate = 0; gate < gates_; ++gate) {
      visit(gate * width_ + share.left, count, packed(gate * padded_width_ + share.left));
    }
  }
  int64_t depth() const { return backward_ ? gates_ * width_ : width_; }
  Operand<T> weight_from(int64_t column) const {
    const Operand<T> weight{static_cast<const T*>(call_.weight), width_, 1};
    return (backward_ ? weight : weight.transposed()).from(0, column);
  }

  void pack(const Share& share) const {
    if (!packed_) return;
    for_columns(share, [&](int64_t column, int64_t count, T* packed) {
      pack_for_reuse(weight_from(column), depth(), count, packed);
    });
  }

  void multiply_step(const Share& share, TimeStep step) const {
    const int64_t rows = smaller(share.last, step.count) - share.first;
    if (rows <= 0) return;
    const Operand<T> a{static_cast<const T*>(backward_ ? call_.recurrent : call_.before), depth(), 1};
    const int64_t stride = backward_ ? width_ : gates_ * width_;
    T* out = static_cast<T*>(backward_ ? call_.state : call_.recurrent) + share.first * stride;
    for_columns(share, [&](int64_t column, int64_t count, const T* packed) {
      multiply<T>({rows, count, depth(), a.from(step.start + share.first, 0), weight_from(column), out + column, stride,
                   nullptr, /*accumulate=*/backward_, /*zero_absorbs=*/backward_, packed});
    });
  }

  template <bool kBackward>
  void apply_gates(const Share& share, TimeStep step) const {
    const RecurrenceCall call = call_;  // A copy, which the stores cannot change.
    for (int64_t sequence = share.first; sequence < smaller(share.last, step.count); ++sequence) {
      for (int64_t unit = share.left; unit < share.right; unit += Vec<T>::kWidth) {
        const SomeLanes<T> lanes{smaller(Vec<T>::kWidth, share.right - unit)};
        const formula::CellUnits<T, Vec<T>, SomeLanes<T>> units{call, sequence, step.start + sequence, unit, lanes};
        kBackward ? units.backward() : units.forward();
      }
    }
  }

  void save_hidden(const Share& share, TimeStep step) const {
    for (int64_t sequence = share.first; sequence < smaller(share.last, step.count); ++sequence) {
      const T* from = static_cast<const T*>(call_.state) + sequence * width_ + share.left;
      T* to = static_cast<T*>(call_.before) + (step.start + sequence) * width_ + share.left;
      for_vectors<T>(share.right - share.left,
                     [&](int64_t j, int64_t lanes) REEL_LAMBDA { Vec<T>::load(from + j, lanes).store(to + j, lanes); });
    }
  }

  const RecurrenceCall& call_;
  bool backward_;
  int64_t gates_, width_, padded_width_;
  T* packed_ = nullptr;
};

Status run_recurrence(const RecurrenceCall& call, bool backward) {
  if (!has_workspace()) return Status::out_of_memory;
  return with_float(call.dtype, [&]<class T>(T) { return Recurrence<T>(call, backward).run(); });
}

}  // namespace

Status recurrence(const RecurrenceCall& call) { return run_recurrence(call, false); }
Status recurrence_backward(const RecurrenceCall& call) { return run_recurrence(call, true); }

}  // namespace reel::detail::cpu::REEL_TIER
