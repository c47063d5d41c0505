// Every op and the random programs, through compile and vmap.

#include <set>

#include "../../tensor/program/passes.hpp"
#include "../support/op_table.hpp"
#include "random_program.hpp"

namespace test {
namespace {

// A compiled function captures nothing, so it finds what to run here.
const Function* subject = nullptr;

/// The result, and the gradients of the inputs that require one.
Tensors with_gradients(const Tensors& inputs) {
  const Tensor result = (*subject)(inputs);
  Tensors all{result.detach()}, wanted;
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) wanted.push_back(input);
  }
  if (!result.requires_grad()) return all;
  for (const Tensor& gradient :
       grad(result, wanted, {.grad_outputs = {cos(result.detach())}, .materialize_grads = true})) {
    all.push_back(gradient);
  }
  return all;
}

Tensors draw_all(const Inputs& inputs, DType dtype, int64_t samples = 0) {
  Tensors drawn;
  for (Input input : inputs) {
    if (samples > 0) input.shape = input.shape.inserting(0, samples);
    const Tensor x = draw(input).to(device());
    drawn.push_back(is_float(x.dtype()) ? x.to(dtype).set_requires_grad(input.kind == Input::variable) : x);
  }
  return drawn;
}

/// Returns how many of the calls were replays.
int64_t check_replays(const Function& function, const std::function<Tensors()>& next_inputs) {
  subject = &function;
  const auto compiled = compile(with_gradients);
  for (int call = 0; call < 4; ++call) {
    const Tensors inputs = next_inputs();
    const RandomState state = random_state();
    const Tensors expected = with_gradients(inputs);
    set_random_state(state);
    CHECK_MESSAGE(identical(compiled(inputs), expected), compiled.program());
  }
  return compiled.replays();
}

void check_mapped(const Function& function, const Tensors& inputs) {
  subject = &function;
  std::vector<Tensors> columns;
  const RandomState state = random_state();
  for (int64_t i = 0; i < inputs[0].size(0); ++i) {
    Tensors sample;
    for (const Tensor& input : inputs) sample.push_back(input[i]);
    const Tensors results = with_gradients(sample);
    columns.resize(results.size());
    for (std::size_t k = 0; k < results.size(); ++k) columns[k].push_back(results[k]);
  }
  set_random_state(state);
  const Tensors mapped = vmap(with_gradients, inputs);
  REQUIRE(mapped.size() == columns.size());
  for (std::size_t k = 0; k < mapped.size(); ++k) CHECK(close(mapped[k], stack(columns[k]), 1e-12, 1e-12));
}

TEST_CASE("compile replays every op of the table, bit for bit") {
  int64_t rows = 0, replayed = 0;
  for (const auto& entry : op_table()) {
    const Row& row = entry.second;
    std::set<int64_t> sizes{typical_size(row)};
    if (!emulated()) sizes.insert({row.sizes.front(), row.sizes.back(), std::max(row.large, row.sizes.back())});
    for (const int64_t n : sizes) {
      INFO(row.name, ", n = ", n);
      manual_seed(n);
      const DType dtype = n == typical_size(row) ? DType::f64 : DType::f32;
      const int64_t replays = check_replays(row.call, [&] { return draw_all(row.inputs(n), dtype); });
      ++rows;
      replayed += replays == 2 ? 1 : 0;
    }
  }
  // The others choose their way by values or set the seed, and so run as plain calls.
  CHECK(replayed > rows * 19 / 20);
}

TEST_CASE("vmap of every op of the table equals a loop") {
  for (const auto& entry : op_table()) {
    const Row& row = entry.second;
    INFO(row.name);
    manual_seed(1);
    const Inputs inputs = row.inputs(typical_size(row));
    const Tensors all = draw_all(inputs, DType::f64, 5);
    check_mapped(row.call, all);
    for (std::size_t mapped = 0; mapped < all.size() && all.size() > 1 && !emulated(); ++mapped) {
      INFO("only input ", mapped, " is mapped");
      Tensors shared = draw_all(inputs, DType::f64);
      check_mapped([&](const Tensors& x) { return shared[mapped] = x[0], row.call(shared); }, {all[mapped]});
    }
  }
}

