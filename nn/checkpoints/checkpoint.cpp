#include "checkpoint.hpp"

#define XXH_INLINE_ALL  // So that there is no library to link.
#include <xxhash.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "../../autograd/ops/creation.hpp"
#include "../../tensor/formats/safetensors.hpp"
#include "../../tensor/map.hpp"

namespace reel {

using namespace detail;

namespace detail::core {

/// What a checkpoint needs of its parts, beyond their public members.
struct Checkpointing {
  /// Names each parameter of the models by its key in the file.
  template <bool kToSave>
  explicit Checkpointing(const std::vector<CheckpointPart<kToSave>>& parts) {
    for (const auto& [part, object] : parts) {
      if (object.index() != 0) continue;
      for (const auto& [name, tensor] : std::get<0>(object)->collect(false)) {
        // Of a shared parameter's keys, the least does not depend on the order of members.
        const std::string key = text("{}.{}", part, name);
        std::string& known = keys_.try_emplace(&tensor.state(), key).first->second;
        known = std::min(known, key);
      }
    }
  }

  static StateDict state_of(const nn::Module& model) {
    const nn::NamedTensors all = model.collect(true);
    return {all.begin(), all.end()};
  }
  static StateDict state_of(const optim::Schedule& schedule) { return schedule.state_dict(); }
  /// With the values of its parameters that are in none of the models, which would otherwise be lost.
  template <class Optimizer>
  StateDict state_of(const Optimizer& optimizer) const {
    const StateNames names = names_of(optimizer.parameter_list());
    StateDict state = optimizer.shared_state(names);
    state.merge(loose_parameters(names));
    return state;
  }

  static void stage(nn::Module& model, const SavedState& state, Changes& changes) { model.stage_load(state, changes); }
  static void stage(optim::Schedule& schedule, const SavedState& state, Changes& changes) {
    schedule.stage_load(state, changes);
  }
  template <class Optimizer>
  void stage(Optimizer& optimizer, SavedState state, Changes& changes) const {
    const StateNames names = names_of(optimizer.parameter_list());
    for (const auto& [key, parameter] : loose_parameters(names)) {
      const auto saved = state.find(key);
      if (saved == state.end() || saved->second.shape != parameter.shape()) continue;
      saved->second.stage(parameter.array(), changes);
      state.erase(saved);
    }
    optimizer.stage_load(std::move(state), names, changes);
  }

 private:
  StateNames names_of(Tensors parameters) const {
    return StateNames(std::move(parameters), [this](const Tensor& parameter) {
      const auto found = keys_.find(&parameter.state());
      return found == keys_.end() ? parameter.name() : found->second;
    });
  }

  StateDict loose_parameters(const StateNames& names) const {
    StateDict loose;
    for (std::size_t i = 0; i < names.parameters().size(); ++i) {
      const Tensor& parameter = names.parameters()[i];
      if (!keys_.contains(&parameter.state())) loose.emplace(names[i] + ".value", parameter);
    }
    return loose;
  }

  std::unordered_map<const tape::State*, std::string> keys_;
};

}  // namespace detail::core

namespace {

constexpr const char* kVersionKey = "reel.checkpoint";
constexpr const char* kChecksumKey = "reel.xxh3";
constexpr int64_t kBytesPerRead = 1 << 17;  // Stays in the cache between the read and the hash.

/// The 64-bit XXH3 hash of each tensor's name, dtype, shape and elements, in the order of the names.
class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void add_entry(const std::string& name, const core::StoredType& type, const Shape& shape) {
    const std::string line = core::text("{} {} {}\n", name, type.safetensors_name, shape);
    add(line.data(), std::ssize(line));
  }
  void add(const void* bytes, int64_t count) {
    if (count > 0) XXH3_64bits_update(&state_, bytes, count);
  }
  std::string text() const { return core::text("{:016x}", XXH3_64bits_digest(&state_)); }

