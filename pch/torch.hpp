// Precompiled for LibTorch's side of the benchmarks.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/variable.h>
