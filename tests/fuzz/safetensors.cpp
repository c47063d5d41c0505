#include "fuzz.hpp"

namespace {

void load(const std::string& bytes) {
  fuzz::attempt([&] {
    for (const auto& [name, x] : reel::load_safetensors(std::as_bytes(std::span(bytes)))) fuzz::read_all(x);
  });
}

}  // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  std::string bytes(data, data + size);
  load(bytes);
  // Again with the header's length mended, since a change to the header would otherwise rarely get past it.
  if (const std::size_t end = bytes.rfind("}}"); end != std::string::npos && end >= 8) {
    const std::size_t length = bytes.find_first_not_of(' ', end + 2) - 8;
    for (int i = 0; i < 8; ++i) bytes[i] = static_cast<char>(std::min(length, size - 8) >> 8 * i);
    load(bytes);
  }
  return 0;
}