 private:
  XXH3_state_t state_{};
};

std::set<std::string> checked_names(const char* op, const auto& parts) {
  std::set<std::string> names;
  for (const auto& [name, object] : parts) {
    if (name.empty() || name.find('.') != std::string::npos || name == "random" || name == "values" ||
        !names.insert(name).second) {
      core::fail("{}: each part needs a name of its own, with no dot, other than 'random' and 'values'. Got '{}'.", op,
                 name);
    }
  }
  return names;
}

void save(const std::string& path, const std::vector<CheckpointPart<true>>& parts, const CheckpointValues& values) {
  checked_names("save_checkpoint", parts);
  core::Safetensors contents{{}, {{kVersionKey, "2"}}};
  const auto add = [&](const std::string& part, const StateDict& state) {
    for (const auto& [name, tensor] : state) contents.arrays.emplace(core::text("{}.{}", part, name), tensor.array());
  };
  const core::Checkpointing access(parts);
  for (const auto& part : parts)
    add(part.name, std::visit([&](auto* object) { return access.state_of(*object); }, part.object));
  const auto [seed, stream] = random_state();
  add("random", {{"seed", full({}, static_cast<int64_t>(seed))}, {"stream", full({}, static_cast<int64_t>(stream))}});
  for (const auto& [name, value] : values) add("values", {{name, full({}, value, {DType::f64})}});

  Checksum checksum;
  for (const auto& [name, array] : contents.arrays) {
    const core::Array dense = core::contiguous(core::moved(array, core::cpu_backend()));
    checksum.add_entry(name, core::stored_type(array.dtype()), array.shape());
    checksum.add(dense.data(), dense.count() * size_of(dense.dtype()));
  }
  contents.metadata[kChecksumKey] = checksum.text();
  core::write_safetensors("save_checkpoint", path, contents);
}

/// An open checkpoint that is whole. Its elements stay in the file until they go to their places.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& path)
      : source_("load_checkpoint", path), index_(core::read_safetensors_index(source_)), buffer_(kBytesPerRead) {
    if (!index_.metadata.contains(kVersionKey)) {
      source_.fail("it is not a checkpoint. For plain weights, use load_state_dict(load_safetensors(path)).");
    }
    const std::string& version = index_.metadata[kVersionKey];
    if (version != "1" && version != "2") {
      source_.fail("it has format version {}, but this reel reads versions 1 and 2", core::excerpt(version));
    }
    if (version == "2" || index_.metadata.contains(kChecksumKey)) verify();
  }

  CheckpointValues load(std::vector<CheckpointPart<false>> parts) {
    const std::set<std::string> names = checked_names("load_checkpoint", parts);
    // A schedule sets its optimizer's rates, so it comes after that.
    std::ranges::stable_sort(parts, {}, [](const auto& part) { return part.object.index(); });
    core::Changes changes;
    const core::Checkpointing access(parts);
    for (const auto& part : parts) {
      const core::SavedState state = state_of(part.name);
      try {
        std::visit([&](auto* object) { access.stage(*object, state, changes); }, part.object);
      } catch (const Error& error) {
        // Not before the try, since a model without tensors rightly has no keys.
        if (state.empty()) source_.fail("it was saved without a part '{}'. {}", part.name, describe_parts());
        source_.fail("in its part '{}', {}", part.name, error.what());
      }
    }
    if (!parts.empty() && parts.back().object.index() > 0) {
      require_all_parts(names);
      const RandomState random{scalar("random.seed", DType::i64).item<uint64_t>(),
                               scalar("random.stream", DType::i64).item<uint64_t>()};
      changes.add([random] { set_random_state(random); });
    }
    CheckpointValues values;
    for (const auto& [name, saved] : state_of("values")) values[name] = scalar("values." + name, DType::f64).item();
    changes.commit();
    return values;
  }

 private:
  /// Calls `visit(offset, count)` with each piece of the array's bytes in the buffer.
  template <class Visit>
  void read_in_pieces(const core::StoredArray& stored, Visit visit) {
    const int64_t bytes = core::stored_bytes(source_, stored.shape, *stored.type);
    for (int64_t done = 0; done < bytes; done += kBytesPerRead) {
      const int64_t count = std::min(kBytesPerRead, bytes - done);
      source_.read(stored.offset + done, count, buffer_.data());
      visit(done, count);
    }
  }

