#include "helpers.hpp"

namespace test {
namespace {

TEST_CASE("embedding refuses bad indices") {
  const Tensor weight = noise({4, 2});
  CHECK_ERROR(nn::embedding(make({0, 4}), weight), "embedding");
  CHECK_ERROR(nn::embedding(make({-1}), weight), "-1");
  CHECK_ERROR(nn::embedding(make({0.}), weight), "indices must be integers");
  CHECK_ERROR(nn::embedding(weight, make({{0}})), "The indices come first");
  CHECK_ERROR(nn::Embedding(4, 2, {.padding_idx = 4}), "padding_idx 4 is out of range for 4 rows");
}

}  // namespace
}  // namespace test
