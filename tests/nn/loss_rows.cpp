// The op table's rows for losses.

#include <cmath>

#include "../support/reference.hpp"

namespace test {
namespace {

using In = const Tensors&;

Tensor reduced(const Tensor& losses, Reduction reduction, double divisor) {
  if (reduction == Reduction::none) return losses;
  double total = 0;
  for (const double loss : losses.to_vector<double>()) total += loss;
  if (reduction == Reduction::mean) total = divisor == 0 ? 0 : total / divisor;
  return tensor(total, {DType::f64});
}

enum class Loss : uint8_t { nll, labels, dense, probabilities };

/// The inputs are always the scores, the target, the weight and the mask; a plain case leaves out the last two.
struct ClassCase {
  Loss loss;
  int axis;
  Reduction reduction;
  bool plain;

  bool has_labels() const { return loss == Loss::nll || loss == Loss::labels; }
  double smoothing() const { return plain || loss == Loss::nll ? 0 : 0.25; }

  Inputs inputs(const Shape& shape) const {
    const Shape positions = shape.without(axis);
    return {loss == Loss::probabilities ? probabilities(shape) : Input{shape},
            has_labels() ? indices(positions, shape[axis]) : probabilities(shape), constants({shape[axis]}),
            mask(positions)};
  }

  Tensor call(In x) const {
    nn::ClassLossOptions options{.axis = axis, .label_smoothing = smoothing(), .reduction = reduction};
    if (!plain) {
      options.weight = x[2];
      options.mask = x[3];
      if (has_labels()) options.ignore_index = 1;
    }
    if (loss == Loss::nll) return nn::nll_loss(x[0], x[1], options);
    if (loss == Loss::probabilities) return nn::cross_entropy_from_probs(x[0], x[1], options);
    return nn::cross_entropy(x[0], x[1], options);
  }

  Tensor reference(In in) const {
    const X x = to_x(in[0]), target = to_x(in[1]), weight = to_x(in[2]), kept = to_x(in[3]);
    const std::size_t classes = x.shape()[axis];
    double divisor = 0;
    const Tensor losses = generate(in[3].shape(), [&](const Index& position) {
      if (!plain && (kept[position] == 0 || (has_labels() && target[position] == 1))) return 0.0;
      Index place = position;
      place.insert(place.begin() + axis, 0);
      Line scores, shares;
      for (std::size_t k = 0; k < classes; ++k) {
        place[axis] = k;
        const double w = plain ? 1 : weight(k);
        const double t = has_labels() ? (target[position] == static_cast<double>(k) ? 1 : 0) : target[place];
        scores.push_back(loss == Loss::probabilities ? std::log(x[place]) : x[place]);
        shares.push_back(w * (t * (1 - smoothing()) + smoothing() / static_cast<double>(classes)));
        if (has_labels()) divisor += w * t;
      }
      if (!has_labels()) ++divisor;
      if (loss == Loss::labels || loss == Loss::dense) scores = log_softmax_of(scores);
      double result = 0;
      for (std::size_t k = 0; k < classes; ++k) result -= shares[k] * scores[k];
      return result;
    });
    return reduced(losses, reduction, divisor);
  }
};

std::vector<Row> class_rows() {
  std::vector<Row> rows;
  for (const auto& [name, loss] : {std::pair{"nll_loss", Loss::nll},
                                   {"cross_entropy", Loss::labels},
                                   {"dense cross_entropy", Loss::dense},
                                   {"cross_entropy_from_probs", Loss::probabilities}}) {
    const auto add = [&, name = std::string(name)](const char* variant, ClassCase c, const Shape& shape, int varied) {
      rows.push_back({name + ", " + variant, [=](int64_t n) { return c.inputs(shape.with(varied, n)); },
                      [=](In x) { return c.call(x); }, [=](In x) { return c.reference(x); }});
      if (varied == c.axis) std::erase(rows.back().sizes, 0);
      rows.back().large = 9001;
    };
    add("rows", {loss, 1, Reduction::mean, true}, {0, 5}, 0);
    add("classes", {loss, 1, Reduction::sum, true}, {3, 0}, 1);
    add("classes, all options", {loss, 1, Reduction::mean, false}, {7, 0}, 1);
    add("inner axis", {loss, 1, Reduction::mean, false}, {2, 3, 0}, 2);
    add("first axis, unreduced", {loss, 0, Reduction::none, false}, {0, 2, 9}, 0);
    add("last axis, unreduced", {loss, 2, Reduction::none, false}, {2, 9, 0}, 2);
  }
  return rows;
}

const bool added_class_losses = add_rows(class_rows());

Function pairwise(Reduction reduction, double (*term)(const Line&)) {
  return [=](In x) { return reduced(each_element(term)(x), reduction, static_cast<double>(x[0].numel())); };
}

Inputs pairs(int64_t n) { return {{{3, n}}, {{3, n}}}; }
Inputs distributions(int64_t n) { return {{{3, n}}, probabilities({3, n})}; }

double logit_loss(double x, double z, double q) { return (1 - z) * x + (1 + (q - 1) * z) * std::log1p(std::exp(-x)); }

const bool added_elementwise_losses = add_rows({
    {"binary_cross_entropy_with_logits", pairs, [](In x) { return nn::binary_cross_entropy_with_logits(x[0], x[1]); },
     pairwise(Reduction::mean, [](const Line& x) { return logit_loss(x[0], x[1], 1); })},
    {"binary_cross_entropy_with_logits, weighted",
     [](int64_t n) { return Inputs{{{3, n}, -8, 8}, probabilities({3, n}), positive({3, 1}), positive({n})}; },
     [](In x) { return nn::binary_cross_entropy_with_logits(x[0], x[1], {x[2], x[3], Reduction::none}); },
     pairwise(Reduction::none, [](const Line& x) { return x[2] * logit_loss(x[0], x[1], x[3]); })},
    {"binary_cross_entropy",
     [](int64_t n) { return Inputs{probabilities({3, n}), probabilities({3, n}), positive({n})}; },
     [](In x) { return nn::binary_cross_entropy(x[0], x[1], {x[2], Reduction::sum}); },
     pairwise(Reduction::sum,
              [](const Line& x) { return -x[2] * (x[1] * std::log(x[0]) + (1 - x[1]) * std::log(1 - x[0])); })},
    {"mse_loss", pairs, [](In x) { return nn::mse_loss(x[0], x[1]); },
     pairwise(Reduction::mean, [](const Line& x) { return std::pow(x[0] - x[1], 2); })},
    {"l1_loss", pairs, [](In x) { return nn::l1_loss(x[0], x[1], {Reduction::sum}); },
     pairwise(Reduction::sum, [](const Line& x) { return std::abs(x[0] - x[1]); })},
    {"huber_loss", pairs, [](In x) { return nn::huber_loss(x[0], x[1], {Reduction::none, 1.5}); },
     pairwise(Reduction::none,
              [](const Line& x) {
                const double distance = std::abs(x[0] - x[1]);
                return distance < 1.5 ? distance * distance / 2 : 1.5 * (distance - 0.75);
              })},
    {"kl_div", distributions, [](In x) { return nn::kl_div(x[0], x[1]); },
     pairwise(Reduction::mean, [](const Line& x) { return x[1] * (std::log(x[1]) - x[0]); })},
    {"kl_div of logarithms", pairs,
     [](In x) { return nn::kl_div(x[0], x[1], {.log_target = true, .batchmean = true}); },
     pairwise(Reduction::sum, [](const Line& x) { return std::exp(x[1]) * (x[1] - x[0]) / 3; })},
});

}  // namespace
}  // namespace test
