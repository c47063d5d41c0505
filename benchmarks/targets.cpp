// The single ops that have targets of their own, forward plus backward.

#include "both_sides.hpp"

namespace bench {
namespace {

#ifndef BENCH_TORCH
using namespace reel;
#endif

bool add_op(const std::string& name, const Sizes& shape, double target, Op op,
            const std::function<Tensors(const Sizes&)>& others = {}) {
  std::string title = name;
  for (const int64_t size : shape) title += (title == name ? "/" : "x") + std::to_string(size);
  return add("op/" + title, target, [=] {
    Tensors x = others ? others(shape) : Tensors();
    x.insert(x.begin(), variable(floats(shape, 1, 3)));
    return forward_and_backward(op, x);
  });
}

Tensors class_labels(const Sizes& shape) {
  Sizes positions = shape;
  positions.erase(positions.begin() + 1);
  return {labels(positions, 2, shape[1]), abs(floats({shape[1]}, 3))};
}

Tensors dense_target(const Sizes& shape) { return {abs(floats(shape, 2)), abs(floats({shape[1]}, 3))}; }

constexpr Op kRelu = OP(nn::relu(x[0]), at::relu(x[0]));
constexpr Op kSigmoid = OP(nn::sigmoid(x[0]), at::sigmoid(x[0]));
constexpr Op kLogSoftmax = SAME_OP(log_softmax(x[0], 1));
constexpr Op kCrossEntropy = OP(nn::cross_entropy(x[0], x[1]), at::cross_entropy_loss(x[0], x[1]));

const bool added_targets[] = {
    add_op("relu", {64, 128}, 3, kRelu),
    add_op("relu", {4096, 1000}, 1, kRelu),
    add_op("sigmoid", {64, 128}, 2.5, kSigmoid),
    add_op("sigmoid", {4096, 1000}, 1, kSigmoid),
    add_op("log_softmax", {4096, 10}, 6, kLogSoftmax),
    add_op("log_softmax", {4096, 1000}, 1.3, kLogSoftmax),
    add_op("log_softmax", {8, 21, 128, 128}, 2, kLogSoftmax),
    add_op("cross_entropy", {64, 10}, 12, kCrossEntropy, class_labels),
    add_op("cross_entropy", {4096, 10}, 8, kCrossEntropy, class_labels),
    add_op("cross_entropy", {4096, 1000}, 2.5, kCrossEntropy, class_labels),
    add_op("cross_entropy", {256, 32000}, 2.5, kCrossEntropy, class_labels),
    add_op("dense_cross_entropy", {4096, 1000}, 2, kCrossEntropy, dense_target),
    add_op("weighted_nll_loss", {8, 21, 128, 128}, 2,
           OP(nn::nll_loss(x[0], x[1], {.weight = x[2]}), at::nll_loss_nd(x[0], x[1], x[2])), class_labels),
    add_op("binary_loss", {4096, 1000}, 3,
           OP(nn::binary_cross_entropy_with_logits(x[0], x[1], {.pos_weight = x[2]}),
              at::binary_cross_entropy_with_logits(x[0], x[1], {}, x[2])),
           dense_target),
    add("op/confusion_matrix/1000000", 2,
        [] {
          return forward_and_backward(OP(metrics::confusion_matrix(x[0], x[1], {.num_classes = 100}),
                                         at::bincount(at::add(x[1], x[0], 100), {}, 10000)),
                                      {labels({1000000}, 1, 100), labels({1000000}, 2, 100)});
        }),
};

}  // namespace
}  // namespace bench
