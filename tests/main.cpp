#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "../tensor/device.hpp"
#include "../tensor/error.hpp"

int main(int argc, char** argv) {
  try {
    const std::string tier = reel::cpu_tier();
    std::cout << "CPU tier: " << tier << '\n';
  } catch (const reel::Error& error) {
    constexpr int kSkipped = 77;  // Meson's convention.
    std::cout << error.what() << '\n';
    return kSkipped;
  }
  return doctest::Context(argc, argv).run();
}
