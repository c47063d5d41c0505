#include "../support/checks.hpp"

namespace test {
namespace {

using metrics::confusion_matrix;

TEST_CASE("a confusion matrix has labels in rows") {
  const Tensor labels = make({0, 0, 0, 1}), ones = make({1, 1, 1, 1});
  CHECK(equal(confusion_matrix(labels, ones), {{0, 3}, {0, 1}}));
  CHECK(confusion_matrix(labels, ones).dtype() == DType::i64);
  CHECK(equal(confusion_matrix(labels.to(DType::f32).reshape({2, 2}), ones.to(DType::u8).reshape({2, 2})),
              {{0, 3}, {0, 1}}));
  const Tensor weighted = confusion_matrix(labels, ones, {.num_classes = 3, .weights = leaf({0.5, 1., 2., 4.})});
  CHECK(equal(weighted, {{0, 3.5, 0}, {0, 4, 0}, {0, 0, 0}}));
  CHECK(weighted.dtype() == DType::f32);
  CHECK_FALSE(weighted.requires_grad());
  CHECK(confusion_matrix(labels.slice(0, 0, 0), ones.slice(0, 0, 0), {.num_classes = 2}).shape() == Shape{2, 2});
}

TEST_CASE("the matrices of batches add up") {
  manual_seed(0);
  const Tensor labels = randint(7, {50001}, here()), predictions = randint(7, {50001}, here());
  const Tensor total = zeros({7, 7}, here(DType::i64));
  for (auto [x, y] : data::batches({predictions, labels}, {.size = 9000})) total += confusion_matrix(y, x, {7});
  CHECK(equal(total, confusion_matrix(labels, predictions)));
  CHECK(equal(total[2][5], ((labels == 2) & (predictions == 5)).sum()));
}

TEST_CASE("a confusion matrix refuses what it cannot count") {
  const Tensor two = make({0, 1});
  CHECK_ERROR(confusion_matrix(make({0, -1}), two), "index -1 at position 1");
  CHECK_ERROR(confusion_matrix(two, make({2, 0}), {.num_classes = 2}), "index 2 at position 0");
  CHECK_ERROR(confusion_matrix(make({0., 0.5}), two), "0.5 at position 1");
  CHECK_ERROR(confusion_matrix(two, make({0., kNan})), "whole numbers");
  CHECK_ERROR(confusion_matrix(two, zeros({2, 2}, here())), "argmax");
  CHECK_ERROR(confusion_matrix(two, two, {.weights = make({1.})}), "weights");
  CHECK_ERROR(confusion_matrix(two, two, {.weights = make({0.5, 1.}), .dtype = DType::i64}), "whole numbers");
  CHECK_ERROR(confusion_matrix(two, make({0, 1000000})), "too large");
  CHECK_ERROR(confusion_matrix(zeros({300}, here()), zeros({300}, here()), {.dtype = DType::u8}), "do not fit");
}

TEST_CASE("scores from a matrix") {
  const Tensor matrix = make({{3, 1, 0, 0}, {2, 4, 0, 0}, {0, 1, 0, 0}, {0, 0, 0, 0}});
  CHECK(metrics::accuracy(matrix) == doctest::Approx(7.0 / 11));
  CHECK(close(metrics::precision(matrix), {0.6, 4.0 / 6, 0, 0}));
  CHECK(close(metrics::recall(matrix), {0.75, 4.0 / 6, 0, 0}));
  CHECK(close(metrics::f1(matrix), {2.0 / 3, 2.0 / 3, 0, 0}));
  CHECK(metrics::macro_precision(matrix) == doctest::Approx((0.6 + 4.0 / 6) / 3));
  CHECK(metrics::macro_recall(matrix) == doctest::Approx((0.75 + 4.0 / 6) / 3));
  CHECK(metrics::macro_f1(matrix) == doctest::Approx(4.0 / 9));
  CHECK_ERROR(metrics::accuracy(matrix[0]), "square");
}

TEST_CASE("a matrix as a table and as a picture") {
  const Tensor matrix = make({{30, 10}, {0, 10}});
  CHECK(metrics::confusion_table(matrix, {"cat", "b\u00e4r"}) ==
        "true \\ predicted  cat  b\u00e4r  precision  recall     F1\n"
        "             cat   30   10     100.0%   75.0%  85.7%\n"
        "             b\u00e4r    0   10      50.0%  100.0%  66.7%\n"
        "      macro mean                75.0%   87.5%  76.2%\n");
  const std::string svg = metrics::confusion_svg(matrix, {"<b>", "a&b"});
  CHECK(svg.find(">&lt;b&gt;<") != std::string::npos);
  CHECK(svg.find("a&b") == std::string::npos);
  CHECK(svg.find(">30<") != std::string::npos);
  CHECK_ERROR(metrics::confusion_table(matrix, {"one"}), "1 names for 2 classes");
}

}  // namespace
}  // namespace test
