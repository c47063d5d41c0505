#include "context.hpp"
#include "image/kernels.hpp"
#include "kernels.hpp"
#include "sequence/kernels.hpp"

namespace reel::gpu {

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
      .map = entry<map>,
      .reduce = entry<reduce>,
      .scan = entry<scan>,
      .topk = entry<topk>,
      .search = entry<search>,
      .gather = entry<gather>,
      .scatter_add = entry<scatter_add>,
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
      .image = kImageKernels,
      .sequence = kSequenceKernels,
  };
}

}  // namespace reel::gpu
