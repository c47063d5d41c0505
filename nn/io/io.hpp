#pragma once

// Weights, checkpoints and buffers. docs/files.md has the formats and their limits.

#include "buffers.hpp"
#include "checkpoint.hpp"
#include "weights.hpp"
