// Prints the outcomes of random programs, for tiers.py to compare.

#include <iomanip>
#include <iostream>

#include "random_program.hpp"

int main() try {
  std::cout << reel::cpu_tier() << std::setprecision(17);
  for (int seed = 0; seed < 100; ++seed) {
    const reel::Tensor outcome =
        test::RandomProgram(seed, 1 + seed % 23).outcome(reel::DType::f64, reel::Device::cpu());
    if (outcome.defined()) std::cout << ' ' << outcome[0].item() << ' ' << outcome.norm().item();
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
