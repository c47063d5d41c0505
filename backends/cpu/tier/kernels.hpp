#pragma once

// The kernels that are compiled for each tier.

#include "../../backend.hpp"
#include "../portable.hpp"
#include "../threads.hpp"
#include "../workspace.hpp"

namespace reel::cpu::REEL_TIER {

using namespace backend;

Status map(const MapCall& call);
Status reduce(const ReduceCall& call);
Status scan(const ScanCall& call);
Status gather(const IndexCall& call);
Status scatter_add(const IndexCall& call);
Status iota(int64_t* out, int64_t count);
Status random(const RandomCall& call);
Status dropout(const DropoutCall& call);
Status matmul(const MatmulCall& call);
Status softmax(const SoftmaxCall& call);
Status softmax_backward(const SoftmaxCall& call);
Status class_loss(const ClassLossCall& call);
Status class_loss_backward(const ClassLossCall& call);
Status step(const StepCall& call);

}  // namespace reel::cpu::REEL_TIER
