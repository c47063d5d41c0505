// Batch normalisation, in any dense layout: one pass for two sums per channel, and one for an affine map.

#include "../../formulas/norms.hpp"
#include "arena.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

/// With the channels last, a piece is this many pixels. Else it is this many vectors of one channel. Within a piece
/// sums are in the data's own precision, and across pieces in f64.
constexpr int64_t kPiece = 32;

template <class T>
class Normaliser {
 public:
  explicit Normaliser(const BatchNormCall& call)
      : call_(call),
        channels_(call.lines.length),
        stride_(round_up(channels_, 16)),
        x_(static_cast<const T*>(call.x)),
        grad_(static_cast<const T*>(call.grad)),
        saved_(static_cast<T*>(call.standardizers)) {}

  Status run() {
    const bool has_memory = cut_scratch([&](Arena& arena) {
      sums_ = arena.take<double>(2 * stride_ * parts_of(call_.lines));
      centres_ = arena.take<T>(channels_);
      gains_ = arena.take<T>(channels_);
      offsets_ = arena.take<T>(channels_);
      grad_gains_ = arena.take<T>(channels_);
    });
    if (!has_memory) return Status::out_of_memory;
    if (!grad_ && call_.training) centre_on_sample();
    const bool has_sums = grad_ || call_.training;
    if (grad_) are_plain() ? add_up<true, formula::PlainStandardizer<V>>(call_.lines) : add_up<true>(call_.lines);
    if (!grad_ && call_.training) add_up<false>(call_.lines);
    for (int64_t c = 0; c < channels_; ++c) {
      const auto sums = has_sums ? formula::ChannelSums{sums_[c], sums_[stride_ + c]} : formula::ChannelSums{};
      const formula::Channel<T> channel(call_, c);
      const auto mean = [&](auto term) {
        const int64_t count = call_.lines.outer * call_.lines.inner;
        Scalar<double> total = 0;
        for (int64_t i = 0; i < count; ++i) total = total + term(channel.x(i));
        return total / count;
      };
      const auto map =
          grad_ ? channel.backward(sums) : channel.forward(channel.moments(has_sums ? centres_[c] : 0, sums, mean));
      gains_[c] = map.gain;
      offsets_[c] = map.offset;
      grad_gains_[c] = map.grad_gain;
    }
    if (call_.out) fold_standardizers() ? write<true>() : write<false>();
    return Status::ok;
  }

 private:
  using V = Vec<T>;
  using Standardizer = formula::Standardizer<V>;

  static int64_t pieces_of(const Lines& lines) {
    if (lines.inner == 1) return ceil_div(lines.outer, kPiece);
    return lines.outer * lines.length * ceil_div(lines.inner, kPiece * V::kWidth);
  }
  static int parts_of(const Lines& lines) {
    return parts_for(2 * lines.outer * lines.length * lines.inner, pieces_of(lines));
  }

  /// Calls `pixels(part, offset, count)` for each piece if the channels are last, else `run(part, offset, count,
  /// channel)`.
  template <class Pixels, class Run>
  static REEL_INLINE void for_pieces(const Lines lines, Pixels pixels, Run run) {
    parallel_for(pieces_of(lines), parts_of(lines), [=](int64_t begin, int64_t end, int part) {
      if (lines.inner == 1) {
        for (int64_t p = begin * kPiece; p < end * kPiece; p += kPiece)
          pixels(part, p * lines.length, smaller(kPiece, lines.outer - p));
        return;
      }
      constexpr int64_t kLength = kPiece * V::kWidth;
      const int64_t per_line = ceil_div(lines.inner, kLength);
      int64_t line = begin / per_line, channel = line % lines.length, i = begin % per_line * kLength;
      for (int64_t piece = begin; piece < end; ++piece) {
        run(part, line * lines.inner + i, smaller(kLength, lines.inner - i), channel);
        if (i += kLength; i < lines.inner) continue;
        i = 0;
        ++line;
        if (++channel == lines.length) channel = 0;
      }
    });
  }

