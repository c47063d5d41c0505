// Each random program gives the right gradient or throws, the same on every device and at every thread count.

#include "../support/checks.hpp"
#include "random_program.hpp"

namespace test {
namespace {

/// REEL_TEST_PROGRAMS asks for a longer run.
int program_count() {
  const char* given = std::getenv("REEL_TEST_PROGRAMS");
  return given ? std::stoi(given) : (emulated() ? 30 : 200);
}

TEST_CASE("random programs give the right gradient or throw") {
  int threw = 0, passed = 0, passed_with_writes = 0;
  for (int seed = 0; seed < program_count(); ++seed) {
    INFO("seed ", seed);
    const RandomProgram program(seed, 3);
    const Tensor exact = program.outcome(DType::f64, Device::cpu());
    CHECK(program.outcome(DType::f64, device()).defined() == exact.defined());
    threw += exact.defined() ? 0 : 1;
    if (!exact.defined()) continue;
    CHECK(close(program.outcome(DType::f64, device()), exact, 1e-12, 1e-13));
    CHECK(close(program.outcome(DType::f32, device()), exact, 1e-5, 1e-5));

    // gradcheck turns the reuse of buffers off, and so does a recorded backward pass.
    const Tensors leaves = program.inputs(DType::f64, Device::cpu());
    const Tensors recorded = grad(program(leaves), leaves, {.create_graph = true});
    CHECK(close(cat({recorded[0].flatten(), recorded[1].flatten(), recorded[2].flatten()}),
                exact.slice(0, 1, exact.numel()), 1e-12, 1e-13));
    const GradcheckReport report = gradcheck(program, leaves, {.order = seed % 4 == 0 ? 2 : 1});
    CHECK_MESSAGE(report.verdict != Verdict::fail, report);
    passed += report ? 1 : 0;
    passed_with_writes += report && program.writes() > 0 ? 1 : 0;
  }
  CHECK(passed > program_count() / 2);
  CHECK(passed_with_writes > program_count() / 4);
  CHECK(threw < program_count() * 2 / 5);  // These overwrite the very elements that an op has saved.
}

TEST_CASE("random programs repeat bit for bit, and agree across thread counts" * doctest::skip(device().is_cuda())) {
  const int before = get_num_threads();
  int compared = 0;
  for (int seed = 0; seed < program_count() / 20; ++seed) {
    INFO("seed ", seed);
    const RandomProgram program(seed, 53);
    set_num_threads(1);
    const Tensor alone = program.outcome(DType::f64, Device::cpu());
    if (!alone.defined()) continue;
    set_num_threads(3);
    const Tensor shared = program.outcome(DType::f64, Device::cpu());
    CHECK(allclose(shared, alone, 1e-10, 1e-14));
    CHECK(allclose(program.outcome(DType::f64, Device::cpu()), shared, 0, 0));
    ++compared;
  }
  set_num_threads(before);
  CHECK(compared > 0);
}

}  // namespace
}  // namespace test
