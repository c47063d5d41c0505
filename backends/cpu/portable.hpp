#pragma once

// Kernels that gain nothing from wider vectors, and so serve every tier.

#include "../backend.hpp"

namespace reel::detail::cpu {

using backend::Status;

const backend::Failure& failure();
/// Records the calling thread's failure, and returns its status.
Status bad_index(const char* op, int64_t value, int64_t position, int64_t limit);

Status topk(const backend::TopkCall& call);
Status search(const backend::SearchCall& call);
Status nonzero(const backend::NonzeroCall& call);
Status confusion(const backend::ConfusionCall& call);

}  // namespace reel::detail::cpu
