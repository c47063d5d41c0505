#include "storage.hpp"

#include "pool.hpp"

namespace reel::core {
namespace {

// On the CPU the elements follow the header, in the same block.
constexpr int64_t kHeader = pool::kAlignment;
static_assert(sizeof(Storage) <= kHeader);

bool holds_elements(const Storage& storage) { return !storage.borrowed && !storage.backend->allocate; }

Ref<Storage> make_header(const Backend& on, int64_t bytes, int64_t block_bytes) {
  auto* storage = new (pool::allocate(block_bytes)) Storage;
  storage->backend = &on;
  storage->bytes = bytes;
  return Ref(storage);
}

}  // namespace

Ref<Storage> Storage::allocate(const Backend& on, int64_t bytes) {
  Ref<Storage> storage = make_header(on, bytes, on.allocate ? kHeader : kHeader + bytes);
  if (!on.allocate) {
    storage->data = reinterpret_cast<char*>(storage.get()) + kHeader;
  } else if (bytes > 0) {
    launch(on, &Backend::allocate, bytes, &storage->data);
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
  if (holds_elements(*storage)) return pool::release(storage, kHeader + storage->bytes);
  if (const Backend& on = *storage->backend; !storage->borrowed && storage->data) {
    if (on.activate) on.activate(on.cuda_index);
    on.release(storage->data, storage->bytes);
  }
  pool::release(storage, kHeader);
}

}  // namespace reel::core
