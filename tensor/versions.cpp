#include "versions.hpp"

#include "fail.hpp"
#include "indexing.hpp"
#include "map.hpp"
#include "reduce.hpp"

namespace reel::detail::core {
namespace {

/// For each element of `x`, the version of the last write to it, less `Storage::last_whole_write`.
Array stamps_of(const Array& x) {
  const int64_t offset = (x.position() - static_cast<char*>(x.storage().data)) / size_of(x.dtype());
  return Array::over(x.storage().stamps, DType::i32).view(x.shape(), x.strides(), offset);
}

/// Raises the version, and returns the stamp for what is written, or 0 if it needs none.
int64_t next_stamp(const Array& x, bool is_whole) {
  Storage& storage = x.storage();
  if (is_whole || !storage.watched.load(std::memory_order_relaxed) ||
      storage.version - storage.last_whole_write >= INT32_MAX) {
    storage.note_whole_write();
    return 0;
  }
  if (!storage.stamps) {
    const Array zeros = full({storage.bytes / size_of(x.dtype())}, 0, DType::i32, x.backend());
    storage.stamps = Ref<Storage>::share(&zeros.storage());
  }
  return static_cast<int64_t>(++storage.version - storage.last_whole_write);
}

}  // namespace

bool has_stamp_after(const Array& x, uint64_t version) {
  const Storage& storage = x.storage();
  if (x.count() == 0 || version < storage.last_whole_write) return x.count() > 0;
  const program::Unrecorded hidden;
  const Array latest = reduce(ReduceOp::max, stamps_of(x), (1U << x.rank()) - 1, false);
  return storage.last_whole_write + *moved(latest, cpu_backend()).data<int32_t>() > version;
}

void require_writable(const char* op, const Array& x) {
  if (x.storage().read_only) fail("{}: the tensor lies in const memory, from from_blob. Write to a clone().", op);
}

void note_write(const Array& x) {
  if (x.count() == 0) return;
  const program::Unrecorded hidden;
  const int64_t stamp = next_stamp(x, x.count() * size_of(x.dtype()) == x.storage().bytes);
  if (stamp > 0) fill(stamps_of(x), stamp);
}

void note_write(const Array& x, const Array& indices) {
  if (indices.count() == 0) return;
  if (x.storage().watched) program::forbid_replay("it writes by index to a tensor that a backward pass may need");
  const program::Unrecorded hidden;
  const int64_t stamp = next_stamp(x, false);
  if (stamp == 0) return;
  scatter({"index", 0, true}, stamps_of(x), indices, full(indices.shape(), stamp, DType::i32, x.backend()), true);
}

}  // namespace reel::detail::core
