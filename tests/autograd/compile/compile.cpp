// What a compiled function does when things change between its calls.

#include <cstdlib>
#include <sstream>
#include <thread>

#include "../../support/checks.hpp"

namespace test {
namespace {

constexpr int kCallsToReplay = 5;

nn::Sequential make_net() {
  manual_seed(3);
  nn::Sequential net{nn::Linear(6, 40),  nn::BatchNorm1d(40), nn::Tanh(),       nn::Dropout(0.25),
                     nn::Linear(40, 40), nn::GELU(),          nn::Linear(40, 3)};
  net.to(device());
  return net;
}

Tensor train(nn::Sequential& net, optim::Optimizer& optimizer, const Tensor& x, const Tensor& y) {
  optimizer.zero_grad();
  Tensor loss = nn::cross_entropy(net(x), y);
  loss.backward();
  nn::clip_grad_norm_(net.parameters(), 0.5);
  optimizer.step();
  return loss;
}

Tensors values_of(const StateDict& state) {
  Tensors values;
  for (const auto& [name, tensor] : state) values.push_back(tensor);
  return values;
}

/// Trains plainly and compiled, with `between` before each step, and compares all that the two runs leave.
template <class Optimizer = optim::AdamW>
int64_t check_training(const std::function<void(int, nn::Sequential&, Optimizer&)>& between, int steps = 24) {
  const auto compiled = compile(train);
  Tensors outcomes[2];
  for (const bool compiles : {false, true}) {
    nn::Sequential net = make_net();
    Optimizer optimizer(net.parameters(), {.lr = 0.01});
    Tensors& outcome = outcomes[compiles ? 1 : 0];
    for (int i = 0; i < steps; ++i) {
      between(i, net, optimizer);
      const Tensor x = randn({emulated() ? 8 : 96, 6}, here(net.parameters()[0].dtype())),
                   y = randint(3, {x.size(0)}, here());
      // Kept, so that each batch is at another address, and no call is recorded to tell it from a global.
      outcome.insert(outcome.end(), {x, y});
      outcome.push_back((compiles ? compiled(net, optimizer, x, y) : train(net, optimizer, x, y)).detach());
    }
    for (const Tensor& parameter : net.parameters()) outcome.push_back(parameter.grad());
    for (const Tensor& value : values_of(net.state_dict())) outcome.push_back(value);
    for (const Tensor& value : values_of(optimizer.state_dict())) outcome.push_back(value);
    outcome.push_back(rand({2}));
  }
  CHECK(identical(outcomes[1], outcomes[0]));
  return compiled.replays();
}

TEST_CASE("compile: a training run is the plain one, bit for bit") {
  const auto nothing = [](int, nn::Sequential&, optim::Optimizer&) {};
  CHECK(check_training<optim::AdamW>(nothing) == 20);
  CHECK(check_training<optim::SGD>(nothing, 6) == 3);
  CHECK(check_training<optim::RMSprop>(nothing, 6) == 3);
}

TEST_CASE("compile: new weights, state, rates and seeds are used") {
  StateDict weights, state;
  CHECK(check_training<optim::AdamW>([&](int i, nn::Sequential& net, optim::AdamW& optimizer) {
          optimizer.set_lr(0.01 / (1 + i));
          if (i == 5) weights = net.state_dict(), state = optimizer.state_dict();
          if (i == 8) manual_seed(11);
          if (i == 10) net.load_state_dict(weights), optimizer.load_state_dict(state);
        }) >= 14);
}

TEST_CASE("compile: a mode, a frozen parameter or a conversion gives a new recording") {
  CHECK(check_training<optim::AdamW>(
            [](int i, nn::Sequential& net, optim::AdamW& /*optimizer*/) {
              if (i == 6) net[3].eval();
              if (i == 12) net[0].set_requires_grad(false);
              if (i == 18) net.to(DType::f64);
              if (i == 24) net.train();
            },
            30) >= 12);
}

TEST_CASE("compile: shapes, layouts, dtypes, numbers and the grad mode give new recordings") {
  const auto f = [](const Tensor& x, double scale, int64_t axis) {
    return sum(x * scale, axis) + (is_grad_enabled() ? 1 : 0);
  };
  const auto compiled = compile(f);
  for (int round = 0; round < kCallsToReplay; ++round) {
    const Tensor square = randn({4, 4}, here());
    for (const Tensor& x : {square, square.T(), square.to(DType::f64), randn({2, 8}, here()), square[0].expand({4, 4}),
                            square.to(Device::cpu())}) {
      for (const double scale : {2.0, -0.5}) CHECK(identical({compiled(x, scale, 0)}, {f(x, scale, 0)}));
      CHECK(identical({compiled(x, 2.0, 1)}, {f(x, 2, 1)}));
      const NoGrad guard;
      CHECK(identical({compiled(x, 2.0, 0)}, {f(x, 2, 0)}));
    }
  }
  CHECK(compiled.replays() >= 24 * (kCallsToReplay - 2));
  const int64_t before = compiled.replays();
  for (int i = 0; i < 600; ++i) CHECK(compiled(ones({1}), i + 0.5, 0).item() == i + 1.5);
  CHECK(compiled.replays() == before);
}

Tensor global_table;

TEST_CASE("compile: arguments that share memory") {
  const auto f = [](const Tensor& a, const Tensor& b) {
    const Tensor before = b * 2;
    a += 1;
    return before + b + global_table.slice(0, 0, b.size(0));
  };
  const auto compiled = compile(f);
  global_table = zeros({5000}, here());
  for (const auto& [a_start, b_start, a_is_global] :
       {std::tuple{0, 4096, false}, {0, 0, false}, {1, 0, false}, {0, 7, false}, {0, 0, true}, {0, 4096, false}}) {
    for (int call = 0; call < kCallsToReplay; ++call) {
      Tensors outcomes[2];
      const Tensor start = randn({8192}, here());
      for (const bool compiles : {false, true}) {
        global_table.fill_(call);
        const Tensor data = start.clone(), b = data.slice(0, b_start, b_start + 4096);
        const Tensor a = (a_is_global ? global_table : data).slice(0, a_start, a_start + 4096);
        outcomes[compiles ? 1 : 0] = {compiles ? compiled(a, b) : f(a, b), data, global_table.clone()};
      }
      CHECK(identical(outcomes[1], outcomes[0]));
    }
  }
  CHECK(compiled.replays() > 6);
  global_table = Tensor();
}

TEST_CASE("compile: an argument that is also a global is told apart from it") {
  global_table = make({1., 2.});
  const auto compiled = compile([](const Tensor& x) { return x - global_table; });
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(compiled(global_table), {0, 0}));
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(compiled(make({5., 5.})), {4, 3}));
  global_table += 1;
  CHECK(equal(compiled(make({5., 5.})), {3, 2}));
  CHECK(equal(compiled(global_table), {0, 0}));
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(compiled(make({5., 5.})), {3, 2}));
  global_table = make({0., 0.});
  CHECK_ERROR(compiled(make({5., 5.})), "differ in sub");

  global_table = arange(40, here());
  const auto mixes =
      compile([](const Tensor& x) { return x - global_table[0] + 2 * global_table[1] + global_table[19]; });
  for (int i = 0; i < 40; ++i) CHECK(mixes(global_table[i]).item() == i + 21);
  global_table = Tensor();
}

