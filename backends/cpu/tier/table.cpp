#include "image/kernels.hpp"
#include "kernels.hpp"
#include "sequence/kernels.hpp"

namespace reel::cpu::REEL_TIER {

extern constinit const Backend table{
    .name = REEL_TIER_NAME,
    .cuda_index = -1,
    .failure = failure,
    .map = map,
    .reduce = reduce,
    .scan = scan,
    .topk = topk,
    .search = search,
    .gather = gather,
    .scatter_add = scatter_add,
    .iota = iota,
    .random = random,
    .dropout = dropout,
    .matmul = matmul,
    .softmax = softmax,
    .softmax_backward = softmax_backward,
    .class_loss = class_loss,
    .class_loss_backward = class_loss_backward,
    .step = step,
    .confusion = confusion,
    .image = kImageKernels,
    .sequence = kSequenceKernels,
};

}  // namespace reel::cpu::REEL_TIER
