#pragma once

#include "../kernels.hpp"

namespace reel::cpu::REEL_TIER {

Status row_norm(const RowNormCall& call);
Status row_norm_backward(const RowNormCall& call);
Status attention(const AttentionCall& call);
Status attention_backward(const AttentionCall& call);
Status recurrence(const RecurrenceCall& call);
Status recurrence_backward(const RecurrenceCall& call);

inline constexpr SequenceKernels kSequenceKernels{row_norm,           row_norm_backward, attention,
                                                  attention_backward, recurrence,        recurrence_backward};

}  // namespace reel::cpu::REEL_TIER
