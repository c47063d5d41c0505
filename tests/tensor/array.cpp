// Views and memory.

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

TEST_CASE("running out of memory is an error that leaves reel usable" * doctest::skip(!core::pool::keeps_blocks())) {
  CHECK_ERROR(zeros({int64_t{1} << 50}), "out of memory");
  empty_cache();
  CHECK(equal(ones({2}) + 1, {2, 2}));
}

}  // namespace
}  // namespace test
