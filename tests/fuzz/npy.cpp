#include "fuzz.hpp"

int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  return fuzz::attempt([&] { fuzz::read_all(reel::load_npy(std::as_bytes(std::span(data, size)))); });
}
