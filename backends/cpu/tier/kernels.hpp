#pragma once

// The kernels that are compiled for each tier.

#include "../../backend.hpp"
#include "../portable.hpp"
#include "../threads.hpp"
#include "../workspace.hpp"

namespace reel::detail::cpu::REEL_TIER {

using namespace backend;

Status map(const MapCall& call);
Status chain(const ChainCall& call);
Status reduce(const ReduceCall& call);
Status scan(const ScanCall& call);
Status gather(const IndexCall& call);
Status scatter(const IndexCall& call);
Status iota(const IotaCall& call);
Status random(const RandomCall& call);
Status dropout(const DropoutCall& call);
Status matmul(const MatmulCall& call);
Status softmax(const SoftmaxCall& call);
Status softmax_backward(const SoftmaxCall& call);
Status class_loss(const ClassLossCall& call);
Status class_loss_backward(const ClassLossCall& call);
Status step(const StepCall& call);
Status convolve(const ConvolutionCall& call);
Status convolve_transposed(const ConvolutionCall& call);
Status convolve_to_weight(const ConvolutionCall& call);
Status pool(const PoolCall& call);
Status unpool(const PoolCall& call);
Status batch_norm(const BatchNormCall& call);
Status row_norm(const RowNormCall& call);
Status row_norm_backward(const RowNormCall& call);
Status attention(const AttentionCall& call);
Status attention_backward(const AttentionCall& call);
Status recurrence(const RecurrenceCall& call);
Status recurrence_backward(const RecurrenceCall& call);

}  // namespace reel::detail::cpu::REEL_TIER
