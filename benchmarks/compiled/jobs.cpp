// The compiled jobs of docs/performance.md. For each job named on the command line, or all, it prints one line of JSON.
// jobs_jax.py is the same in JAX.

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <reel/reel.hpp>

using namespace reel;

namespace {

/// Values that both sides can make alike.
Tensor wave(const Shape& shape, int seed, DType dtype = DType::f32) {
  const Tensor i = arange(shape.product(0, shape.rank()), {DType::f64});
  return sin(i * i * 0.37 + seed).reshape(shape).to(dtype);
}

template <class Net>
Net with_waves(Net net) {
  const NoGrad guard;
  for (int seed = 100; const Tensor& parameter : net.parameters()) {
    parameter.copy_(wave(parameter.shape(), seed++) / std::sqrt(parameter.size(-1)));
  }
  return net;
}

template <class Activation>
nn::Sequential mlp(const std::vector<int64_t>& sizes) {
  nn::Sequential net;
  for (std::size_t i = 1; i < sizes.size(); ++i) {
    if (i > 1) net.push_back(Activation());
    net.push_back(nn::Linear(sizes[i - 1], sizes[i]));
  }
  return with_waves(std::move(net));
}

template <class F>
double microseconds(int64_t calls, const F& f) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) f();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// The best mean of several turns. Each is long enough to hold its share of the recordings that check a program.
template <class F>
double time_of(const F& f, double turn) {
  const auto calls = static_cast<int64_t>(turn / (microseconds(8, f) / 8)) + 1;
  double best = HUGE_VAL;
  for (int i = 0; i < 5; ++i) best = std::min(best, microseconds(calls, f) / static_cast<double>(calls));
  return best;
}

template <class F, class... Args>
void run(const char* name, F f, Args&&... args) {
  const auto compiled = compile(f);
  const double first_calls = microseconds(4, [&] { compiled(args...); });
  microseconds(5, [&] { compiled(args...); });
  double check = 0;
  for (const Tensor& result : Tensors{compiled(args...)}) check += abs(result.to(DType::f64)).sum().item();
  if (std::getenv("BENCH_PRINT")) std::fputs(compiled.program().c_str(), stderr);
  const double plain = time_of([&] { f(args...); }, 2e4), replayed = time_of([&] { compiled(args...); }, 1e5);
  std::printf(R"({"job": "%s", "check": %.9g, "first_calls": %.1f, "plain": %.3f, "compiled": %.3f})"
              "\n",
              name, check, first_calls, plain, replayed);
}

Tensor adam_step(optim::Adam& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  return loss;
}

void spring(const char* name, int steps) {
  const auto f = [](const Tensor& k, const Tensor& c, int count) {
    Tensor x = ones_like(k), v = zeros_like(k);
    for (int i = 0; i < count; ++i) {
      v = v - 0.01 * (k * x + c * v);
      x = x + 0.01 * v;
    }
    return grad(x, {k, c});
  };
  run(name, f, tensor(2.0, {DType::f64}).set_requires_grad(), tensor(0.3, {DType::f64}).set_requires_grad(), steps);
}

void pendulum(const char* name, int steps) {
  const auto f = [](const Tensor& g, const Tensor& start, int count) {
    Tensor angle = start, speed = zeros_like(start);
    for (int i = 0; i < count; ++i) {
      speed = speed - 0.01 * (g * sin(angle) + 0.1 * speed);
      angle = angle + 0.01 * speed;
    }
    return grad(angle, {g, start});
  };
  run(name, f, tensor(9.8, {DType::f64}).set_requires_grad(), tensor(1.0, {DType::f64}).set_requires_grad(), steps);
}

void rosenbrock_hessian(const char* name, int64_t size) {
  const auto f = [](const Tensor& point) {
    return hessian(
        [](const Tensor& x) {
          const Tensor head = x(range({}, -1));
          return sum(100 * square(x(range(1, {})) - square(head)) + square(1 - head));
        },
        point);
  };
  run(name, f, wave({size}, 1));
}

void network_jacobian(const char* name, const std::vector<int64_t>& sizes) {
  run(
      name, [](const nn::Sequential& net, const Tensor& x) { return jacobian(net, x); }, mlp<nn::Tanh>(sizes),
      wave({sizes[0]}, 1));
}

void per_sample(const char* name, const std::vector<int64_t>& sizes, int64_t batch) {
  const auto f = [](const nn::Sequential& net, const Tensor& xs, const Tensor& ys) {
    const Tensors weights = net.parameters();
    return vmap([&](const Tensor& x, const Tensor& y) { return grad(nn::cross_entropy(net(x), y), weights); },
                {xs, ys});
  };
  run(name, f, mlp<nn::ReLU>(sizes), wave({batch, sizes[0]}, 1), arange(batch) % sizes.back());
}

void formula(const char* name, const Shape& shape) {
  const auto f = [](const Tensor& x) -> Tensors {
    const Tensor total = sum(0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x))));
    return {total, grad(total, x)};
  };
  run(name, f, wave(shape, 1).set_requires_grad());
}

void pinn(const char* name, const std::vector<int64_t>& sizes, int64_t count) {
  const auto f = [](const nn::Sequential& net, optim::Adam& optimizer, const Tensor& given) {
    const Tensor points = given.detach().set_requires_grad(), u = net(points)(all(), 0);
    const Tensor slopes = grad(sum(u), points, {.create_graph = true}), u_x = slopes(all(), 0), u_t = slopes(all(), 1);
    const Tensor u_xx = grad(sum(u_x), points, {.create_graph = true})(all(), 0);
    return adam_step(optimizer, mean(square(u_t + u * u_x - 0.01 * u_xx)));
  };
  const nn::Sequential net = mlp<nn::Tanh>(sizes);
  run(name, f, net, optim::Adam(net.parameters()), wave({count, 2}, 1));
}

