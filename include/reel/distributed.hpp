#pragma once

// reel with data-parallel training. Link with reel-mpi.

#include "../../nn/distributed/world.hpp"
#include "reel.hpp"
