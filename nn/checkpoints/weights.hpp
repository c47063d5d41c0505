#pragma once

// Tensors to and from Python. A save is atomic: if it fails or is killed, the old file stays whole. A load gives
// contiguous CPU tensors, with f16 and bf16 widened to f32, and other integers to i32 or i64.

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "../../autograd/tensor.hpp"

namespace reel {

/// The free text in a safetensors file.
using Metadata = std::map<std::string, std::string>;

/// Writes tensors of any layout and device.
void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata = {});
/// All tensors of a file, or a copy of those in a file's bytes.
StateDict load_safetensors(const std::string& path);
StateDict load_safetensors(std::span<const std::byte> bytes);
/// Only the metadata, without reading the tensors.
Metadata load_safetensors_metadata(const std::string& path);
Metadata load_safetensors_metadata(std::span<const std::byte> bytes);

/// Writes one tensor for `numpy.load`, to exactly this path.
void save_npy(const std::string& path, const Tensor& x);
/// Reads what `numpy.save` wrote, in C or Fortran order and either byte order.
Tensor load_npy(const std::string& path);
Tensor load_npy(std::span<const std::byte> bytes);

}  // namespace reel