TEST_CASE("compile: a kept result stays, and has no history") {
  const auto compiled =
      compile([](const Tensor& w, const Tensor& x) -> Tensors { return {w * x, w, x > 0, Tensor()}; });
  const Tensor w = leaf({1., 2.});
  std::vector<Tensors> kept;
  for (int call = 0; call < kCallsToReplay; ++call) {
    kept.push_back(compiled(w, make({1., 1.})));
    CHECK_ERROR(kept.back()[0].sum().backward(), "no history");
    CHECK_ERROR(grad(sum(kept.back()[0] + w), w), "no history");
    CHECK(!kept.back()[2].requires_grad());
    const NoGrad guard;
    w += 1;
  }
  for (int call = 0; call < kCallsToReplay; ++call) {
    CHECK(equal(kept[call][0], {1 + call, 2 + call}));
    CHECK(equal(kept[call][1], {1 + call, 2 + call}));
    CHECK(!kept[call][3].defined());
  }
  CHECK(compiled.replays() > 0);
  CHECK(!w.grad().defined());
}

TEST_CASE("compile: gradients add up, and one that is kept stays") {
  const auto add = compile([](const Tensor& w, const Tensor& x) { sum(w * x).backward(); });
  const auto replace = compile([](const Tensor& w, const Tensor& x) { w.zero_grad(), sum(w * x).backward(); });
  const Tensor w = leaf({1., 1.});
  for (int call = 1; call <= 8; ++call) {
    add(w, make({1., 2.}));
    CHECK(equal(w.grad(), {call, 2 * call}));
  }
  Tensors kept;
  for (int call = 0; call < 16; ++call) {
    replace(w, full({2}, call + 0., here()));
    if (call > 6) kept.push_back(w.grad());
  }
  for (int call = 7; const Tensor& gradient : kept) CHECK(equal(gradient, full({2}, call++)));
  CHECK(add.replays() > 0);
  CHECK(replace.replays() > 8);

  // What lies before an argument gets its gradient too.
  w.zero_grad();
  for (int call = 0; call < kCallsToReplay; ++call) add(w * 2, make({1., 1.}));
  CHECK(equal(w.grad(), {2 * kCallsToReplay, 2 * kCallsToReplay}));
}

