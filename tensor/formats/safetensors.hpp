#pragma once

// Hugging Face's format for named arrays: the length of a JSON header, the header, and then all elements.

#include <map>
#include <string>

#include "elements.hpp"

namespace reel::detail::core {

struct Safetensors {
  std::map<std::string, Array> arrays;
  std::map<std::string, std::string> metadata;
};

/// What a header says.
struct SafetensorsIndex {
  std::map<std::string, StoredArray> arrays;
  std::map<std::string, std::string> metadata;
};

/// Checks the whole header, but reads no elements.
SafetensorsIndex read_safetensors_index(const Source& source);
void write_safetensors(const char* op, const std::string& path, const Safetensors& contents);

}  // namespace reel::detail::core