  void verify() {
    Checksum checksum;
    for (const auto& [name, stored] : index_.arrays) {
      checksum.add_entry(name, *stored.type, stored.shape);
      read_in_pieces(stored, [&](int64_t /*offset*/, int64_t count) { checksum.add(buffer_.data(), count); });
    }
    if (checksum.text() != index_.metadata[kChecksumKey] || index_.metadata[kVersionKey] == "1") {
      source_.fail("it is damaged: its checksum does not match. load_safetensors reads it unchecked.");
    }
  }

  void stream(const core::StoredArray& stored, const core::Array& target) {
    const core::Backend& on = target.backend();
    if (!on.upload) return source_.read(stored.offset, target.count() * size_of(target.dtype()), target.data());
    read_in_pieces(stored, [&](int64_t offset, int64_t count) {
      core::call_entry(on, on.upload, target.data<char>() + offset, buffer_.data(), count);
    });
  }

  core::SavedState state_of(const std::string& part) {
    core::SavedState state;
    const std::string prefix = part + ".";
    for (auto at = index_.arrays.lower_bound(prefix); at != index_.arrays.end() && at->first.starts_with(prefix);
         ++at) {
      const core::StoredArray& stored = at->second;
      core::SavedTensor saved{stored.shape, stored.type->dtype, [&] { return core::read_elements(source_, stored); }};
      if (!stored.type->convert) saved.stream_into = [&](const core::Array& target) { stream(stored, target); };
      state.emplace(at->first.substr(prefix.size()), std::move(saved));
    }
    return state;
  }

  std::set<std::string> saved_parts() const {
    std::set<std::string> parts;
    for (const auto& [key, stored] : index_.arrays) parts.insert(key.substr(0, key.find('.')));
    parts.erase("random"), parts.erase("values");
    return parts;
  }

  std::string describe_parts() const {
    std::string listed;
    for (const std::string& part : saved_parts()) listed += (listed.empty() ? "" : ", ") + core::excerpt(part);
    return listed.empty() ? "It has no parts." : "Its parts are " + listed + ".";
  }

  void require_all_parts(const std::set<std::string>& given) const {
    for (const std::string& part : saved_parts()) {
      if (given.contains(part)) continue;
      source_.fail("it was saved with a part {}. To resume, pass that too. {}", core::excerpt(part), describe_parts());
    }
  }

  Tensor scalar(const std::string& name, DType dtype) const {
    const auto found = index_.arrays.find(name);
    if (found == index_.arrays.end() || !found->second.shape.empty() || found->second.type->dtype != dtype) {
      source_.fail("it is damaged: {} must be an {} scalar", core::excerpt(name), dtype);
    }
    return Tensor(core::read_elements(source_, found->second));
  }

  core::Source source_;
  core::SafetensorsIndex index_;
  std::vector<char> buffer_;
};

}  // namespace

void save_checkpoint(const std::string& path, const std::vector<CheckpointPart<true>>& parts,
                     const CheckpointValues& values) {
  core::report_memory("save_checkpoint", [&] { save(path, parts, values); });
}

CheckpointValues load_checkpoint(const std::string& path, const std::vector<CheckpointPart<false>>& parts) {
  return core::report_memory("load_checkpoint", [&] { return Checkpoint(path).load(parts); });
}

void save_checkpoint(const std::string& path, const nn::Module& model, const CheckpointValues& values) {
  save_checkpoint(path, {{"model", model}}, values);
}

void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const CheckpointValues& values) {
  save_checkpoint(path, {{"model", model}, {"optimizer", optimizer}}, values);
}

void save_checkpoint(const std::string& path, const nn::Module& model, const optim::Optimizer& optimizer,
                     const optim::Schedule& schedule, const CheckpointValues& values) {
  save_checkpoint(path, {{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}}, values);
}

CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer) {
  return load_checkpoint(path, {{"model", model}, {"optimizer", optimizer}});
}

CheckpointValues load_checkpoint(const std::string& path, nn::Module& model, optim::Optimizer& optimizer,
                                 optim::Schedule& schedule) {
  return load_checkpoint(path, {{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}});
}

CheckpointValues load_checkpoint(const std::string& path, nn::Module& model) {
  return load_checkpoint(path, {{"model", model}});
}

}  // namespace reel
