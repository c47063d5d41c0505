#include "buffers.hpp"

#include <algorithm>
#include <utility>

#include "../tensor/fail.hpp"
#include "../tensor/versions.hpp"

namespace reel::detail::core {
namespace {

class WriteLease {
 public:
  explicit WriteLease(Array values) : array(std::move(values)) {
    array.storage().note_whole_write();
    ++array.storage().leases;
  }
  WriteLease(const WriteLease&) = delete;
  WriteLease& operator=(const WriteLease&) = delete;
  ~WriteLease() {
    array.storage().note_whole_write();
    --array.storage().leases;
  }

  const Array array;
};

}  // namespace

Tensor borrow_buffer(void* data, DType dtype, const Shape& shape, const Strides& strides, bool is_read_only) {
  if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) {
    fail("from_blob: a stride cannot be negative, got {}. Copy the elements instead.", strides);
  }
  const int64_t count = extent(shape, strides);
  if (!data && count > 0) fail("from_blob: the pointer is null, but shape {} has elements", shape);
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0)
    fail("from_blob: the pointer is not aligned for {}", dtype);
  const Array memory = Array::borrow(data, {count}, dtype);
  memory.storage().read_only = is_read_only;
  return Tensor(memory.view(shape, strides));
}

std::shared_ptr<const Array> lease(const char* op, const Tensor& x, DType dtype, bool writes) {
  if (x.dtype() != dtype) fail("{}: asked for {}, but the tensor is {}. to() converts.", op, dtype, x.dtype());
  if (x.device().is_cuda()) fail("{}: the tensor is on {}. Use to(Device::cpu()).", op, x.device());
  if (!writes) return std::make_shared<const Array>(x.array());
  if (x.array().is_expanded()) fail("{}: cannot write to an expanded tensor, whose elements share memory", op);
  require_writable(op, x.array());
  const auto held = std::make_shared<const WriteLease>(x.array());
  return {held, &held->array};
}

}  // namespace reel::detail::core
