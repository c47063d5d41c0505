#pragma once

// Weights, checkpoints, tables and buffers. docs/files.md has the formats and their limits.

#include "buffers.hpp"
#include "checkpoint.hpp"
#include "csv.hpp"
#include "weights.hpp"
