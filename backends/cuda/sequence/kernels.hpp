#pragma once

#include "../runtime.hpp"

namespace reel::gpu {

void row_norm(const RowNormCall& call);
void row_norm_backward(const RowNormCall& call);
void attention(const AttentionCall& call);
void attention_backward(const AttentionCall& call);
void recurrence(const RecurrenceCall& call);
void recurrence_backward(const RecurrenceCall& call);

inline constexpr SequenceKernels kSequenceKernels{entry<row_norm>,   entry<row_norm_backward>,
                                                  entry<attention>,  entry<attention_backward>,
                                                  entry<recurrence>, entry<recurrence_backward>};

}  // namespace reel::gpu