TEST_CASE("compile: a buffer that is assigned to, and a hook that is added") {
  struct Average : nn::Module {
    Tensor mean = buffer("mean", zeros({2}, here())), gain = parameter("gain", ones({2}, here()));
  } average;
  const auto compiled = compile([](Average& a, const Tensor& x) {
    a.mean = 0.5 * a.mean + x;
    return grad(sum(a.gain * a.mean), a.gain);
  });
  double expected = 0;
  for (int call = 0; call < 12; ++call) {
    if (call == 6) average.gain.register_hook([](const Tensor& g) { return -g; });
    expected = 0.5 * expected + call;
    CHECK(equal(compiled(average, full({2}, call + 0., here())), full({2}, call < 6 ? expected : -expected)));
    CHECK(equal(average.state_dict().at("mean"), full({2}, expected)));
  }
  CHECK(compiled.replays() == 8);
}

TEST_CASE("compile: reading a value throws in the first call") {
  const Tensor x = make({1., -2.});
  CHECK_ERROR(compile([](const Tensor& a) { return a * a.sum().item(); })(x), "with item");
  CHECK_ERROR(compile([](const Tensor& a) { return a * a.to(Device::cpu()).data<float>()[0]; })(x), "with data");
  CHECK_ERROR(compile([](const Tensor& a) { return a * a.to_vector<float>()[0]; })(x), "with to_vector");
  CHECK_ERROR(compile([](const Tensor& a) { std::ostringstream() << a; })(x), "printing");
  CHECK_ERROR(compile([](const Tensor& a) { return a(a > 0); })(x), "mask index");
  CHECK_ERROR(compile([] { return ones({}) * rand({}).item(); })(), "with item");
  CHECK_ERROR(compile([](const Tensor& a) { from_blob(std::array<float, 2>().data(), {2}).copy_(a); })(x), "from_blob");

  // What depends on no argument is the same in every call.
  const auto constants = compile([](const Tensor& a) {
    const Tensor table = tensor({3., 4.});
    const Tensor first = a * table.to(a.device());
    table.mutable_data<float>()[0] = 10;
    return first + table.to(a.device()) * table.sum().item();
  });
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(constants(x * call), {3 * call + 140, -8 * call + 56}));
  CHECK(constants.replays() > 0);
}

TEST_CASE("compile: a bad label or index throws as in a plain call, and changes no weight") {
  nn::Sequential net = make_net();
  optim::Adam optimizer(net.parameters());
  const auto step = compile(train);
  const Tensor x = randn({4, 6}, here());
  const Tensor y = make({0, 1, 2, 1});
  for (int call = 0; call < kCallsToReplay; ++call) step(net, optimizer, x, y);
  CHECK(step.replays() > 0);
  Tensors before;
  for (const Tensor& parameter : net.parameters()) before.push_back(parameter.detach().clone());
  CHECK_ERROR(step(net, optimizer, x, y.copy_(make({0, 1, 7, 1}))),
              "cross_entropy: index 7 at position 2 is out of range");
  CHECK(identical(net.parameters(), before));

  const auto pick = compile([](const Tensor& a, const Tensor& rows) { return a(rows); });
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(pick(x, make({call - 2})), x[call - 2].unsqueeze(0)));
  CHECK_ERROR(pick(x, make({4})), "index 4 is out of range for axis 0");
  const auto invert = compile([](const Tensor& a) { return linalg::inverse(a); });
  for (int call = 1; call < kCallsToReplay; ++call) CHECK(close(invert(eye(2) * call), eye(2) / call));
  CHECK_ERROR(invert(zeros({2, 2})), "singular");
}

TEST_CASE("compile: the gradient of cumprod is replayed, with or without zeros") {
  const auto slope = [](const Tensor& values) {
    const Tensor x = values.detach().set_requires_grad(true);
    return grad(square(cumprod(x, 1)).sum(), x);
  };
  const auto compiled = compile(slope);
  for (int call = 0; call < 2 * kCallsToReplay; ++call) {
    const Tensor x = randn({3, 6, 2}, here());
    if (call % 3 == 2) x(all(), 2) = 0;
    CHECK(equal(compiled(x), slope(x)));
  }
  CHECK(compiled.replays() > 0);
}

