// Precompiled for each CPU tier.

#include <cmath>
#include <xsimd/xsimd.hpp>
