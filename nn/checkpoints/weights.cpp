#include "weights.hpp"

#include "../../tensor/formats/npy.hpp"
#include "../../tensor/formats/safetensors.hpp"

namespace reel {

using namespace detail;

namespace {

/// `from` is a path or bytes.
StateDict tensors_of(const auto& from) {
  return core::report_memory("load_safetensors", [&] {
    const core::Source source("load_safetensors", from);
    StateDict tensors;
    for (const auto& [name, stored] : core::read_safetensors_index(source).arrays) {
      tensors.emplace(name, Tensor(core::read_elements(source, stored)));
    }
    return tensors;
  });
}

Metadata metadata_of(const auto& from) {
  constexpr const char* kName = "load_safetensors_metadata";
  return core::report_memory(kName, [&] { return core::read_safetensors_index({kName, from}).metadata; });
}

Tensor npy_of(const auto& from) {
  return core::report_memory("load_npy", [&] { return Tensor(core::read_npy({"load_npy", from})); });
}

}  // namespace

void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata) {
  core::report_memory("save_safetensors", [&] {
    core::Safetensors contents{{}, metadata};
    for (const auto& [name, tensor] : tensors) {
      if (!tensor.defined()) core::fail("save_safetensors: the tensor '{}' is absent", name);
      contents.arrays.emplace(name, tensor.array());
    }
    core::write_safetensors("save_safetensors", path, contents);
  });
}

StateDict load_safetensors(const std::string& path) { return tensors_of(path); }
StateDict load_safetensors(std::span<const std::byte> bytes) { return tensors_of(bytes); }

Metadata load_safetensors_metadata(const std::string& path) { return metadata_of(path); }
Metadata load_safetensors_metadata(std::span<const std::byte> bytes) { return metadata_of(bytes); }

void save_npy(const std::string& path, const Tensor& x) { core::write_npy("save_npy", path, x.array()); }
Tensor load_npy(const std::string& path) { return npy_of(path); }
Tensor load_npy(std::span<const std::byte> bytes) { return npy_of(bytes); }

}  // namespace reel
