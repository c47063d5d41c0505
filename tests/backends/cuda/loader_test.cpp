// Asks the real CUDA library for a GPU. With an argument, the library has been built, and so must be found and load.

#include <iostream>
#include <reel/reel.hpp>
#include <string>

int main(int argc, char** /*argv*/) {
  try {
    const double sum = reel::ones({3}, {.device = reel::Device::cuda()}).sum().item();
    return reel::cuda_available() && sum == 3 ? 0 : 1;
  } catch (const reel::Error& error) {
    const std::string message = error.what(), cause = argc > 1 ? "NVIDIA driver" : "built without the CUDA toolkit";
    std::cout << message << '\n';
    return !reel::cuda_available() && message.find(cause) != std::string::npos ? 0 : 1;
  }
}
