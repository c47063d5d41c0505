#include "side_torch.hpp"

#include <ATen/Parallel.h>

#ifdef BENCH_TORCH_CUDA
#include <ATen/cuda/CUDAGraph.h>
#endif

#include <cmath>

namespace bench {

Tensor Parameters::make(const Shape& shape) {
  const double row = static_cast<double>(c10::multiply_integers(shape)) / static_cast<double>(shape[0]);
  Tensor value = floats(shape, 100 + all_.size(), shape.size() > 1 ? 1 / std::sqrt(row) : 0.1);
  if (shape.size() == 4) value = value.contiguous(at::MemoryFormat::ChannelsLast);
  first_.push_back(at::zeros_like(value));
  second_.push_back(at::zeros_like(value));
  return all_.emplace_back(value.detach().requires_grad_());
}

void Parameters::zero_grad() {
  for (Tensor& parameter : all_) parameter.mutable_grad().reset();
}

void Parameters::step(Rule rule, double lr, double max_norm) {
  const at::NoGradGuard guard;
  Tensors gradients;
  gradients.reserve(all_.size());
  for (const Tensor& parameter : all_) gradients.push_back(parameter.grad());
  if (max_norm > 0) {
    const Tensor norm = at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients)));
    at::_foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp_max(1));
  }
  if (rule == Rule::sgd) return at::_fused_sgd_(all_, gradients, {}, 0, 0, lr, 0, false, false, false);
  if (count_.is_cpu()) {
    *count_.data_ptr<float>() += 1;  // Quicker than an op.
  } else {
    count_ += 1;
  }
  const Tensors counts(all_.size(), count_);
  if (rule == Rule::adam) {
    at::_fused_adam_(all_, gradients, first_, second_, {}, counts, lr, 0.9, 0.999, 0, 1e-8, false, false);
  } else {
    at::_fused_adamw_(all_, gradients, first_, second_, {}, counts, lr, 0.9, 0.999, 1e-2, 1e-8, false, false);
  }
}

Step training(Parameters parameters, Rule rule, double lr, const std::function<Tensors(int)>& batch,
              const std::function<Tensor(const Tensors&)>& loss, double max_norm) {
  std::vector<Tensors> batches(kBatches);
  for (int i = 0; i < kBatches; ++i) batches[i] = batch(i);
  return [=, parameters = std::move(parameters), turn = 0](bool check) mutable {
    turn = (turn + 1) % kBatches;
    parameters.zero_grad();
    const Tensor value = loss(batches[turn]);
    value.backward();
    parameters.step(rule, lr, max_norm);
    return check ? value.item<double>() : 0;
  };
}

Step train_classifier(const Parameters& parameters, const std::function<Tensor(Tensor)>& net, const Shape& input,
                      int64_t classes, Rule rule, double lr) {
  const auto batch = [&](int i) {
    // With one channel only `to` sets the strides that make the first convolution keep its channels last.
    const Tensor x = floats(input, i);
    return Tensors{x.dim() == 4 ? x.to(at::MemoryFormat::ChannelsLast) : x, labels({input[0]}, i + kBatches, classes)};
  };
  return training(parameters, rule, lr, batch,
                  [=](const Tensors& x) { return at::cross_entropy_loss(net(x[0]), x[1]); });
}

void set_up() {
  at::globalContext().setFlushDenormal(true);
  at::globalContext().setBenchmarkCuDNN(true);
  at::globalContext().setAllowTF32CuDNN(setting("BENCH_TF32") != 0);
  if (const int threads = setting("BENCH_THREADS"); threads > 0) at::set_num_threads(threads);
  if (on_gpu()) at::globalContext().lazyInitDevice(at::kCUDA);
#ifdef BENCH_TORCH_CUDA
  // The default stream cannot be captured.
  if (on_gpu() && setting("BENCH_REPLAY") != 0) c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
#endif
}

void wait_for_device() {
  if (on_gpu()) at::detail::getCUDAHooks().deviceSynchronize(device().index());
}

Step for_timing(Step step) {
#ifdef BENCH_TORCH_CUDA
  if (on_gpu() && setting("BENCH_REPLAY") != 0) {
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    graph->capture_begin();
    step(false);
    graph->capture_end();
    return [graph, owner_of_tensors = std::move(step)](bool /*check*/) {
      graph->replay();
      return 0.0;
    };
  }
#endif
  return step;
}

}  // namespace bench
