#include "kernels.hpp"

namespace reel::detail::cpu::REEL_TIER {

extern constinit const Backend table{
    .name = REEL_TIER_NAME,
    .cuda_index = -1,
    .failure = failure,
    .map = map,
    .chain = chain,
    .reduce = reduce,
    .scan = scan,
    .topk = topk,
    .search = search,
    .nonzero = nonzero,
    .gather = gather,
    .scatter = scatter,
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
    .convolve = convolve,
    .convolve_transposed = convolve_transposed,
    .convolve_to_weight = convolve_to_weight,
    .pool = pool,
    .unpool = unpool,
    .batch_norm = batch_norm,
    .row_norm = row_norm,
    .row_norm_backward = row_norm_backward,
    .attention = attention,
    .attention_backward = attention_backward,
    .recurrence = recurrence,
    .recurrence_backward = recurrence_backward,
};

}  // namespace reel::detail::cpu::REEL_TIER
