// Views and memory.

#include <cstring>

#include "../../tensor/pool.hpp"
#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("reshape gives a view whenever the strides allow it") {
  const Tensor x = arange(120, here()).reshape({2, 3, 4, 5});
  const auto shares = [&](const Tensor& view) { return &view.array().storage() == &x.array().storage(); };
  for (const Tensor& source :
       {x.transpose(0, 1), x.slice(3, 0, 4), x.slice(2, 0, 4, 2), x.slice(1, 0, 1).expand({2, 3, 4, 5})}) {
    for (const Shape& shape : {Shape{-1}, Shape{6, -1}, Shape{2, 1, -1}, Shape{3, 2, 2, -1}, Shape{-1, 2, 1}}) {
      CHECK(source.reshape(shape).to_vector<int64_t>() == source.to_vector<int64_t>());
    }
  }
  CHECK(shares(x.transpose(0, 1).reshape({3, 2, 10, 2})));
  CHECK(shares(x.slice(3, 0, 4).reshape({24, 2, 2})));
  CHECK_FALSE(shares(x.transpose(0, 1).reshape({6, 20})));
}

TEST_CASE("every block size has a class that holds it") {
  int wrong = 0;
  for (std::size_t bytes = 1; bytes < (std::size_t{1} << 60); bytes += 1 + bytes / 100) {
    const std::size_t size = core::pool::size_of_class(core::pool::class_of(bytes));
    wrong += size >= bytes && size <= bytes + bytes / 4 + 63 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a compact block holds its size, and is kept for reuse") {
  int wrong = 0;
  for (std::size_t bytes = 1; bytes < 2 * core::pool::kLargestCompact; ++bytes) {
    const std::size_t size = core::pool::size_of_compact_class(core::pool::compact_class_of(bytes));
    core::pool::release_compact(std::memset(core::pool::allocate_compact(bytes), 1, bytes), bytes);
    const int64_t before = core::pool::system_allocations();
    core::pool::release_compact(core::pool::allocate_compact(bytes), bytes);
    const bool is_reused = core::pool::system_allocations() == before;
    wrong += size >= bytes && size < bytes + 16 && is_reused == core::pool::keeps_blocks() ? 0 : 1;
  }
  CHECK(wrong == 0);
  empty_cache();
}

TEST_CASE("an array is dense in any order of its axes, but not with gaps or repeats") {
  const Tensor x = zeros({2, 1, 3, 4});
  CHECK(x.permute({3, 1, 0, 2}).array().is_dense());
  CHECK(x.transpose(0, 3).slice(3, 1, 2).array().is_dense());
  CHECK_FALSE(x.transpose(0, 3).slice(0, 1, 4).array().is_dense());
  CHECK_FALSE(x.expand({2, 5, 3, 4}).array().is_dense());
  CHECK_FALSE(x.array().view({2, 2}, {1, 1}).is_dense());
}

TEST_CASE("running out of memory is an error that leaves reel usable" * doctest::skip(!core::pool::keeps_blocks())) {
  CHECK_ERROR(zeros({int64_t{1} << 50}), "out of memory");
  empty_cache();
  CHECK(equal(ones({2}) + 1, {2, 2}));
}

}  // namespace
}  // namespace test
