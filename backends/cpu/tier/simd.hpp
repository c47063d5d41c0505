#pragma once

// Vectors for the CPU kernels. Whatever differs between tiers or xsimd versions is in simd/.
//
// This folder is compiled once per tier, with REEL_TIER and xsimd's namespace renamed. The linker would merge any other
// inline function across tiers, so the code here uses no standard containers, algorithms or exceptions.

#include "simd/functions.hpp"
#include "simd/transpose.hpp"
