#pragma once

// Weights, checkpoints and tables. docs/files.md has the formats and their limits.

#include "checkpoint.hpp"
#include "csv.hpp"
#include "weights.hpp"