void curve_fit(const char* name, int64_t count) {
  const auto f = [](const Tensor& p, const Tensor& t, const Tensor& y) -> Tensors {
    const Tensor loss = mean(square(p[0] * exp(-p[1] * t) * cos(p[2] * t + p[3]) - y));
    return {loss, grad(loss, p)};
  };
  run(name, f, tensor({1.5, 0.3, 2.0, 0.5}).set_requires_grad(), linspace(0, 10, count), wave({count}, 1));
}

void regression(const char* name, const std::vector<int64_t>& sizes, int64_t batch) {
  const auto f = [](const nn::Sequential& net, optim::Adam& optimizer, const Tensor& x, const Tensor& y) {
    return adam_step(optimizer, nn::mse_loss(net(x), y));
  };
  const nn::Sequential net = mlp<nn::ReLU>(sizes);
  run(name, f, net, optim::Adam(net.parameters()), wave({batch, sizes[0]}, 1), wave({batch, sizes.back()}, 2));
}

void classification(const char* name, const std::vector<int64_t>& sizes, int64_t batch) {
  const auto f = [](const nn::Sequential& net, optim::Adam& optimizer, const Tensor& x, const Tensor& y) {
    return adam_step(optimizer, nn::cross_entropy(net(x), y));
  };
  const nn::Sequential net = mlp<nn::ReLU>(sizes);
  run(name, f, net, optim::Adam(net.parameters()), wave({batch, sizes[0]}, 1), arange(batch) % sizes.back());
}

void lstm(const char* name, int64_t inputs, int64_t width, int64_t steps, int64_t batch) {
  const auto f = [](const nn::LSTM& net, optim::Adam& optimizer, const Tensor& x, const Tensor& y) {
    return adam_step(optimizer, nn::mse_loss(net(x).output, y));
  };
  const nn::LSTM net = with_waves(nn::LSTM(inputs, width, nn::Layout::time_first));
  run(name, f, net, optim::Adam(net.parameters()), wave({steps, batch, inputs}, 1), wave({steps, batch, width}, 2));
}

void policy(const char* name, const std::vector<int64_t>& sizes) {
  const NoGrad guard;
  run(
      name, [](const nn::Sequential& net, const Tensor& x) { return net(x); }, mlp<nn::Tanh>(sizes),
      wave({sizes[0]}, 1));
}

}  // namespace

int main(int count, char** arguments) {
  using Name = const char*;
  // Each job is followed by another of its kind.
  const std::pair<Name, void (*)(Name)> jobs[] = {
      {"spring", [](Name name) { spring(name, 1000); }},
      {"pendulum", [](Name name) { pendulum(name, 300); }},
      {"hessian", [](Name name) { rosenbrock_hessian(name, 100); }},
      {"hessian-300", [](Name name) { rosenbrock_hessian(name, 300); }},
      {"jacobian", [](Name name) { network_jacobian(name, {64, 128, 64}); }},
      {"jacobian-deep", [](Name name) { network_jacobian(name, {20, 50, 50, 30}); }},
      {"per-sample", [](Name name) { per_sample(name, {64, 64, 10}, 32); }},
      {"per-sample-deep", [](Name name) { per_sample(name, {30, 48, 24, 5}, 100); }},
      {"formula", [](Name name) { formula(name, {1000, 1000}); }},
      {"formula-small", [](Name name) { formula(name, {123, 321}); }},
      {"pinn", [](Name name) { pinn(name, {2, 20, 20, 20, 1}, 256); }},
      {"pinn-wide", [](Name name) { pinn(name, {2, 50, 50, 1}, 1000); }},
      {"curve-fit", [](Name name) { curve_fit(name, 100000); }},
      {"curve-fit-small", [](Name name) { curve_fit(name, 3000); }},
      {"critic", [](Name name) { regression(name, {4, 64, 64, 1}, 100); }},
      {"critic-wide", [](Name name) { regression(name, {17, 256, 256, 1}, 256); }},
      {"tiny", [](Name name) { regression(name, {2, 16, 16, 2}, 32); }},
      {"tiny-odd", [](Name name) { regression(name, {3, 10, 1}, 20); }},
      {"lstm", [](Name name) { lstm(name, 32, 64, 50, 16); }},
      {"lstm-narrow", [](Name name) { lstm(name, 5, 24, 30, 8); }},
      {"policy", [](Name name) { policy(name, {16, 64, 64, 4}); }},
      {"policy-wide", [](Name name) { policy(name, {48, 128, 128, 12}); }},
      // Steps that are also timed beside LibTorch.
      {"mlp-digits", [](Name name) { classification(name, {64, 64, 10}, 32); }},
      {"mlp-mnist", [](Name name) { classification(name, {784, 128, 10}, 64); }},
      {"mlp-wide", [](Name name) { classification(name, {784, 512, 512, 10}, 256); }},
  };
  for (const auto& [name, job] : jobs) {
    bool is_wanted = count == 1;
    for (int i = 1; i < count; ++i) is_wanted = is_wanted || std::string(arguments[i]) == name;
    if (is_wanted) job(name);
  }
}
