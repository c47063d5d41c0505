// Counts gradcheck's verdicts on custom ops, each with a right backward and with one planted bug.
// Usage: gradcheck_rates [seeds = 1]

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <reel/reel.hpp>
#include <sstream>
#include <string>
#include <vector>

using namespace reel;
using nn::sigmoid;

namespace {

// What a backward sees: the inputs x and w, which are matrices of one shape, the result y and its gradient g.
struct Step {
  Tensor x, w, y, g;
  bool bug;
};

struct Case {
  const char* name;
  int inputs;
  Tensor (*forward)(const Tensors&);
  Tensors (*backward)(const Step&);
};

using In = const Tensors&;
using S = const Step&;

Tensor row_sum(const Tensor& t) { return t.sum(1, true); }
Tensor length(const Tensor& t) { return sqrt(row_sum(square(t))); }
Tensor centre(const Tensor& t, int axis) { return t - t.mean(axis, true); }
Tensor rms(const Tensor& t, int axis) { return sqrt(square(t).mean(axis, true) + 1e-5); }
Tensor soft(const Tensor& t) { return log1p(exp(t)); }
Tensor gelu_tanh(const Tensor& x) { return tanh(0.7978845608 * (x + 0.044715 * x * x * x)); }
Tensor head(const Tensor& t) { return slice(t, 1, 0, t.size(1) - 1); }
Tensor scores(const Tensor& x) { return softmax(matmul(x, x.T()) / std::sqrt(x.size(1))); }
Tensor discount(const Tensor& x) {
  Tensors h = unbind(x, 1);
  for (std::size_t i = 1; i < h.size(); ++i) h[i] = h[i] + 0.9 * h[i - 1];
  return stack(h, 1);
}
Tensor equilibrium(In in) {
  Tensor y = zeros_like(in[0]);
  for (int i = 0; i < 30; ++i) y = tanh(0.3 * y + in[0]);
  return y;
}
Tensor newton_root(In in) {
  const Tensor a = 1 + square(in[0]);
  Tensor y = a;
  for (int i = 0; i < 10; ++i) y = 0.5 * (y + a / y);
  return y;
}

std::vector<Case> activations() {
  return {
      {"silu, no product term", 1, [](In in) { return in[0] * sigmoid(in[0]); },
       [](S s) { return Tensors{s.g * (sigmoid(s.x) + (s.bug ? 0 : 1) * s.y * sigmoid(-s.x))}; }},
      {"gelu, no 3 from the cube", 1, [](In in) { return 0.5 * in[0] * (1 + gelu_tanh(in[0])); },
       [](S s) {
         const Tensor t = gelu_tanh(s.x), inner = 0.7978845608 * (1 + (s.bug ? 1 : 3) * 0.044715 * square(s.x));
         return Tensors{0.5 * s.g * (1 + t + s.x * (1 - t * t) * inner)};
       }},
      {"elu, sign below 0", 1, [](In in) { return where(in[0] > 0, in[0], expm1(in[0])); },
       [](S s) { return Tensors{where(s.x > 0, s.g, (s.bug ? -1 : 1) * s.g * (s.y + 1))}; }},
      {"leaky relu, no leak", 1, [](In in) { return where(in[0] > 0, in[0], 0.01 * in[0]); },
       [](S s) { return Tensors{where(s.x > 0, s.g, (s.bug ? 0 : 0.01) * s.g)}; }},
      {"softplus, no beta", 1, [](In in) { return soft(2 * in[0]) / 2; },
       [](S s) { return Tensors{s.g * sigmoid((s.bug ? 1 : 2) * s.x)}; }},
      {"hardswish, no 2", 1, [](In in) { return in[0] * clamp(in[0] + 3, 0., 6.) / 6; },
       [](S s) {
         return Tensors{where(abs(s.x) < 3, s.g * ((s.bug ? 1 : 2) * s.x + 3) / 6, where(s.x > 0, s.g, 0.))};
       }},
      {"glu, last element skipped", 2, [](In in) { return in[0] * sigmoid(in[1]); },
       [](S s) {
         Tensor gate = s.g * s.y * sigmoid(-s.w);
         if (s.bug) gate(-1, -1) = 0;
         return Tensors{s.g * sigmoid(s.w), gate};
       }},
  };
}

std::vector<Case> norms_and_losses() {
  return {
      {"layer norm, n - 1 for n", 1, [](In in) { return centre(in[0], 1) / rms(centre(in[0], 1), 1); },
       [](S s) {
         const Tensor along = row_sum(s.g * s.y) / (s.x.size(1) - (s.bug ? 1 : 0));
         return Tensors{(centre(s.g, 1) - s.y * along) / rms(centre(s.x, 1), 1)};
       }},
      {"batch norm, no mean term", 1, [](In in) { return centre(in[0], 0) / rms(centre(in[0], 0), 0); },
       [](S s) {
         return Tensors{((s.bug ? s.g : centre(s.g, 0)) - s.y * (s.g * s.y).mean(0)) / rms(centre(s.x, 0), 0)};
       }},
      {"rms norm, constant scale", 1, [](In in) { return in[0] / rms(in[0], 1); },
       [](S s) { return Tensors{(s.g - (s.bug ? 0 : 1) * s.y * (s.g * s.y).mean(1, true)) / rms(s.x, 1)}; }},
      {"softmax, sum stops short", 1, [](In in) { return softmax(in[0]); },
       [](S s) { return Tensors{s.y * (s.g - row_sum(s.bug ? head(s.g * s.y) : s.g * s.y))}; }},
      {"log softmax, mean for sum", 1, [](In in) { return log_softmax(in[0]); },
       [](S s) { return Tensors{s.g - exp(s.y) * (s.bug ? s.g.mean(1, true) : row_sum(s.g))}; }},
      {"huber, sign of the lower branch", 1,
       [](In in) { return where(abs(in[0]) < 1, 0.5 * square(in[0]), abs(in[0]) - 0.5).mean(); },
       [](S s) {
         return Tensors{s.g * where(s.x < -1, (s.bug ? 1 : -1) * ones_like(s.x), minimum(s.x, 1.)) / s.x.numel()};
       }},
      {"logistic loss, n - 1 for n", 1, [](In in) { return soft(-in[0]).mean(); },
       [](S s) { return Tensors{-s.g * sigmoid(-s.x) / (s.x.numel() - (s.bug ? 1 : 0))}; }},
      {"gaussian kl, no constant term", 2, [](In in) { return 0.5 * (square(in[0]) + exp(in[1]) - in[1] - 1).sum(); },
       [](S s) { return Tensors{s.g * s.x, 0.5 * s.g * (exp(s.w) - (s.bug ? 0 : 1))}; }},
      {"cosine, norm not squared", 2, [](In in) { return row_sum(in[0] * in[1]) / (length(in[0]) * length(in[1])); },
       [](S s) {
         const Tensor a = length(s.x), b = length(s.w);
         return Tensors{s.g * (s.w / (a * b) - s.y * s.x / (a * a)),
                        s.g * (s.x / (a * b) - s.y * s.w / (s.bug ? b : b * b))};
       }},
      {"total variation, last pair skipped", 1, [](In in) { return abs(diff(in[0])).mean(); },
       [](S s) {
         Tensor d = s.g * sign(diff(s.x)) / head(s.x).numel();
         if (s.bug) d(-1, -1) = 0;
         return Tensors{pad(d, {1, 0}) - pad(d, {0, 1})};
       }},
  };
}

std::vector<Case> scans_and_solvers() {
  return {
      {"cumsum, exclusive", 1, [](In in) { return cumsum(in[0], 1); },
       [](S s) { return Tensors{flip(cumsum(flip(s.g, 1), 1), 1) - (s.bug ? 1 : 0) * s.g}; }},
      {"discounted sum, last step skipped", 1, [](In in) { return discount(in[0]); },
       [](S s) { return Tensors{flip(discount(flip(s.bug ? pad(head(s.g), {0, 1}) : s.g, 1)), 1)}; }},
      {"attention, keys not scaled", 2, [](In in) { return matmul(scores(in[0]), in[1]); },
       [](S s) {
         const Tensor p = scores(s.x), dp = matmul(s.g, s.w.T()), d = p * (dp - row_sum(dp * p));
         const double root = std::sqrt(s.x.size(1));
         return Tensors{matmul(d, s.x) / root + matmul(d.T(), s.x) / (s.bug ? 1 : root), matmul(p.T(), s.g)};
       }},
      {"softmax pooling, no baseline", 2, [](In in) { return row_sum(softmax(in[0]) * in[1]); },
       [](S s) { return Tensors{s.g * softmax(s.x) * (s.bug ? s.w : s.w - s.y), s.g * softmax(s.x)}; }},
      {"equilibrium, series cut after 3 terms", 1, equilibrium,
       [](S s) {
         const Tensor d = 1 - square(s.y), r = 0.3 * d;
         return Tensors{s.g * d * (s.bug ? 1 + r + r * r : 1 / (1 - r))};
       }},
      {"newton root, no half", 1, newton_root, [](S s) { return Tensors{(s.bug ? 2 : 1) * s.g * s.x / s.y}; }},
  };
}

CustomOp make_op(const Case& c, bool bug) {
  return custom_op(c.name, c.forward, [c, bug](In in, const Tensor& out, const Tensor& grad) {
    return c.backward({in.front(), in.back(), out, grad, bug});
  });
}

// An op's inputs, and the target of the squared error around it, if any.
struct Problem {
  Tensors inputs;
  Tensor target;
  Tensor finish(const Tensor& y) const { return target.defined() ? square(y - target).mean() : y; }
};

// How far a backward is from reel's own gradient of the forward, in f64, as a share of the largest entry.
double error_of(const Case& c, bool bug, const Problem& p) {
  Tensors in;
  for (const Tensor& t : p.inputs) in.push_back(t.to(DType::f64).detach().set_requires_grad());
  const Tensor y = p.finish(c.forward(in)), upstream = randn_like(y);
  const Tensors want = grad((y * upstream).sum(), in), got = grad((p.finish(make_op(c, bug)(in)) * upstream).sum(), in);
  double error = 0;
  for (std::size_t i = 0; i < in.size(); ++i)
    error = std::max((abs(got[i] - want[i]).max() / abs(want[i]).max()).item<double>(), error);
  return error;
}

// Draws again if no input reaches the branch with the bug.
Problem draw(const Case& c, const Shape& shape, bool in_loss) {
  for (int attempt = 0; attempt < 20; ++attempt) {
    Problem p;
    for (int i = 0; i < c.inputs; ++i) p.inputs.push_back(randn(shape));
    if (in_loss) p.target = randn_like(c.forward(p.inputs));
    if (!(error_of(c, false, p) < 1e-9)) throw Error(std::string(c.name) + ": the right backward is wrong");
    if (error_of(c, true, p) > 1e-9) return p;
  }
  throw Error(std::string(c.name) + ": the bug changes nothing");
}

// Prints a row of the table, and notes each run that should have had another verdict.
void run_row(DType dtype, const Shape& shape, bool in_loss, unsigned seeds, std::ostream& notes) {
  std::ostringstream label;
  label << to_string(dtype) << " | " << shape << " | " << (in_loss ? "in a loss" : "alone");
  std::array<std::array<int, 3>, 2> counts{};
  for (unsigned seed = 0; seed < seeds; ++seed) {
    manual_seed(seed);
    for (const auto& group : {activations(), norms_and_losses(), scans_and_solvers()}) {
      for (const Case& c : group) {
        const Problem p = draw(c, shape, in_loss);
        const double size = error_of(c, true, p);
        for (const bool bug : {false, true}) {
          const CustomOp op = make_op(c, bug);
          const auto report =
              gradcheck([&](In in) { return p.finish(op(in)); }, p.inputs, {.seed = seed, .dtype = dtype});
          const bool failed = report.verdict == decltype(report.verdict)::fail;
          const int column = report ? 0 : failed ? 2 : 1;
          ++counts[bug][column];
          if (column == (bug ? 2 : 0)) continue;
          notes << "- " << std::array{"**Missed**", "Inconclusive", "**False alarm**"}[column] << ": " << label.str()
                << ", seed " << seed << ", " << c.name;
          if (bug) notes << " (buggy, off by " << 100 * size << "%): " << report.reason << '\n';
          if (!bug) notes << " (right): " << report.reason << '\n';
        }
      }
    }
  }
  std::cout << "| " << label.str();
  for (const auto& n : counts) std::cout << " | " << n[0] << " / " << n[1] << " / " << n[2];
  std::cout << " |\n" << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  const unsigned seeds = argc > 1 ? std::stoul(argv[1]) : 1;
  std::ostringstream notes;
  notes.precision(3);
  std::cout << "| dtype | shape | op | right: pass / inconclusive / fail | buggy: pass / inconclusive / fail |\n"
            << "|---|---|---|---|---|\n";
  for (const DType dtype : {DType::f64, DType::f32})
    for (const Shape& shape : {Shape{3, 4}, Shape{50, 80}})
      for (const bool in_loss : {false, true}) run_row(dtype, shape, in_loss, seeds, notes);
  std::cout << '\n' << notes.str();
}
