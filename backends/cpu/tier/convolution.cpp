// The three passes of a convolution, as products over staged boxes: see stage.hpp.

#include "col2im.hpp"
#include "depthwise.hpp"
#include "stage.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

// A block of the weight and a box of the source share the L2 cache.
constexpr int64_t kStencilDepth = 640, kBlockBytes = 300 << 10, kBoxBytes = 128 << 10, kBoxPixels = 1024;
/// Narrow groups are taken together up to this many bytes of each pixel.
constexpr int64_t kReadBytes = 512;

StencilAxis forward_axis(const WindowAxis& s) {
  return {s.input, s.output, s.size, s.output, s.size, -s.padding, s.stride, s.dilation};
}

/// The inputs phase, phase + stride, ... are all read by the same taps, so together they are a plain stencil over y.
StencilAxis phase_axis(const WindowAxis& s, int64_t phase) {
  int64_t common = s.stride;
  for (int64_t rest = s.dilation; rest != 0;) {
    const int64_t next = common % rest;
    common = rest;
    rest = next;
  }
  int64_t last = s.size - 1;
  while (last >= 0 && (phase + s.padding - last * s.dilation) % s.stride != 0) --last;
  const int64_t period = s.stride / common;
  return {.source = s.output,
          .places = s.input,
          .kernel = s.size,
          .count = ceil_div(s.input - phase, s.stride),
          .taps = last < 0 ? 0 : last / period + 1,
          .origin = (phase + s.padding - last * s.dilation) / s.stride,
          .spacing = s.dilation / common,
          .first_tap = last,
          .tap_step = -period,
          .first_place = phase,
          .place_step = s.stride};
}

Stencil stencil_of(const ConvolutionCall& call, const StencilAxis& rows, const StencilAxis& columns, bool transposed) {
  const int64_t batch = call.windows.batch, kernel = rows.kernel * columns.kernel;
  const int64_t in = call.x_channels, out = call.y_channels;
  if (transposed) return {batch, rows, columns, call.groups, in, out, kernel, in * kernel, call.zero_absorbs};
  return {batch, rows, columns, call.groups, out, in, in * kernel, kernel, call.zero_absorbs};
}

Stencil forward_stencil(const ConvolutionCall& call) {
  return stencil_of(call, forward_axis(call.windows.rows), forward_axis(call.windows.columns), false);
}

/// The size of the fewest equal pieces of at most `limit`, in whole grains if the limit has room for one.
int64_t even_piece(int64_t total, int64_t limit, int64_t grain) {
  if (limit < grain) grain = 1;
  const int64_t pieces = ceil_div(total, larger(1, limit / grain * grain));
  return smaller(total, round_up(ceil_div(total, pieces), grain));
}

/// Cuts the weight into blocks and the pixels into shares. A task is one share of one block.
template <class T>
struct Plan {
  static constexpr int64_t kWidth = Vec<T>::kWidth, kPanel = kPanelWidth<T>, kSize = sizeof(T);

  /// Unless `splits_channels`, a task goes through all the blocks that differ only in their channels.
  Plan(const Stencil& stencil, bool splits_channels) : s(stencil) {
    const int64_t taps = larger(1, s.taps()), pixels = s.pixels();
    largest.channels = even_piece(s.channels, kStencilDepth / taps, 16);
    const int64_t room = kBlockBytes / (largest.channels * taps * kSize);
    largest.lanes = even_piece(s.lanes, larger(room, kPanel), kPanel);
    const bool whole = largest.channels == s.channels && largest.lanes == s.lanes;
    const int64_t groups = smaller(room / round_up(s.lanes, kWidth), kReadBytes / kSize / s.channels);
    largest.groups = whole ? even_piece(s.groups, groups, 1) : 1;
    channel_blocks = splits_channels ? ceil_div(s.channels, largest.channels) : 1;
    lane_blocks = ceil_div(s.lanes, largest.lanes);
    blocks = ceil_div(s.groups, largest.groups) * lane_blocks * channel_blocks;

    const int64_t copies = smaller(s.rows.stride * s.columns.stride, taps);
    const int64_t fitting = kBoxBytes / (Stage<T>::pitch_of(largest) * kSize * copies);
    box_pixels = smaller(pixels, larger(64, smaller(fitting, kBoxPixels)));

    const int64_t per_pixel = s.groups * round_up(s.lanes, kWidth) * (1 + s.channels * taps / 8);
    parts = parts_for((pixels + 16) * per_pixel, pixels * blocks);
    // Many pixels are split as elementwise ops split them. Few are split only as far as balance needs, since each
    // share pays for its own pass over the weight.
    const auto balanced = [&] { return 10 * blocks * shares >= 9 * round_up(blocks * shares, parts); };
    shares = pixels >= kBoxPixels * parts ? parts : 1;
    while (!balanced() && shares < pixels) ++shares;
  }