TEST_CASE("random programs replay bit for bit, with any pass off") {
  using program::Passes;
  constexpr bool Passes::* kSwitches[] = {&Passes::prune,    &Passes::fold,    &Passes::pack,
                                          &Passes::simplify, &Passes::chain,   &Passes::rectify,
                                          &Passes::fuse,     &Passes::scalars, &Passes::place};
  int compared = 0, replayed = 0;
  for (int seed = 0; seed < (emulated() ? 12 : 240); ++seed) {
    INFO("seed ", seed);
    // The sizes are those of the scalar operations, of ordinary calls, and of regions on one thread and on several.
    const RandomProgram random(seed, emulated() ? 3 : std::array{1, 3, 3, 20, 48}[seed % 5]);
    const DType dtype = seed % 2 == 0 ? DType::f32 : DType::f64;
    if (!random.outcome(dtype, device()).defined()) continue;
    const Threads threads(1 + seed % 3);
    program::enabled_passes() = {};
    if (seed % 13 < 9) program::enabled_passes().*kSwitches[seed % 13] = false;
    const auto moved_inputs = [&] {
      Tensors inputs = random.inputs(dtype, device());
      for (Tensor& x : inputs) x = (x.detach() * (1 + rand_like(x) / 8)).set_requires_grad();
      return inputs;
    };
    try {
      replayed += check_replays(random, moved_inputs) > 0 ? 1 : 0;
      ++compared;
    } catch (const Error& error) {
      CHECK(std::string(error.what()).find("mask index") != std::string::npos);
    }
  }
  program::enabled_passes() = {};
  CHECK(compared > (emulated() ? 3 : 100));
  CHECK(replayed > compared * 3 / 4);
}

TEST_CASE("networks of many sizes replay bit for bit, through second derivatives" * doctest::skip(emulated())) {
  std::mt19937 random(1);
  const auto size = [&] { return std::array<int64_t, 11>{1, 2, 3, 5, 16, 20, 33, 64, 100, 130, 600}[random() % 11]; };
  const Function network = [](const Tensors& in) {
    const Tensor hidden = sin(nn::linear(in[0], in[1], in[2])), y = nn::linear(tanh(hidden) * hidden, in[3]);
    const Tensor slope = grad(sum(y), in[0], {.create_graph = true});
    return (y / (1 + square(slope).sum(-1, true)) - slope(all(), range(0, 1))) * 0.5;
  };
  const Function rectified = [](const Tensors& in) {
    return nn::relu(nn::linear(nn::relu(nn::linear(in[0], in[1], in[2])), in[3])) + 1;
  };
  for (int seed = 0; seed < 240; ++seed) {
    const int64_t rows = size() + random() % 300, inputs = size(), width = size(), outputs = size();
    INFO(rows, " rows of ", inputs, "-", width, "-", outputs);
    const Threads threads(1 + seed % 3);
    const Inputs shapes{{{rows, inputs}}, {{width, inputs}}, {{width}}, {{outputs, width}}};
    CHECK(check_replays(seed % 5 < 3 ? network : rectified,
                        [&] { return draw_all(shapes, seed % 2 == 0 ? DType::f32 : DType::f64); }) == 2);
  }
}

TEST_CASE("vmap of random programs equals a loop") {
  for (int seed = 0; seed < (emulated() ? 8 : 150); ++seed) {
    INFO("seed ", seed);
    const RandomProgram random(seed, 3);
    if (!random.outcome(DType::f64, device()).defined()) continue;
    Tensors inputs = random.inputs(DType::f64, device());
    // All samples lie near the first, so that the same elements are masked, and no other write spoils a saved value.
    for (Tensor& x : inputs)
      x = (x.detach() * (1 + 1e-5 * rand(x.shape().inserting(0, 6), here()))).set_requires_grad();
    check_mapped([&](const Tensors& x) { return random({x[0].clone(), x[1].clone(), x[2].clone()}); }, inputs);
  }
}

}  // namespace
}  // namespace test
