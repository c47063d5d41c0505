#include "weights.hpp"

#include "../../tensor/formats/npy.hpp"
#include "../../tensor/formats/safetensors.hpp"

namespace reel {
namespace {

StateDict tensors_of(const core::Source& source) {
  StateDict tensors;
  for (auto& [name, values] : core::read_safetensors(source).arrays) tensors.emplace(name, Tensor(std::move(values)));
  return tensors;
}

}  // namespace

void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata) {
  core::Safetensors contents{{}, metadata};
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) core::fail("save_safetensors: the tensor '{}' is absent", name);
    contents.arrays.emplace(name, tensor.array());
  }
  core::write_safetensors("save_safetensors", path, contents);
}

StateDict load_safetensors(const std::string& path) { return tensors_of({"load_safetensors", path}); }
StateDict load_safetensors(std::span<const std::byte> bytes) { return tensors_of({"load_safetensors", bytes}); }

Metadata load_safetensors_metadata(const std::string& path) {
  return core::read_safetensors_metadata({"load_safetensors_metadata", path});
}
Metadata load_safetensors_metadata(std::span<const std::byte> bytes) {
  return core::read_safetensors_metadata({"load_safetensors_metadata", bytes});
}

void save_npy(const std::string& path, const Tensor& x) { core::write_npy("save_npy", path, x.array()); }
Tensor load_npy(const std::string& path) { return Tensor(core::read_npy({"load_npy", path})); }
Tensor load_npy(std::span<const std::byte> bytes) { return Tensor(core::read_npy({"load_npy", bytes})); }

}  // namespace reel
