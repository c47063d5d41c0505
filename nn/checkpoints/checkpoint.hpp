#pragma once

// One safetensors file with all that a training run needs to go on as if it had never stopped.

#include <map>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "../module.hpp"
#include "../optim/lbfgs.hpp"
#include "../optim/optimizers.hpp"
#include "../optim/schedules.hpp"

namespace reel {

/// The caller's own numbers, such as the epoch.
using CheckpointValues = std::map<std::string, double>;

/// A model, an optimizer or a schedule, under its name in a checkpoint: `{"critic", critic}`.
template <bool kToSave>
struct CheckpointPart {
  template <class T>
  using Object = std::conditional_t<kToSave, const T, T>;

  CheckpointPart(std::string key, Object<nn::Module>& model) : name(std::move(key)), object(&model) {}
  CheckpointPart(std::string key, Object<optim::Optimizer>& optimizer) : name(std::move(key)), object(&optimizer) {}
  CheckpointPart(std::string key, Object<optim::LBFGS>& optimizer) : name(std::move(key)), object(&optimizer) {}
  CheckpointPart(std::string key, Object<optim::Schedule>& schedule) : name(std::move(key)), object(&schedule) {}

  std::string name;
  std::variant<Object<nn::Module>*, Object<optim::Optimizer>*, Object<optim::LBFGS>*, Object<optim::Schedule>*> object;
};

/// Saves any number of parts, the random state and `values`, atomically. Gradients are not saved.
void save_checkpoint(const std::string& path, const std::vector<CheckpointPart<true>>& parts,
                     const CheckpointValues& values = {});
/// Restores the parts, and returns the values. Give all that were saved, or only models: then the random state stays.
/// If the file is damaged or any part does not fit, nothing changes.
CheckpointValues load_checkpoint(const std::string& path, const std::vector<CheckpointPart<false>>& parts);

// The same for parts that are named "model", "optimizer" and "schedule".

void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const CheckpointValues& values = {});
void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const optim::Schedule& schedule, const CheckpointValues& values = {});
void save_checkpoint(const std::string& path, const nn::Module& model, const CheckpointValues& values = {});
CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer);
CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer,
                                 optim::Schedule& schedule);
CheckpointValues load_checkpoint(const std::string& path, nn::Module& model);

}  // namespace reel