TEST_CASE("compile: an error leaves what a plain call leaves, and can be caught inside" *
          doctest::skip(device().is_cuda())) {
  struct Net : nn::Module {
    nn::Embedding& table = add("table", nn::Embedding(4, 3));
    nn::BatchNorm1d& norm = add("norm", nn::BatchNorm1d(3));
    Tensor calls = buffer("calls", zeros({}));
  };
  const auto f = [](Net& net, const Tensor& rows, const Tensor& labels) {
    net.calls = net.calls + 1;
    sum(net.table.parameters()[0] * rand({3})).backward();
    const Tensor scores = nn::dropout(net.norm(net.table(rows)), 0.5, true);
    try {
      return nn::cross_entropy(scores, labels) + rand({});
    } catch (const Error&) {
      return zeros({});
    }
  };
  const auto compiled = compile(f);
  Tensors outcomes[2];
  for (const bool compiles : {false, true}) {
    manual_seed(1);
    Net net;
    Tensors& outcome = outcomes[compiles ? 1 : 0];
    const Tensor rows = make({0, 1, 2}), labels = make({0, 1, 2});
    const auto call = [&] { return compiles ? compiled(net, rows, labels) : f(net, rows, labels); };
    for (int i = 0; i < 12; ++i) {
      rows[1] = i == 6 ? 9 : 1, labels[1] = i == 8 ? 9 : 1;
      if (i == 6) CHECK_ERROR(call(), "In layer 'table'");
      if (i != 6) outcome.push_back(call().detach());
    }
    for (const Tensor& value : values_of(net.state_dict())) outcome.push_back(value);
    outcome.push_back(net.parameters()[0].grad());
  }
  CHECK(identical(outcomes[1], outcomes[0]));
  CHECK(compiled.replays() == 7);
}

TEST_CASE("compile: buffers that take each other's tensors, and the mode of a plain member") {
  struct Delay : nn::Module {
    Tensor last = buffer("last", zeros({2}, here())), before = buffer("before", zeros({2}, here()));
    nn::Dropout dropout{1.0};
  } delay;
  const auto compiled = compile([](Delay& d, const Tensor& x) {
    Tensor result = d.before + d.dropout(x) * 100;
    d.before = d.last, d.last = x[1].expand({2});
    return result;
  });
  for (int call = 0; call < 20; ++call) {
    delay.dropout.train(call < 10 || call == 17);
    const double now = call, delayed = std::max(call - 2, 0);
    CHECK(equal(compiled(delay, full({2}, now, here())),
                full({2}, delayed + (delay.dropout.is_training() ? 0 : 100 * now))));
  }
  CHECK(compiled.replays() > 8);
}

double global_scale = 1;
Tensor global_result;

TEST_CASE("compile: host state that changes is caught") {
  const Tensor x = ones({1}, here());
  const auto counts = compile([](const Tensor& a) { return a * ++global_scale; });
  CHECK_ERROR((counts(x), counts(x), counts(x)), "differ in mul");
  const auto keeps = compile([](const Tensor& a) { global_result = a + 1; });
  CHECK_ERROR((keeps(x), keeps(x)), "keeps a tensor");

  const auto sets_up = compile([](const Tensor& a) {
    if (global_result.numel() == 1) global_result = ones({2}, here()) * 3;
    return a + global_result;
  });
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(sets_up(x), {4, 4}));
  CHECK(sets_up.replays() > 0);
  global_result = Tensor();

  const auto reads = compile([](const Tensor& a) { return exp(a) / global_scale; });
  const Tensor host = ones({1});
  for (int call = 0; call < 5000; ++call) reads(host);
  CHECK(reads.replays() > 4980);
  global_scale = 7;
  const auto at_most_1024_calls = [&] {
    for (int call = 0; call < 1024; ++call) reads(host);
  };
  CHECK(throws(at_most_1024_calls, "differ in div"));
}

optim::SGD* global_optimizer = nullptr;

