#include "augmentation.hpp"

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../autograd/ops/shape.hpp"
#include "../../tensor/fail.hpp"

namespace reel::data {

using namespace detail;

namespace {

/// The shape of one number per image, which broadcasts against them.
Shape per_image(const char* op, const Tensor& images) {
  if (images.ndim() != 3 && images.ndim() != 4)
    core::fail("{}: expected shape (N, C, H, W) or (C, H, W), got {}", op, images.shape());
  return images.ndim() == 4 ? Shape{images.size(0), 1, 1, 1} : Shape{1, 1, 1};
}

}  // namespace

Tensor random_crop(const Tensor& images, nn::Size2d size, const CropOptions& options) {
  const Shape each = per_image("random_crop", images);
  const auto [above, beside] = options.padding;
  const Tensor padded = pad(images, {beside, beside, above, above});
  const int64_t height = padded.size(-2), width = padded.size(-1);
  if (size.height < 1 || size.width < 1 || size.height > height || size.width > width) {
    core::fail("random_crop: a window of {} by {} does not fit padded images of {} by {}", size.height, size.width,
               height, width);
  }
  const TensorOptions indices{DType::i64, images.device()};
  const Tensor rows = randint(height - size.height + 1, each, indices) + unsqueeze(arange(size.height, indices), 1);
  const Tensor columns = randint(width - size.width + 1, each, indices) + arange(size.width, indices);
  const int last = images.ndim() - 1;
  const Shape shape = images.shape().with(last - 1, size.height).with(last, size.width);
  return reshape(gather(flatten(padded, -2), -1, flatten(expand(rows * width + columns, shape), -2)), shape);
}

Tensor random_flip(const Tensor& images, double p) {
  if (!(p >= 0 && p <= 1)) core::fail("random_flip: the probability must be from 0 to 1, got {}", p);
  return where(rand(per_image("random_flip", images), {DType::f32, images.device()}) < p, flip(images, -1), images);
}

}  // namespace reel::data
