#include "graph.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {

Backend kernel_table() {
  return {
      .name = "cuda",
      .cuda_index = 0,
      .activate = activate,
      .failure = last_failure,
      .allocate = entry<allocate>,
      .release = release,
      .upload = entry<upload>,
      .download = entry<download>,
      .synchronize = entry<synchronize>,
      .empty_cache = entry<empty_cache>,
      .capture = entry<capture>,
      .launch_graph = entry<launch_graph>,
      .release_graph = release_graph,
      .map = entry<map>,
      .reduce = entry<reduce>,
      .scan = entry<scan>,
      .topk = entry<topk>,
      .search = entry<search>,
      .nonzero = entry<nonzero>,
      .gather = entry<gather>,
      .scatter = entry<scatter>,
      .iota = entry<iota>,
      .random = entry<random>,
      .dropout = entry<dropout>,
      .matmul = entry<matmul>,
      .softmax = entry<softmax>,
      .softmax_backward = entry<softmax_backward>,
      .class_loss = entry<class_loss>,
      .class_loss_backward = entry<class_loss_backward>,
      .step = entry<step>,
      .confusion = entry<confusion>,
      .convolve = entry<convolve>,
      .convolve_transposed = entry<convolve_transposed>,
      .convolve_to_weight = entry<convolve_to_weight>,
      .pool = entry<pool>,
      .unpool = entry<unpool>,
      .batch_norm = entry<batch_norm>,
      .row_norm = entry<row_norm>,
      .row_norm_backward = entry<row_norm_backward>,
      .attention = entry<attention>,
      .attention_backward = entry<attention_backward>,
      .recurrence = entry<recurrence>,
      .recurrence_backward = entry<recurrence_backward>,
  };
}

}  // namespace reel::detail::gpu
