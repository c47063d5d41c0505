#pragma once

// Hugging Face's format for named arrays: the length of a JSON header, the header, and then all elements.

#include <map>
#include <string>

#include "../array.hpp"
#include "file.hpp"

namespace reel::core {

struct Safetensors {
  std::map<std::string, Array> arrays;
  std::map<std::string, std::string> metadata;
};

Safetensors read_safetensors(const Source& source);
/// Checks the whole header, but reads no elements.
std::map<std::string, std::string> read_safetensors_metadata(const Source& source);
void write_safetensors(const char* op, const std::string& path, const Safetensors& contents);

}  // namespace reel::core