  Block block_at(int64_t index, int64_t channel) const {
    const int64_t lane = index / channel_blocks % lane_blocks * largest.lanes;
    const int64_t group = index / channel_blocks / lane_blocks * largest.groups;
    return {group,   smaller(largest.groups, s.groups - group),      lane, smaller(largest.lanes, s.lanes - lane),
            channel, smaller(largest.channels, s.channels - channel)};
  }
  /// The elements in one row of a packed block, where each group has whole vectors.
  int64_t packed_width() const { return largest.groups * round_up(largest.lanes, kWidth); }

  /// Calls `visit(box, first pixel)` for the boxes of a share.
  template <class Visit>
  REEL_INLINE void for_boxes(int share, Visit visit) const {
    const int64_t end = part_begin(s.pixels(), share + 1, shares);
    for (int64_t pixel = part_begin(s.pixels(), share, shares); pixel < end;) {
      const Box box = Box::at(s, pixel, smaller(box_pixels, end - pixel));
      visit(box, pixel);
      pixel += box.pixels();
    }
  }

  /// Has each thread make a `Worker(plan, arena)` and `run(block, share)` its tasks. `common` is for their joint use.
  template <class Worker, class Run>
  Status run_tasks(int64_t common_count, T*& common, Run run) const {
    Arena sizes;
    [[maybe_unused]] const Worker measured(*this, sizes);
    // A slot of one size in every call stays in its own thread's cache.
    const int64_t slot = round_up(sizes.used, 1 << 20);
    char* slots = nullptr;
    const bool has_memory = cut_scratch([&](Arena& arena) {
      slots = arena.take<char>(slot * parts);
      common = arena.take<T>(common_count);
    });
    if (!has_memory) return Status::out_of_memory;
    parallel_for(blocks * shares, parts, [&](int64_t begin, int64_t end, int part) {
      Arena arena{slots + part * slot};
      Worker worker(*this, arena);
      for (int64_t task = begin; task < end; ++task) run(worker, task % blocks, static_cast<int>(task / blocks));
    });
    return Status::ok;
  }

  const Stencil& s;
  Block largest{};
  int64_t channel_blocks, lane_blocks, blocks, box_pixels;
  int parts, shares;
};

/// The lanes of one group that one strip computes.
struct PixelPanel {
  int64_t width, padded;
  int64_t lane;    ///< Among those of all groups.
  int64_t packed;  ///< Within a row of the packed block.
  int64_t staged;  ///< Its first channel within a staged pixel.
  int64_t weight;  ///< The offset of its first element.
};

template <class T, class Visit>
REEL_INLINE void for_pixel_panels(const Stencil& s, const Block& block, Visit visit) {
  for (int64_t g = 0, packed = 0; g < block.groups; ++g) {
    for (int64_t j = 0; j < block.lanes; j += kPanelWidth<T>) {
      const int64_t width = smaller(kPanelWidth<T>, block.lanes - j), padded = round_up(width, Vec<T>::kWidth);
      const int64_t first = (block.group + g) * s.lanes, lane = block.lane + j;
      visit(PixelPanel{width, padded, first + lane, packed, g * block.channels,
                       first * s.channels * s.kernel() + lane * s.lane_stride + block.channel * s.channel_stride});
      packed += padded;
    }
  }
}

