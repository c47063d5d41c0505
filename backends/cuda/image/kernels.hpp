#pragma once

#include "../runtime.hpp"

namespace reel::gpu {

void convolve(const ConvolutionCall& call);
void convolve_transposed(const ConvolutionCall& call);
void convolve_to_weight(const ConvolutionCall& call);
void pool(const PoolCall& call);
void unpool(const PoolCall& call);
void batch_norm(const BatchNormCall& call);

inline constexpr ImageKernels kImageKernels{
    entry<convolve>, entry<convolve_transposed>, entry<convolve_to_weight>, entry<pool>,
    entry<unpool>,   entry<batch_norm>};

}  // namespace reel::gpu
