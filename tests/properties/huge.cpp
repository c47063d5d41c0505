// More than 2^31 elements. It needs 18 GB of memory, so it runs only when asked: scripts/check-builds huge

#include "../support/checks.hpp"

namespace test {
namespace {

TEST_CASE("huge tensors are indexed with 64 bits" * doctest::skip()) {
  constexpr int64_t kRows = (1 << 21) + 3, kColumns = 1024, kCount = kRows * kColumns;
  {
    const Tensor bytes = ones({kRows, kColumns}, here(DType::u8));
    bytes[-1][-1].fill_(9);
    CHECK(equal(bytes.sum(), kCount + 8));
    CHECK(equal(bytes.argmax(), kCount - 1));
    CHECK(equal(bytes.transpose(0, 1).clone()[-1][-1], 9));
    CHECK(equal(index_select(bytes.flatten(), 0, make({kCount - 1, kCount - 2})), {9, 1}));
  }
  empty_cache();
  const Tensor x = ones({kRows, kColumns}, here());
  x[-1][-1].fill_(1025);
  x *= 2;
  CHECK(equal(x.max(), 2050));
  CHECK(equal(x.sum(1)[-1], 4096));
  CHECK(close(x.sum(0)[-1], 2 * kRows + 2048));
  CHECK(equal(matmul(x, ones({kColumns, 2}, here()))[-1], {4096, 4096}));
  x.set_requires_grad(true);
  const Tensor losses = nn::cross_entropy(x, zeros({kRows}, here(DType::i64)), {.reduction = Reduction::none});
  CHECK(equal(losses[-1], 2048));
  losses.sum().backward();
  CHECK(equal(x.grad()[-1][-1], 1));
}

}  // namespace
}  // namespace test