/// result (pixel, lane) = source (pixel, tap and channel) weight (tap and channel, lane).
template <class T>
class ImageWorker {
 public:
  ImageWorker(const Plan<T>& plan, Arena& arena)
      : plan_(plan),
        s_(plan.s),
        stage_(s_, plan.largest, plan.box_pixels, arena),
        packed_(arena.take<T>(s_.taps() * plan.largest.channels * plan.packed_width())),
        packed_rows_(arena.take<int64_t>(s_.kernel() * plan.largest.channels)) {}

  void run(const Block& block, int share, const T* source, const T* weight, const T* bias, T* result) {
    const int64_t depth = s_.taps() * block.channels;
    list_packed_rows(block.channels);
    for_pixel_panels<T>(s_, block,
                        [&](const PixelPanel& panel) { pack(weight + panel.weight, block.channels, panel); });
    plan_.for_boxes(share, [&](const Box& box, int64_t /*pixel*/) {
      stage_.load(source, block, box);
      const int64_t y = s_.rows.first_place + box.row * s_.rows.place_step;
      const int64_t x = s_.columns.first_place + box.column * s_.columns.place_step;
      T* first = result + ((box.image * s_.rows.places + y) * s_.columns.places + x) * s_.groups * s_.lanes;
      for_pixel_panels<T>(s_, block, [&](const PixelPanel& panel) {
        const bool adds = block.channel > 0;
        T* out = first + panel.lane;
        const T* addend = adds ? out : (bias ? bias + panel.lane : nullptr);
        strip<T, Addressing::listed>({depth,
                                      panel.width,
                                      {stage_.values + panel.staged, 0, 0},
                                      packed_ + panel.packed * depth,
                                      panel.padded,
                                      out,
                                      0,
                                      addend,
                                      adds ? 1 : 0,
                                      s_.zero_absorbs,
                                      stage_.pixel_offsets,
                                      stage_.tap_offsets,
                                      stage_.result_offsets},
                                     box.pixels());
      });
    });
  }

 private:
  using V = Vec<T>;

  /// For each channel and tap of the weight, its row in a packed panel, or -1 if this stencil leaves it out.
  void list_packed_rows(int64_t channels) {
    if (channels == listed_channels_) return;
    listed_channels_ = channels;
    for (int64_t i = 0; i < channels * s_.kernel(); ++i) packed_rows_[i] = -1;
    s_.for_taps(channels, [&](int64_t row, int64_t element) { packed_rows_[element] = row; });
  }

  void pack(const T* weight, int64_t channels, const PixelPanel& panel) const {
    if (s_.taps() == 0) return;
    const int64_t lane_stride = s_.lane_stride, padded = panel.padded;
    const int64_t runs = s_.weight_runs(channels), length = channels * s_.kernel() / runs;
    T* packed = packed_ + panel.packed * s_.taps() * channels;
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t j = 0; j < panel.width; j += V::kWidth) {
        const int64_t lanes = smaller(V::kWidth, panel.width - j);
        const T* from = weight + run * s_.channel_stride + j * lane_stride;
        const int64_t* rows = packed_rows_ + run * length;
        if (lane_stride == 1) {
          V::load(from, lanes).store(packed + *rows * padded + j);
          continue;
        }
        for_vectors<T>(length, [&](int64_t i, int64_t count) REEL_LAMBDA {
          V square[V::kWidth];
          REEL_UNROLL
          for (int r = 0; r < V::kWidth; ++r) square[r] = r < lanes ? V::load(from + r * lane_stride + i, count) : V(0);
          V::transpose(square);
          REEL_UNROLL
          for (int r = 0; r < V::kWidth; ++r) {
            if (r < count && rows[i + r] >= 0) square[r].store(packed + rows[i + r] * padded + j);
          }
        });
      }
    }
  }

  const Plan<T>& plan_;
  const Stencil& s_;
  Stage<T> stage_;
  T* packed_;
  int64_t* packed_rows_;
  int64_t listed_channels_ = 0;
};

