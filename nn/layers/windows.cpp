#include "windows.hpp"

namespace reel::detail::core {
namespace {

using backend::WindowAxis;
using nn::Size2d;

constexpr int64_t kLargestLength = INT32_MAX;

/// Gives `s` its number of windows, or 0.
WindowAxis counted(WindowAxis s, bool ceil_mode) {
  const int64_t room = s.input + 2 * s.padding - s.extent() + (ceil_mode ? s.stride - 1 : 0);
  s.output = room < 0 ? 0 : room / s.stride + 1;
  // A window may end past the padding, but must start before it.
  if (ceil_mode && (s.output - 1) * s.stride >= s.input + s.padding) --s.output;
  return s;
}

}  // namespace

std::string text_of(Size2d value) {
  return value.height == value.width ? text("{}", value.height) : text("({}, {})", value.height, value.width);
}

void require_range(const char* op, const char* name, Size2d value, int64_t least) {
  if (std::min(value.height, value.width) < least || std::max(value.height, value.width) > kLargestLength) {
    fail("{}: {} must be from {} to {}, got {}", op, name, least, kLargestLength, text_of(value));
  }
}

void Sliding::check(const char* op) const {
  require_range(op, "the kernel size", size, 1);
  require_range(op, "stride", stride, 1);
  require_range(op, "padding", padding, 0);
  require_range(op, "dilation", dilation, 1);
}

backend::Windows Sliding::over(const char* op, const Shape& images) const {
  const WindowAxis rows =
      counted({images[2], 0, size.height, stride.height, padding.height, dilation.height}, ceil_mode);
  const WindowAxis columns =
      counted({images[3], 0, size.width, stride.width, padding.width, dilation.width}, ceil_mode);
  if (rows.output == 0 || columns.output == 0) {
    fail(
        "{}: the kernel spans {}x{}, but the input is only {}x{} with its padding.\nPad it, or shrink it less in the "
        "layers before.",
        op, rows.extent(), columns.extent(), rows.input + 2 * rows.padding, columns.input + 2 * columns.padding);
  }
  return {images[0], rows, columns};
}

std::string Sliding::describe(Size2d default_stride) const {
  std::string result = text_of(size);
  if (stride != default_stride) result += ", stride " + text_of(stride);
  if (padding != 0) result += ", padding " + text_of(padding);
  if (dilation != 1) result += ", dilation " + text_of(dilation);
  return ceil_mode ? result + ", ceil mode" : result;
}

Tensor as_images(const char* op, const Tensor& x) {
  const int rank = x.ndim();
  if (rank != 3 && rank != 4) fail("{}: expected images of shape (N, C, H, W) or (C, H, W), got {}", op, x.shape());
  require_range(op, "the input's size", {x.shape()[rank - 2], x.shape()[rank - 1]}, 1);
  return rank == 3 ? x.unsqueeze(0) : x;
}

Tensor batched_like(const Tensor& x, Tensor result) { return x.ndim() == 3 ? result.squeeze(0) : std::move(result); }

Array new_images(const backend::Windows& windows, bool input, int64_t channels, const Array& model) {
  const auto length = [&](const WindowAxis& s) { return input ? s.input : s.output; };
  const Shape stored{windows.batch, length(windows.rows), length(windows.columns), channels};
  return Array(stored, model.dtype(), model.backend()).permuted({0, 3, 1, 2});
}

Tensor channels_last(const Tensor& images) {
  if (images.array().permuted({0, 2, 3, 1}).is_contiguous()) return images;
  return images.permute({0, 2, 3, 1}).clone().permute({0, 3, 1, 2});
}

}  // namespace reel::detail::core
