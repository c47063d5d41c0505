// Single ops at fixed shapes, forward plus backward: those that have targets of their own, and those that fill a GPU.

#include "both_sides.hpp"

namespace bench {
namespace {

#ifndef BENCH_TORCH
using namespace reel;
#endif

bool add_op(const std::string& name, const Sizes& shape, double target, Op op,
            const std::function<Tensors(const Sizes&)>& others = {}, bool random = false) {
  return add(name + joined(shape), target, [=] {
    Tensors x = others ? others(shape) : Tensors();
    x.insert(x.begin(), variable(floats(shape, 1, 3)));
    return forward_and_backward(op, x, 0, random);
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
    add_op("op/relu", {64, 128}, 3, kRelu),
    add_op("op/relu", {4096, 1000}, 1, kRelu),
    add_op("op/sigmoid", {64, 128}, 2.5, kSigmoid),
    add_op("op/sigmoid", {4096, 1000}, 1, kSigmoid),
    add_op("op/log_softmax", {4096, 10}, 3.5, kLogSoftmax),
    add_op("op/log_softmax", {4096, 1000}, 2, kLogSoftmax),
    add_op("op/log_softmax", {8, 21, 128, 128}, 2, kLogSoftmax),
    add_op("op/cross_entropy", {64, 10}, 10, kCrossEntropy, class_labels),
    add_op("op/cross_entropy", {4096, 10}, 4, kCrossEntropy, class_labels),
    add_op("op/cross_entropy", {4096, 1000}, 2.5, kCrossEntropy, class_labels),
    add_op("op/cross_entropy", {256, 32000}, 2.5, kCrossEntropy, class_labels),
    add_op("op/dense_cross_entropy", {4096, 1000}, 2, kCrossEntropy, dense_target),
    add_op("op/smoothed_cross_entropy", {8, 21, 128, 128}, 2.5,
           OP(nn::cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.1}),
              at::cross_entropy_loss(x[0], x[1], x[2], at::Reduction::Mean, -100, 0.1)),
           class_labels),
    add_op("op/weighted_nll_loss", {8, 21, 128, 128}, 2,
           OP(nn::nll_loss(x[0], x[1], {.weight = x[2]}), at::nll_loss_nd(x[0], x[1], x[2])), class_labels),
    add_op("op/binary_loss", {4096, 1000}, 3,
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

const Sizes large{65536, 1000};

const bool added_for_gpus[] = {
    add_op("gpu/cross_entropy", large, 1, kCrossEntropy, class_labels),
    add_op("gpu/relu", large, 1, kRelu),
    add_op("gpu/sigmoid", large, 1, kSigmoid),
    add_op("gpu/log_softmax", large, 1, kLogSoftmax),
    add_op("gpu/layer_norm", large, 1, OP(nn::layer_norm(x[0], x[1]), at::layer_norm(x[0], x[1].sizes(), x[1])),
           [](const Sizes& shape) { return Tensors{variable(floats({shape[1]}, 2))}; }),
    add_op("gpu/dropout", large, 1, OP(nn::dropout(x[0], 0.1, true), at::dropout(x[0], 0.1, true)), {}, true),
    add_op("gpu/where", large, 1, SAME_OP(where(x[1] > 0.5, x[0], x[1])), dense_target),
    add_op("gpu/cast", large, 1, SAME_OP(as_f64(x[0]))),
    add_op("gpu/add_row", {65536, 1001}, 1, SAME_OP(x[0] * 2 + x[2]), class_labels),
    add_op("gpu/transpose", {8192, 8000}, 1, SAME_OP(x[0].transpose(0, 1).contiguous())),
    // The bandwidth that the others are measured against.
    add("gpu/copy" + joined(large), 0,
        []() -> Step {
          return [from = floats(large, 1), to = floats(large, 2)](bool /*check*/) {
            to.copy_(from);
            return 0.0;
          };
        }),
};

}  // namespace
}  // namespace bench