template <class T>
Status write_image(const Stencil& s, const void* source, const ConvolutionCall& call, void* result) {
  if (s.lanes == 1 && s.channels == 1) {
    return Depthwise<T>(s, static_cast<const T*>(source))
        .write_image(s, static_cast<const T*>(call.weight), static_cast<const T*>(call.bias), static_cast<T*>(result));
  }
  const Plan<T> plan(s, false);
  T* unused = nullptr;
  return plan.template run_tasks<ImageWorker<T>>(0, unused, [&](ImageWorker<T>& worker, int64_t index, int share) {
    for (int64_t channel = 0; channel < s.channels; channel += plan.largest.channels) {
      worker.run(plan.block_at(index, channel), share, static_cast<const T*>(source),
                 static_cast<const T*>(call.weight), static_cast<const T*>(call.bias), static_cast<T*>(result));
    }
  });
}

template <class T>
Status write_transposed(const ConvolutionCall& call) {
  if (Scatter<T>::pays(call)) return Scatter<T>(call).run();
  const WindowAxis &rows = call.windows.rows, &columns = call.windows.columns;
  for (int64_t y = 0; y < smaller(rows.stride, rows.input); ++y) {
    for (int64_t x = 0; x < smaller(columns.stride, columns.input); ++x) {
      const Stencil s = stencil_of(call, phase_axis(rows, y), phase_axis(columns, x), true);
      if (const Status status = write_image<T>(s, call.y, call, call.x); status != Status::ok) return status;
    }
  }
  return Status::ok;
}

/// weight (tap and channel, lane) = x (tap and channel, pixel) y (pixel, lane): the same offsets, in swapped roles.
template <class T>
class WeightWorker {
 public:
  WeightWorker(const Plan<T>& plan, Arena& arena)
      : plan_(plan),
        s_(plan.s),
        stage_(s_, plan.largest, plan.box_pixels, arena),
        sums_(arena.take<T>(s_.taps() * plan.largest.channels * plan.packed_width())),
        sum_rows_(arena.take<int64_t>(s_.taps() * plan.largest.channels)),
        packed_(arena.take<T>(plan.box_pixels * kPanelWidth<T>)) {}

  /// Writes the block's part of `weight` and, if it has the first channels, of `bias`.
  void run(const Block& block, int share, const T* x, const T* y, T* weight, T* bias) {
    const int64_t rows = s_.taps() * block.channels, stride = plan_.packed_width();
    s_.for_taps(block.channels, [&](int64_t row, int64_t element) { sum_rows_[row] = element * stride; });
    bool adds = false;
    plan_.for_boxes(share, [&](const Box& box, int64_t pixel) {
      stage_.load(x, block, box);
      for_pixel_panels<T>(s_, block, [&](const PixelPanel& panel) {
        const Operand<T> b = whole_vectors(y + pixel * s_.groups * s_.lanes + panel.lane, box.pixels(), panel, rows);
        T* out = sums_ + panel.packed;
        strip<T, Addressing::listed>({box.pixels(),
                                      panel.padded,
                                      {stage_.values + panel.staged, 0, 0},
                                      b.data,
                                      b.row_stride,
                                      out,
                                      0,
                                      adds ? out : nullptr,
                                      1,
                                      s_.zero_absorbs,
                                      stage_.tap_offsets,
                                      stage_.pixel_offsets,
                                      sum_rows_},
                                     rows);
        if (bias && block.channel == 0) sum_columns(b, box.pixels(), panel.width, bias + panel.lane, adds);
      });
      adds = true;
    });
    for_pixel_panels<T>(s_, block,
                        [&](const PixelPanel& panel) { unpack(weight + panel.weight, block.channels, panel); });
  }

 private:
  using V = Vec<T>;