TEST_CASE("compile: what cannot be replayed runs as a plain call, or throws") {
  const auto seeds = compile([] { return manual_seed(5), rand({3}, here()); });
  const Tensor first = seeds();
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(seeds(), first));
  CHECK(seeds.program() == "not replayed, since it sets the random state\n");

  const Tensor w = leaf({1.});
  optim::SGD optimizer({w});
  global_optimizer = &optimizer;
  CHECK_ERROR(compile([](const Tensor& a) { a.sum().backward(), global_optimizer->step(); })(w),
              "not one of its arguments");

  setenv("REEL_COMPILE", "0", 1);
  const auto off = compile([](const Tensor& a) { return a * a.item(); });
  unsetenv("REEL_COMPILE");
  for (int call = 0; call < kCallsToReplay; ++call) CHECK(equal(off(make({call})), {call * call}));
  CHECK(off.replays() == 0);
}

TEST_CASE("compile: a resumed run is bit-identical") {
  const Folder folder;
  const std::string path = folder.path() + "/run.safetensors";
  Tensors ends[2];
  for (const bool resumes : {false, true}) {
    nn::Sequential net = make_net();
    optim::Adam optimizer(net.parameters());
    const auto step = compile(train);
    if (resumes) load_checkpoint(path, net, optimizer);
    for (int i = resumes ? 7 : 0; i < 14; ++i) {
      if (i == 7 && !resumes) save_checkpoint(path, net, optimizer);
      const Tensor x = randn({emulated() ? 8 : 256, 6}, here());
      step(net, optimizer, x, randint(3, {x.size(0)}, here()));
    }
    ends[resumes ? 1 : 0] = values_of(net.state_dict());
  }
  CHECK(identical(ends[1], ends[0]));
}

TEST_CASE("compile: inference sees each change of the weights, on several threads") {
  nn::Sequential net = make_net();
  net.eval();
  const auto infer = [](const nn::Sequential& model, const Tensor& x) {
    const NoGrad guard;
    return model(x);
  };
  const Tensor x = randn({5, 6}, here());
  std::vector copies(emulated() ? 1 : 3, compile(infer));
  for (int round = 0; round < 3; ++round) {
    const Tensor expected = infer(net, x);
    std::vector<std::thread> threads;
    threads.reserve(copies.size());
    for (const auto& own : copies) {
      threads.emplace_back([&] {
        for (int call = 0; call < 20; ++call) CHECK(equal(own(net, x), expected));
      });
    }
    for (std::thread& thread : threads) thread.join();
    const NoGrad guard;
    if (round == 0) net.parameters()[0] *= 2;
    if (round == 1) net.parameters()[4][1].fill_(0.5);
  }
  CHECK(copies[0].replays() > 50);
}

TEST_CASE("compile: derivatives, vmap, recompute and other compiled functions inside") {
  const auto f = [](const Tensor& w, const Tensor& xs) -> Tensors {
    static const auto inner = compile([](const Tensor& a) { return sin(a); });
    const auto loss = [&](const Tensor& x) { return sum(tanh(matmul(w, x)) * make({1., 2., 3.})); };
    const Tensor again = recompute([](const Tensor& a) { return nn::dropout(exp(a), 0.5, true); }, w);
    return {vmap([&](const Tensor& x) { return grad(loss(x), w); }, xs), hessian(loss, xs[0]),
            jacobian([&](const Tensor& x) { return matmul(w, x); }, xs[1]), inner(xs), grad(sum(again), w)};
  };
  const auto compiled = compile(f);
  for (int call = 0; call < kCallsToReplay; ++call) {
    const Tensor w = randn({3, 5}, here({}, true)), xs = randn({7, 5}, here());
    const RandomState state = random_state();
    const Tensors expected = f(w, xs);
    set_random_state(state);
    CHECK(identical(compiled(w, xs), expected));
  }
  CHECK_MESSAGE(compiled.replays() == kCallsToReplay - 2, compiled.program());
}

TEST_CASE("compile: the printed program shows what the passes did") {
  const auto text_of = [](auto f, const Tensor& x) {
    const auto compiled = compile(f);
    compiled(x), compiled(x);
    return compiled.program();
  };
  CHECK(text_of([](const Tensor& x) { return (void)exp(x), x * (ones({8}) + 2); }, ones({8})) ==
        "r0 = mul(x0, 3)  f32 (8)\n");
  CHECK(text_of([](const Tensor& x) { return x * x + x - 2 * x; }, ones({})) == "scalars: 2 f32 operations\n");
  const auto large_constant = [](const Tensor& x) { return sum(x * arange(9 << 20)); };
  CHECK(text_of(large_constant, ones({})).find("iota") != std::string::npos);
  CHECK(text_of([](const Tensor& x) { return exp(x * 2); }, ones({4096})).starts_with("fused: 4096 rows"));
}

}  // namespace
}  // namespace test
