// Lesson 12: choosing the step of a finite difference.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <reel/reel.hpp>

#include "../plot.hpp"

using namespace reel;

namespace {

// Two estimates of the slope of sin.
Tensor one_sided(const Tensor& x, double h) { return (sin(x + h) - sin(x)) / h; }
Tensor central(const Tensor& x, double h) { return (sin(x + h) - sin(x - h)) / (2 * h); }

struct Best {
  double step, error;
};

// Tries steps from 1e-16 to 1, and adds their errors to the chart.
Best try_steps(const char* name, Tensor (*estimate)(const Tensor&, double), DType dtype, examples::Chart& chart) {
  // At a single point, rounding errors can cancel by luck. The mean of many points gives a smooth curve.
  const Tensor x = (0.2 + rand({200}, {.dtype = DType::f64})).to(dtype), exact = cos(x.to(DType::f64));
  examples::Series curve{name};
  for (int quarters = -64; quarters <= 0; ++quarters) {
    curve.x.push_back(quarters / 4.0);
    curve.y.push_back(abs(estimate(x, std::pow(10, quarters / 4.0)) - exact).mean().item());
  }
  chart.series.push_back(curve);

  const auto least = std::min_element(curve.y.begin(), curve.y.end());
  const Best best{std::pow(10, curve.x[least - curve.y.begin()]), *least};
  std::printf("%-14s best step %.0e, error %.0e\n", name, best.step, best.error);
  return best;
}

}  // namespace

int main() {
  examples::Chart chart{.title = "Rounding spoils a small step, and curvature a large one",
                        .x_label = "log10 of the step",
                        .y_label = "error of the slope",
                        .log_y = true};
  const Best rough = try_steps("one-sided, f64", one_sided, DType::f64, chart);
  const Best fine = try_steps("central, f64", central, DType::f64, chart);
  const Best narrow = try_steps("central, f32", central, DType::f32, chart);
  examples::write_file("step_size.svg", examples::to_svg(chart));

  const bool as_predicted = fine.step > 1e-6 && fine.step < 1e-4 && rough.step > 1e-9 && rough.step < 1e-7;
  return as_predicted && fine.error < rough.error / 100 && narrow.error > 1e4 * fine.error ? 0 : 1;
}
