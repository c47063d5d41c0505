#include "checkpoint.hpp"

#include "../../autograd/ops/creation.hpp"
#include "../../tensor/formats/safetensors.hpp"

namespace reel {
namespace {

constexpr const char* kVersionKey = "reel.checkpoint";
constexpr const char* kVersion = "1";

void save(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
          const optim::Schedule* schedule, const CheckpointValues& values) {
  core::Safetensors contents{{}, {{kVersionKey, kVersion}}};
  const auto add = [&](const char* prefix, const StateDict& part) {
    for (const auto& [name, tensor] : part) contents.arrays.emplace(prefix + name, tensor.array());
  };
  add("model.", model.state_dict());
  add("optimizer.", optimizer.state_dict());
  if (schedule) add("schedule.", schedule->state_dict());
  const auto [seed, stream] = random_state();
  add("random.", {{"seed", full({}, seed)}, {"stream", full({}, stream)}});
  for (const auto& [name, value] : values) add("values.", {{name, full({}, value, {DType::f64})}});
  core::write_safetensors("save_checkpoint", path, contents);
}

class Checkpoint {
 public:
  explicit Checkpoint(const std::string& path)
      : source_("load_checkpoint", path), contents_(read_safetensors(source_)) {
    const auto version = contents_.metadata.find(kVersionKey);
    if (version == contents_.metadata.end()) {
      source_.fail("it is not a checkpoint. For plain weights, use load_state_dict(load_safetensors(path)).");
    }
    if (version->second != kVersion) {
      source_.fail("it has format version {}, but this reel reads version {}", core::excerpt(version->second),
                   kVersion);
    }
    for (const auto& [name, tensor] : part("values.")) values_[name] = scalar("values." + name, DType::f64).item();
  }

  const CheckpointValues& values() const { return values_; }

  template <class Part>
  void load(const std::string& prefix, Part& into) const {
    try {
      into.load_state_dict(part(prefix));
    } catch (const Error& error) {
      source_.fail("{}", error.what());
    }
  }

  void resume(nn::Module& model, optim::Optimizer& optimizer, optim::Schedule* schedule) const {
    if (schedule && part("schedule.").empty()) source_.fail("it was saved without a schedule");
    if (!schedule && !part("schedule.").empty()) source_.fail("it was saved with a schedule. Pass that too.");
    const RandomState random{static_cast<uint64_t>(scalar("random.seed", DType::i64).item<int64_t>()),
                             static_cast<uint64_t>(scalar("random.stream", DType::i64).item<int64_t>())};
    // Each part loads whole or not at all, so only those before a failing one need undoing.
    const StateDict old_model = model.state_dict(), old_optimizer = optimizer.state_dict();
    load("model.", model);
    try {
      load("optimizer.", optimizer);
      if (schedule) load("schedule.", *schedule);
    } catch (...) {
      model.load_state_dict(old_model);
      optimizer.load_state_dict(old_optimizer);
      throw;
    }
    set_random_state(random);
  }

 private:
  StateDict part(const std::string& prefix) const {
    StateDict tensors;
    for (const auto& [name, values] : contents_.arrays) {
      if (name.starts_with(prefix)) tensors.emplace(name.substr(prefix.size()), Tensor(values));
    }
    return tensors;
  }

  Tensor scalar(const std::string& name, DType dtype) const {
    const auto found = contents_.arrays.find(name);
    if (found == contents_.arrays.end() || found->second.rank() != 0 || found->second.dtype() != dtype) {
      source_.fail("it is damaged: {} must be an {} scalar", core::excerpt(name), dtype);
    }
    return Tensor(found->second);
  }

  core::Source source_;
  core::Safetensors contents_;
  CheckpointValues values_;
};

CheckpointValues resume(const std::string& path, nn::Module& model, optim::Optimizer& optimizer,
                        optim::Schedule* schedule) {
  const Checkpoint checkpoint(path);
  checkpoint.resume(model, optimizer, schedule);
  return checkpoint.values();
}

}  // namespace

void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const CheckpointValues& values) {
  save(path, model, optimizer, nullptr, values);
}

void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const optim::Schedule& schedule, const CheckpointValues& values) {
  save(path, model, optimizer, &schedule, values);
}

CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer) {
  return resume(path, model, optimizer, nullptr);
}

CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer,
                                 optim::Schedule& schedule) {
  return resume(path, model, optimizer, &schedule);
}

CheckpointValues load_checkpoint(const std::string& path, nn::Module& model) {
  const Checkpoint checkpoint(path);
  checkpoint.load("model.", model);
  return checkpoint.values();
}

}  // namespace reel