  /// In evaluation nothing has measured x, so it may not be finite.
  bool are_plain() const {
    bool plain = call_.training;
    for_vectors<T>(channels_, [&](int64_t c, int64_t lanes) REEL_LAMBDA {
      const auto field = [&](int i) REEL_LAMBDA { return V::load(saved_ + i * channels_ + c, lanes); };
      plain = plain && formula::is_plain(Standardizer::read(field));
    });
    return plain;
  }

  /// Leaves each channel's formula::ChannelSums in the first two rows of `sums_`.
  template <bool kBackward, class Form = Standardizer>
  void add_up(const Lines& lines) const {
    const int parts = parts_of(lines);
    const int64_t channels = channels_, stride = stride_;
    const T *x = x_, *grad = grad_, *centres = centres_, *saved = saved_;
    double* sums = sums_;
    for (int64_t i = 0; i < 2 * stride * parts; ++i) sums[i] = 0;
    // `entry(array)` reads the channels' part of an array that has one entry for each.
    const auto add = [=](int64_t at, int64_t lanes, auto entry, V& plain, V& product) REEL_LAMBDA {
      const V value = V::load(x + at, lanes);
      V centred = kBackward
                      ? Form{Standardizer::read([&](int i) REEL_LAMBDA { return entry(saved + i * channels); })}(value)
                      : value - entry(centres);
      if (lanes < V::kWidth) centred = select(V::first_lanes(lanes), centred, 0);
      const V term = kBackward ? V::load(grad + at, lanes) : centred;
      plain = plain + term;
      product = kBackward ? product + Form::times(term, centred) : fma(term, centred, product);
    };
    for_pieces(
        lines,
        [=](int part, int64_t at, int64_t count) REEL_LAMBDA {
          const auto columns = [&]<int kVectors>(int64_t c, int64_t lanes) REEL_LAMBDA {
            V plain[kVectors] = {}, product[kVectors] = {};
            for (int64_t p = 0; p < count; ++p) {
              REEL_UNROLL
              for (int v = 0; v < kVectors; ++v) {
                const int64_t first = c + v * V::kWidth;
                const auto entry = [&](const T* array) REEL_LAMBDA { return V::load(array + first, lanes); };
                add(at + p * channels + first, lanes, entry, plain[v], product[v]);
              }
            }
            widen_into(sums + 2 * part * stride + c, plain);
            widen_into(sums + (2 * part + 1) * stride + c, product);
          };
          int64_t c = 0;
          constexpr int kTogether =
              kBackward && kVectorRegisters < 32 ? 2 : 4;  // So that all that the channels need stays in registers.
          for (; c + kTogether * V::kWidth <= channels; c += kTogether * V::kWidth) {
            columns.template operator()<kTogether>(c, V::kWidth);
          }
          for_vectors<T>(channels - c,
                         [&](int64_t i, int64_t lanes) REEL_LAMBDA { columns.template operator()<1>(c + i, lanes); });
        },
        [=](int part, int64_t at, int64_t count, int64_t c) REEL_LAMBDA {
          V plain = 0, product = 0;
          const auto entry = [&](const T* array) REEL_LAMBDA { return V(array[c]); };
          for_vectors<T>(count,
                         [&](int64_t i, int64_t lanes) REEL_LAMBDA { add(at + i, lanes, entry, plain, product); });
          sums[2 * part * stride + c] += plain.total().first();
          sums[(2 * part + 1) * stride + c] += product.total().first();
        });
    for (int part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < 2 * stride; ++i) sums[i] += sums[2 * part * stride + i];
    }
  }

  template <int kVectors>
  static REEL_INLINE void widen_into(double* totals, const V (&addends)[kVectors]) {
    T lanes[kVectors * V::kWidth];
    REEL_UNROLL
    for (int v = 0; v < kVectors; ++v) addends[v].store(lanes + v * V::kWidth);
#pragma omp simd
    for (int i = 0; i < kVectors * V::kWidth; ++i) totals[i] += lanes[i];
  }

  void centre_on_sample() const {
    const Lines sample = formula::leading_sample(call_.lines);
    // Starting from an element makes the mean of a constant channel exact.
    for (int64_t c = 0; c < channels_; ++c) centres_[c] = x_[c * sample.inner];
    add_up<false>(sample);
    for (int64_t c = 0; c < channels_; ++c)
      centres_[c] += static_cast<T>(sums_[c] / static_cast<double>(sample.outer * sample.inner));
  }

  /// Makes the gains and offsets those of x - centre, which saves a step for each element. It does nothing, and gives
  /// false, if a channel needs another unit or one of its gains would leave the dtype's range.
  bool fold_standardizers() const {
    const T *units = saved_, *inverses = saved_ + 2 * channels_, *shifts = saved_ + 3 * channels_;
    int64_t unfit = 0;
#pragma omp simd reduction(+ : unfit)
    for (int64_t c = 0; c < channels_; ++c) {
      const T slope = gains_[c] * inverses[c], size = slope < 0 ? -slope : slope;
      unfit += (units[c] != 1) | (slope - slope != 0) | (grad_gains_[c] - grad_gains_[c] != 0) |
               ((size < T{V::kSmallestNormal}) & (gains_[c] != 0));
    }
    if (unfit > 0) return false;
#pragma omp simd
    for (int64_t c = 0; c < channels_; ++c) offsets_[c] += shifts[c] * gains_[c], gains_[c] *= inverses[c];
    return true;
  }

  template <bool kFolded>
  void write() const {
    if (!grad_) return write<kFolded, true, false>();
    call_.training ? write<kFolded, true, true>() : write<false, false, true>();
  }

  template <bool kFolded, bool kReadsX, bool kReadsGrad>
  void write() const {
    const int64_t channels = channels_;
    const T *x = x_, *grad = grad_, *saved = saved_, *gains = gains_, *offsets = offsets_, *grad_gains = grad_gains_;
    T* out = static_cast<T*>(call_.out);
    const auto map_of = [=](auto entry) REEL_LAMBDA {
      const auto standardize = Standardizer::read([&](int i) REEL_LAMBDA { return entry(saved + i * channels); });
      const V gain = entry(gains), offset = entry(offsets), grad_gain = entry(grad_gains);
      return [=](int64_t at, int64_t lanes) REEL_LAMBDA {
        // In a backward pass a factor of 0 must beat a NaN. If the standardizers are folded, there is none to beat.
        const auto add = [](V factor, V other, V sum) REEL_LAMBDA {
          return kReadsGrad && !kFolded ? formula::scaled_fma(factor, other, sum) : fma(factor, other, sum);
        };
        V value = 0;
        if constexpr (kReadsX) {
          value = V::load(x + at, lanes);
          value = add(gain, kFolded ? value - standardize.centre : standardize(value), offset);
        }
        if constexpr (kReadsGrad) value = add(V::load(grad + at, lanes), grad_gain, value);
        value.store(out + at, lanes);
      };
    };
    for_pieces(
        call_.lines,
        [=](int /*part*/, int64_t at, int64_t count) REEL_LAMBDA {
          if (channels <= V::kWidth) {  // Their constants stay in registers.
            const auto map = map_of([&](const T* array) REEL_LAMBDA { return V::load(array, channels); });
            for (; count > 0; --count, at += channels) map(at, channels);
          }
          for (; count > 0; --count, at += channels) {
            for_vectors<T>(channels, [&](int64_t c, int64_t lanes) REEL_LAMBDA {
              map_of([&](const T* array) REEL_LAMBDA { return V::load(array + c, lanes); })(at + c, lanes);
            });
          }
        },
        [=](int /*part*/, int64_t at, int64_t count, int64_t c) REEL_LAMBDA {
          const auto map = map_of([&](const T* array) REEL_LAMBDA { return V(array[c]); });
          for_vectors<T>(count, [&](int64_t i, int64_t lanes) REEL_LAMBDA { map(at + i, lanes); });
        });
  }

  const BatchNormCall& call_;
  int64_t channels_, stride_;
  const T *x_, *grad_;
  T* saved_;
  double* sums_ = nullptr;  ///< Two rows per thread, `stride_` apart.
  T *centres_ = nullptr, *gains_ = nullptr, *offsets_ = nullptr, *grad_gains_ = nullptr;
};

}  // namespace

Status batch_norm(const BatchNormCall& call) {
  return with_float(call.dtype, [&]<class T>(T) { return Normaliser<T>(call).run(); });
}

}  // namespace reel::detail::cpu::REEL_TIER
