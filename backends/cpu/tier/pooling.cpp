// Pooling and its adjoint. Both gather: each pixel is written once, from the pixels that reach it, with its channels
// across the vectors.

#include "../../formulas/windows.hpp"
#include "arena.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

using formula::Reach;

REEL_INLINE int64_t most_taps(const Windows& w) {
  const auto along = [](const WindowAxis& s) {
    return smaller(s.input, s.size > 0 ? s.size : ceil_div(s.input, s.output) + 1);
  };
  return along(w.rows) * along(w.columns);
}

/// What is looked up along one axis, since working it out takes divisions.
template <class T>
struct PoolAxis {
  int64_t written, read;      ///< The lengths of the two images.
  int64_t step, offset_step;  ///< From one position of a reach to the next.
  Reach* reaches = nullptr;   ///< Per position that is written.
  T* factors = nullptr;       ///< Per window: an average's divisor, or for the adjoint its inverse.

  static PoolAxis of(const WindowAxis& s, bool adjoint) {
    return adjoint ? PoolAxis{s.input, s.output, 1, -s.stride} : PoolAxis{s.output, s.input, s.dilation, s.dilation};
  }
  void fill(const WindowAxis& s, const PoolCall& call, bool adjoint) const {
    for (int64_t i = 0; i < written; ++i) reaches[i] = adjoint ? formula::windows_over(s, i) : formula::window_at(s, i);
    for (int64_t o = 0; o < s.output && call.rule == Pooling::average; ++o) {
      const auto divisor = static_cast<T>(formula::divisor_at(s, o, call.counts_padding));
      factors[o] = adjoint ? 1 / divisor : divisor;
    }
  }
};

/// An average of more taps than this needs kCompensated.
constexpr int64_t kLongestPlainSum = 64;

template <class T, Pooling kRule, bool kAdjoint, bool kCompensated = false>
struct Pooler {
  using V = Vec<T>;
  PoolAxis<T> rows, columns;
  int64_t channels, extent;
  const T* source;
  T *result, *choice;
  T shrink;  ///< 1 over a power of two that no window has more taps than.

  /// `kVectors` vectors of channels, the last with `lanes`. `from` and `to` are their offsets in the source's first
  /// pixel and in the result.
  template <int kVectors>
  REEL_INLINE void pixel(const Reach& down, const Reach& across, T divisor, int64_t from, int64_t to,
                         int64_t lanes) const {
    const auto each = [&](auto step) REEL_LAMBDA {
      REEL_UNROLL
      for (int v = 0; v < kVectors; ++v) step(v, v * V::kWidth);
    };
    V values[kVectors], choices[kVectors];
    V row_tap = static_cast<T>(down.offset * extent + across.offset);
    each([&](int v, int64_t c) REEL_LAMBDA {
      values[v] = kRule == Pooling::max ? -__builtin_inf() : 0;
      choices[v] =
          kRule == Pooling::chosen && !kAdjoint ? V::load(choice + to + c, lanes) : (kCompensated ? V(0) : row_tap);
    });
    const V tap_step = static_cast<T>(columns.offset_step), row_tap_step = static_cast<T>(rows.offset_step * extent);
    from += (down.first * columns.read + across.first) * channels;
    for (int64_t i = 0; i < down.count;
         ++i, from += rows.step * columns.read * channels, row_tap = row_tap + row_tap_step) {
      V tap = row_tap;
      for (int64_t j = 0, at = from; j < across.count; ++j, at += columns.step * channels, tap = tap + tap_step) {
        each([&](int v, int64_t c) REEL_LAMBDA {
          const V value = V::load(source + at + c, lanes);
          if constexpr (kRule == Pooling::max) {
            const Mask<T> wins = (value > values[v]) | isnan(value);
            values[v] = select(wins, value, values[v]);
            choices[v] = select(wins, tap, choices[v]);
          } else if constexpr (kRule == Pooling::chosen) {
            const V chosen = kAdjoint ? V::load(choice + at + c, lanes) : choices[v];
            values[v] = select(chosen == tap, values[v] + value, values[v]);
          } else if constexpr (kAdjoint) {
            values[v] = fma(value, rows.factors[down.first + i] * columns.factors[across.first + j], values[v]);
          } else {
            // Kahan's summation, of terms that are shrunk so that it cannot overflow. `choices` holds what was lost.
            const V term = fma(value, shrink, choices[v]), total = values[v] + term;
            if constexpr (kCompensated) choices[v] = select(isnan(total * 0), 0, term - (total - values[v]));
            values[v] = kCompensated ? total : fma(value, shrink, values[v]);
          }
        });
      }
    }
    each([&](int v, int64_t c) REEL_LAMBDA {
      (kRule == Pooling::average && !kAdjoint ? values[v] / (divisor * shrink) : values[v])
          .store(result + to + c, lanes);
      if constexpr (kRule == Pooling::max) choices[v].store(choice + to + c, lanes);
    });
  }

