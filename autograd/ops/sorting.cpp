#include "sorting.hpp"

#include "creation.hpp"
#include "indexing.hpp"
#include "op.hpp"

namespace reel {

using namespace detail;

namespace {

using core::Array;
using core::fail;

Tensor best_indices(const char* op, const Tensor& x, std::optional<int64_t> wanted, Axis axis, bool largest) {
  if (x.ndim() == 0) fail("{}: a tensor of shape () has no axes", op);
  const int along = core::resolve_axis(op, axis, x.shape()), last = x.ndim() - 1;
  const int64_t length = x.shape()[along], k = wanted.value_or(length);
  if (k < 0 || k > length) {
    fail("{}: k must be from 0 to {} for axis {} of shape {}, got {}", op, length, along, x.shape(), k);
  }
  const Array rows = core::contiguous(x.array().transposed(along, last));
  const Array found(rows.shape().with(last, k), DType::i64, rows.backend());
  if (found.count() > 0) {
    core::launch(rows.backend(), &core::Backend::topk,
                 backend::TopkCall{core::as_number(x.dtype()), rows.count() / length, length, k, largest,
                                   rows.address(), found.address<int64_t>()});
  }
  return Tensor(core::contiguous(found.transposed(along, last)));
}

}  // namespace

Topk topk(const Tensor& x, int64_t k, Axis axis, bool largest) {
  const Tensor indices = best_indices("topk", x, k, axis, largest);
  return {gather(x, axis, indices), indices};
}

Topk sort(const Tensor& x, Axis axis, bool descending) {
  const Tensor indices = best_indices("sort", x, {}, axis, descending);
  return {gather(x, axis, indices), indices};
}

Tensor argsort(const Tensor& x, Axis axis, bool descending) { return best_indices("argsort", x, {}, axis, descending); }

Tensor searchsorted(const Tensor& sorted, TensorOrNumber values, SearchsortedOptions options) {
  // A number takes the dtype of floats, as it does in a comparison.
  const DType own = values.tensor()            ? values.tensor()->dtype()
                    : is_float(sorted.dtype()) ? sorted.dtype()
                                               : values.number().kind();
  const Tensor given = values.tensor() ? *values.tensor() : full({}, values.number(), {own, sorted.device()});
  tape::require_one_device("searchsorted", {&sorted, &given});
  const int last = sorted.ndim() - 1;
  if (last < 0 ||
      (last > 0 && (given.ndim() != sorted.ndim() || given.shape().without(last) != sorted.shape().without(last)))) {
    fail("searchsorted: expected a vector, or rows with the values' leading axes, got shapes {} and {}", sorted.shape(),
         given.shape());
  }
  const bool is_mixed = is_float(sorted.dtype()) != is_float(own);
  const DType dtype = is_mixed ? DType::f64 : core::promote(core::promote(sorted.dtype(), own), DType::u8);
  const Array rows = core::contiguous(sorted.array(), dtype), points = core::contiguous(given.array(), dtype);
  Array places(given.shape(), DType::i64, rows.backend());
  if (places.count() > 0) {
    const int64_t count = sorted.shape().product(0, last), length = sorted.shape().back();
    core::launch(rows.backend(), &core::Backend::search,
                 backend::SearchCall{dtype, count, length, places.count() / count, options.right, rows.address(),
                                     points.address(), places.address<int64_t>()});
  }
  return Tensor(std::move(places));
}

}  // namespace reel
