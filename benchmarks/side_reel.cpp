#include "side_reel.hpp"

#include <cmath>

namespace bench {

Tensors initialise(reel::nn::Module& net) {
  net.to(device());
  Tensors parameters = net.parameters();
  const reel::NoGrad guard;
  for (uint64_t seed = 100; const Tensor& parameter : parameters) {
    const double row = static_cast<double>(parameter.numel()) / static_cast<double>(parameter.size(0));
    parameter.copy_(floats(parameter.shape(), seed++, parameter.ndim() > 1 ? 1 / std::sqrt(row) : 0.1));
  }
  return parameters;
}

void set_up() {
  if (const int threads = setting("BENCH_THREADS"); threads > 0) reel::set_num_threads(threads);
}

void wait_for_device() { reel::synchronize(); }

Step for_timing(Step step) { return step; }

}  // namespace bench
