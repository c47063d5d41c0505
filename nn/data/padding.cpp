#include "padding.hpp"

#include <algorithm>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/op.hpp"
#include "../../autograd/ops/shape.hpp"

namespace reel::nn {

using namespace detail;

Tensor pad_sequence(const Tensors& sequences, Layout layout, core::Number value) {
  if (sequences.empty()) core::fail("pad_sequence: the list of sequences is empty");
  const Shape& first = sequences[0].shape();
  int64_t longest = 0;
  DType dtype = DType::boolean;
  for (const Tensor& sequence : sequences) {
    tape::require_one_device("pad_sequence", {sequences.data(), &sequence});
    if (sequence.ndim() == 0 || sequence.shape().without(0) != first.without(0)) {
      core::fail(
          "pad_sequence: sequences need a first axis, and may differ only there, but sequence 0 has shape {} and "
          "sequence {} has {}",
          first, &sequence - sequences.data(), sequence.shape());
    }
    longest = std::max(longest, sequence.size(0));
    dtype = core::promote(dtype, sequence.dtype());
  }
  value.require_fit("pad_sequence", dtype);
  const Tensor filler = full(first.with(0, 1), value, {dtype, sequences[0].device()});
  Tensors parts;
  for (const Tensor& sequence : sequences) {
    parts.push_back(sequence);
    if (sequence.size(0) < longest) parts.push_back(expand(filler, first.with(0, longest - sequence.size(0))));
  }
  const Tensor batch = reshape(cat(parts), first.with(0, longest).inserting(0, std::ssize(sequences)));
  return layout == Layout::batch_first ? batch : transpose(batch, 0, 1);
}

}  // namespace reel::nn
