#pragma once

// One safetensors file with all that a training run needs to go on as if it had never stopped.

#include <map>
#include <string>

#include "../module.hpp"
#include "../optim.hpp"
#include "../training/schedules.hpp"

namespace reel {

/// The caller's own numbers, such as the epoch.
using CheckpointValues = std::map<std::string, double>;

/// Saves the model, the optimizer, the random state and `values`, atomically. Gradients are not saved.
void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const CheckpointValues& values = {});
/// The same with a schedule.
void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const optim::Schedule& schedule, const CheckpointValues& values = {});

/// Restores all that was saved, and returns the values. If any part does not fit, nothing changes.
CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer);
CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer,
                                 optim::Schedule& schedule);
/// Restores only the model, for inference.
CheckpointValues load_checkpoint(const std::string& path, nn::Module& model);

}  // namespace reel
