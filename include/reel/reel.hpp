#pragma once

// All of reel. docs/api.md is the reference.

#if __cplusplus < 202002L
#error "reel needs C++20: compile with -std=c++20"
#endif

#include "../../autograd/derivatives/derivatives.hpp"
#include "../../autograd/grad.hpp"
#include "../../autograd/gradcheck/gradcheck.hpp"
#include "../../autograd/inspect/inspect.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../autograd/ops/matmul.hpp"
#include "../../autograd/ops/reductions.hpp"
#include "../../autograd/ops/shape.hpp"
#include "../../nn/activations.hpp"
#include "../../nn/data/csv.hpp"
#include "../../nn/data/mnist.hpp"
#include "../../nn/image/layers.hpp"
#include "../../nn/io/io.hpp"
#include "../../nn/linear.hpp"
#include "../../nn/losses.hpp"
#include "../../nn/metrics/confusion.hpp"
#include "../../nn/optim.hpp"
#include "../../nn/sequence/layers.hpp"
#include "../../nn/sequential.hpp"
#include "../../nn/training/training.hpp"