  /// The same channels for a whole row, so that the loop over pixels is the tight one.
  template <int kVectors>
  REEL_INLINE void sweep(int64_t y, int64_t from, int64_t to, int64_t lanes) const {
    const Reach down = rows.reaches[y];
    for (int64_t x = 0; x < columns.written; ++x, to += channels) {
      const T divisor = kRule == Pooling::average && !kAdjoint ? rows.factors[y] * columns.factors[x] : 1;
      const Reach across = columns.reaches[x];
      if (kAdjoint && down.count == 1 && across.count == 1) {
        // Where windows do not overlap, constant counts remove both loops.
        pixel<kVectors>({down.first, 1, down.offset}, {across.first, 1, across.offset}, divisor, from, to, lanes);
      } else {
        pixel<kVectors>(down, across, divisor, from, to, lanes);
      }
    }
  }

  static void run_rows(const Pooler& shared, int64_t begin, int64_t end) {
    const Pooler self = shared;  // A local's fields stay in registers, since no store can change them.
    const int64_t channels = self.channels, height = self.rows.written;
    for (int64_t row = begin, image = begin / height, y = begin % height; row < end; ++row) {
      const int64_t from = image * self.rows.read * self.columns.read * channels,
                    to = row * self.columns.written * channels;
      int64_t c = 0;
      for (; c + 4 * V::kWidth <= channels; c += 4 * V::kWidth) self.sweep<4>(y, from + c, to + c, V::kWidth);
      for (; c + 2 * V::kWidth <= channels; c += 2 * V::kWidth) self.sweep<2>(y, from + c, to + c, V::kWidth);
      for_vectors<T>(channels - c,
                     [&](int64_t i, int64_t lanes) REEL_LAMBDA { self.sweep<1>(y, from + c + i, to + c + i, lanes); });
      if (++y == height) y = 0, ++image;
    }
  }

  static Status run(const PoolCall& call) {
    const Windows& w = call.windows;
    Pooler self{PoolAxis<T>::of(w.rows, kAdjoint),
                PoolAxis<T>::of(w.columns, kAdjoint),
                call.channels,
                w.columns.extent(),
                static_cast<const T*>(kAdjoint ? call.y : call.x),
                static_cast<T*>(kAdjoint ? call.x : call.y),
                static_cast<T*>(call.choice),
                T{1} / static_cast<T>(uint64_t{2} << (63 - __builtin_clzll(most_taps(w))))};
    const bool has_memory = cut_scratch([&](Arena& arena) {
      self.rows.reaches = arena.take<Reach>(self.rows.written);
      self.columns.reaches = arena.take<Reach>(self.columns.written);
      self.rows.factors = arena.take<T>(w.rows.output);
      self.columns.factors = arena.take<T>(w.columns.output);
    });
    if (!has_memory) return Status::out_of_memory;
    self.rows.fill(w.rows, call, kAdjoint);
    self.columns.fill(w.columns, call, kAdjoint);
    const auto read = [](const WindowAxis& s) { return larger(s.input, s.output * smaller(s.size, s.input)); };
    const int64_t reads = read(w.rows) * read(w.columns);
    const int64_t rows = w.batch * self.rows.written;
    parallel_for(rows, parts_for(2 * w.batch * reads * round_up(call.channels, V::kWidth), rows),
                 [&](int64_t begin, int64_t end, int /*part*/) { run_rows(self, begin, end); });
    return Status::ok;
  }
};

}  // namespace

Status pool(const PoolCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    if (call.rule == Pooling::average) {
      return most_taps(call.windows) > kLongestPlainSum ? Pooler<T, Pooling::average, false, true>::run(call)
                                                        : Pooler<T, Pooling::average, false>::run(call);
    }
    return call.rule == Pooling::max ? Pooler<T, Pooling::max, false>::run(call)
                                     : Pooler<T, Pooling::chosen, false>::run(call);
  });
}

Status unpool(const PoolCall& call) {
  return with_float(call.dtype, [&]<class T>(T) {
    return call.rule == Pooling::average ? Pooler<T, Pooling::average, true>::run(call)
                                         : Pooler<T, Pooling::chosen, true>::run(call);
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
