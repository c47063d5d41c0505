// How fast data::parse_csv reads tables of several kinds, each about 16 MB. It uses one thread.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <reel/reel.hpp>
#include <string>

namespace {

using namespace reel;

/// Rows of `columns` random numbers below `scale`, printed with `digits` decimals, and then a class name.
std::string make_table(int64_t columns, double scale, int digits) {
  std::string text;
  for (int64_t column = 0; column < columns; ++column) text += "x,";
  text += "kind\n";
  while (text.size() < 16'000'000) {
    for (const double value : (rand({columns}, {DType::f64}) * scale).to_vector<double>()) {
      char cell[40];
      text.append(cell, std::snprintf(cell, sizeof(cell), "%.*f,", digits, value));
    }
    text += rand({}).item() < 0.5 ? "setosa\n" : "virginica\n";
  }
  return text;
}

void parse(benchmark::State& state, int64_t columns, double scale, int digits, bool decimal_comma) {
  std::string text = make_table(columns, scale, digits);
  if (decimal_comma) {
    std::ranges::replace(text, ',', ';');
    std::ranges::replace(text, '.', ',');
  }
  for ([[maybe_unused]] const auto round : state) benchmark::DoNotOptimize(data::parse_csv(text));
  state.counters["MB"] = {static_cast<double>(text.size()) / 1e6, benchmark::Counter::kIsIterationInvariantRate};
}

BENCHMARK_CAPTURE(parse, 6_decimals, 20, 10, 6, false);
BENCHMARK_CAPTURE(parse, 6_decimals_after_a_comma, 20, 10, 6, true);
BENCHMARK_CAPTURE(parse, 16_decimals, 20, 10, 16, false);
BENCHMARK_CAPTURE(parse, 4_short_columns, 4, 10, 1, false);
BENCHMARK_CAPTURE(parse, 784_pixels, 784, 255, 0, false);

}  // namespace

BENCHMARK_MAIN();