  void unpack(T* weight, int64_t channels, const PixelPanel& panel) const {
    const int64_t runs = s_.weight_runs(channels), length = channels * s_.kernel() / runs,
                  stride = plan_.packed_width();
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t j = 0; j < panel.width; j += V::kWidth) {
        for_vectors<T>(length, [&](int64_t i, int64_t count) REEL_LAMBDA {
          transpose_block(sums_ + (run * length + i) * stride + panel.packed + j, stride, count,
                          smaller(V::kWidth, panel.width - j),
                          weight + run * s_.channel_stride + j * s_.lane_stride + i, s_.lane_stride, count);
        });
      }
    }
  }

  /// A panel of y, where it lies if it is dense or is read only a few times.
  Operand<T> whole_vectors(const T* y, int64_t pixels, const PixelPanel& panel, int64_t rows) const {
    const int64_t stride = s_.groups * s_.lanes, width = panel.width, padded = panel.padded;
    if (width == padded && (stride == width || rows <= 32)) return {y, stride, 1};
    T* to = packed_;
    for (int64_t p = 0; p < pixels; ++p, y += stride, to += padded) {
      for_vectors<T>(width, [&](int64_t j, int64_t lanes) REEL_LAMBDA { V::load(y + j, lanes).store(to + j); });
    }
    return {packed_, padded, 1};
  }

  const Plan<T>& plan_;
  const Stencil& s_;
  Stage<T> stage_;
  T* sums_;  ///< The block's gradient, by channel and tap, and then by lane.
  int64_t* sum_rows_;
  T* packed_;
};

template <class T>
Status write_weight(const Stencil& s, const T* source, const T* other, T* weight, T* bias) {
  if (s.lanes == 1 && s.channels == 1) return Depthwise<T>(s, source).write_weight(other, weight, bias);
  const Plan<T> plan(s, true);
  // Each share but the first has a weight and a bias of its own.
  const int64_t lanes = s.groups * s.lanes, count = lanes * s.channels * s.taps(), stride = round_up(count + lanes, 16);
  const int others = plan.shares - 1;
  T* copies = nullptr;
  const Status status = plan.template run_tasks<WeightWorker<T>>(
      others * stride, copies, [&](WeightWorker<T>& worker, int64_t index, int share) {
        T* own = share == 0 ? weight : copies + (share - 1) * stride;
        worker.run(plan.block_at(index, index % plan.channel_blocks * plan.largest.channels), share, source, other, own,
                   bias && share > 0 ? own + count : bias);
      });
  if (status != Status::ok || others == 0) return status;
  add_shares(weight, count, copies, stride, others);
  if (bias) add_shares(bias, lanes, copies + count, stride, others);
  return Status::ok;
}

template <class T>
Status write_weight(const ConvolutionCall& call) {
  const WindowAxis &rows = call.windows.rows, &columns = call.windows.columns;
  const T *x = static_cast<const T*>(call.x), *y = static_cast<const T*>(call.y);
  T *weight = static_cast<T*>(call.weight), *bias = static_cast<T*>(call.bias);
  const Stencil forward = forward_stencil(call);
  const auto cost = [](const Stencil& s) {
    return static_cast<double>(s.pixels()) * static_cast<double>(s.channels * round_up(s.lanes, Vec<T>::kWidth));
  };
  // Without a stride x and y can swap roles, which fills the vectors when y has few channels.
  if (rows.stride == 1 && columns.stride == 1) {
    const Stencil swapped = stencil_of(call, phase_axis(rows, 0), phase_axis(columns, 0), true);
    if (1.5 * cost(swapped) < cost(forward)) {
      const ReduceCall bias_sums{
          ReduceOp::sum, call.dtype, {1, forward.pixels(), call.groups * call.y_channels}, y, bias};
      const Status status = bias ? reduce(bias_sums) : Status::ok;
      return status == Status::ok ? write_weight<T>(swapped, y, x, weight, nullptr) : status;
    }
  }
  return write_weight(forward, x, y, weight, bias);
}

}  // namespace

Status convolve(const ConvolutionCall& call) {
  return with_float(call.dtype,
                    [&]<class T>(T) { return write_image<T>(forward_stencil(call), call.x, call, call.y); });
}

Status convolve_transposed(const ConvolutionCall& call) {
  if (!has_workspace()) return Status::out_of_memory;
  return with_float(call.dtype, [&]<class T>(T) { return write_transposed<T>(call); });
}

Status convolve_to_weight(const ConvolutionCall& call) {
  return with_float(call.dtype, [&]<class T>(T) { return write_weight<T>(call); });
}

}  // namespace reel::detail::cpu::REEL_TIER
