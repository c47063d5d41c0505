#include "storage.hpp"

#include "pool.hpp"
#include "program/recorder.hpp"

namespace reel::detail::core {
namespace {

// On the CPU the elements follow the header, in the same block.
constexpr int64_t kHeader = pool::kAlignment;
static_assert(sizeof(Storage) <= kHeader);

// Large blocks start on a huge page. Without a shift, arrays that are walked together would share their cache sets.
constexpr int64_t kShiftedFrom = 2 << 20, kShiftStep = 4096 + 320, kShifts = 15;

int64_t block_bytes(int64_t bytes) { return kHeader + bytes + (bytes >= kShiftedFrom ? kShifts * kShiftStep : 0); }

int64_t shift_for(const Storage* block, int64_t bytes) {
  return bytes >= kShiftedFrom ? static_cast<int64_t>((reinterpret_cast<uintptr_t>(block) >> 21) % kShifts) * kShiftStep
                               : 0;
}

bool holds_elements(const Storage& storage) { return !storage.borrowed && !storage.backend->allocate; }

Ref<Storage> make_header(const Backend& on, int64_t bytes, int64_t size) {
  auto* storage = new (pool::allocate(size)) Storage;
  storage->backend = &on;
  storage->bytes = bytes;
  Ref<Storage> owner(storage);
  if (program::recorder) program::recorder->note_birth(*storage);
  return owner;
}

}  // namespace

[[gnu::flatten]] Ref<Storage> Storage::allocate(const Backend& on, int64_t bytes) {
  Ref<Storage> storage = make_header(on, bytes, on.allocate ? kHeader : block_bytes(bytes));
  if (!on.allocate) {
    storage->data = reinterpret_cast<char*>(storage.get()) + kHeader + shift_for(storage.get(), bytes);
  } else if (bytes > 0) {
    call_entry(on, on.allocate, bytes, &storage->data);
  }
  return storage;
}

Ref<Storage> Storage::borrow(void* data, int64_t bytes) {
  Ref<Storage> storage = make_header(cpu_backend(), bytes, kHeader);
  storage->borrowed = true;
  storage->data = data;
  return storage;
}

void destroy(Storage* storage) noexcept {
  if (program::recorder) program::recorder->note_death(*storage);
  if (storage->stamps) storage->stamps = {};
  if (holds_elements(*storage)) return pool::release(storage, block_bytes(storage->bytes));
  if (const Backend& on = *storage->backend; !storage->borrowed && storage->data) {
    if (on.activate) on.activate(on.cuda_index);
    on.release(storage->data, storage->bytes);
  }
  pool::release(storage, kHeader);
}

}  // namespace reel::detail::core
