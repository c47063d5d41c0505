// The op table's rows for losses.

#include "../support/reference.hpp"

namespace test {
namespace {

using In = const Tensors&;

double total(const X& x) { return xt::sum(x)(); }

X reduced(const X& losses, Reduction reduction, double divisor) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::sum) return total(losses);
  return divisor == 0 ? 0 : total(losses) / divisor;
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

  X reference(Xs in) const {
    const X &x = in[0], &target = in[1];
    const auto along = static_cast<std::size_t>(axis), classes = x.shape(along);
    Index per_class(x.dimension(), 1);
    per_class[along] = classes;
    const X weight = plain ? X(1.0) : reshaped(in[2], per_class);
    const X labels = reshaped(computed(xt::arange(classes)), per_class);
    const X truth = has_labels() ? computed(xt::equal(with_axis(target, along), labels)) : target;
    X kept = plain ? computed(xt::broadcast(1.0, in[3].shape())) : in[3];
    if (!plain && has_labels()) kept = computed(kept * xt::not_equal(target, 1));

    X scores = loss == Loss::probabilities ? computed(xt::log(x)) : x;
    if (loss == Loss::labels || loss == Loss::dense) scores = log_softmax_of(scores, along);
    const X shares = computed(weight * (truth * (1 - smoothing()) + smoothing() / static_cast<double>(classes)));
    const X losses = computed(-kept * sum_of(computed(shares * scores), {along}));
    return reduced(losses, reduction,
                   total(has_labels() ? computed(kept * sum_of(computed(weight * truth), {along})) : kept));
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
                      [=](In x) { return c.call(x); }, by_xtensor([=](Xs x) { return c.reference(x); })});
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

template <class Formula>
Function pairwise(Reduction reduction, Formula terms) {
  return by_xtensor([=](Xs x) { return reduced(computed(terms(x)), reduction, static_cast<double>(x[0].size())); });
}

Inputs pairs(int64_t n) { return {{{3, n}}, {{3, n}}}; }
Inputs distributions(int64_t n) { return {{{3, n}}, probabilities({3, n})}; }

auto logit_loss(const X& x, const X& z, const X& q) { return (1 - z) * x + (1 + (q - 1) * z) * xt::log1p(xt::exp(-x)); }

const bool added_elementwise_losses = add_rows({
    {"binary_cross_entropy_with_logits", pairs, [](In x) { return nn::binary_cross_entropy_with_logits(x[0], x[1]); },
     pairwise(Reduction::mean, [](Xs x) { return computed(logit_loss(x[0], x[1], 1.0)); })},
    {"binary_cross_entropy_with_logits, weighted",
     [](int64_t n) { return Inputs{{{3, n}, -8, 8}, probabilities({3, n}), positive({3, 1}), positive({n})}; },
     [](In x) { return nn::binary_cross_entropy_with_logits(x[0], x[1], {x[2], x[3], Reduction::none}); },
     pairwise(Reduction::none, [](Xs x) { return x[2] * logit_loss(x[0], x[1], x[3]); })},
    {"binary_cross_entropy",
     [](int64_t n) { return Inputs{probabilities({3, n}), probabilities({3, n}), positive({n})}; },
     [](In x) { return nn::binary_cross_entropy(x[0], x[1], {x[2], Reduction::sum}); },
     pairwise(Reduction::sum, [](Xs x) { return -x[2] * (x[1] * xt::log(x[0]) + (1 - x[1]) * xt::log(1 - x[0])); })},
    {"mse_loss", pairs, [](In x) { return nn::mse_loss(x[0], x[1]); },
     pairwise(Reduction::mean, [](Xs x) { return xt::pow(x[0] - x[1], 2); })},
    {"l1_loss", pairs, [](In x) { return nn::l1_loss(x[0], x[1], {Reduction::sum}); },
     pairwise(Reduction::sum, [](Xs x) { return xt::abs(x[0] - x[1]); })},
    {"huber_loss", pairs, [](In x) { return nn::huber_loss(x[0], x[1], {Reduction::none, 1.5}); },
     pairwise(Reduction::none,
              [](Xs x) {
                const X distance = computed(xt::abs(x[0] - x[1]));
                return computed(xt::where(distance < 1.5, distance * distance / 2, 1.5 * (distance - 0.75)));
              })},
    {"kl_div", distributions, [](In x) { return nn::kl_div(x[0], x[1]); },
     pairwise(Reduction::mean, [](Xs x) { return x[1] * (xt::log(x[1]) - x[0]); })},
    {"kl_div of logarithms", pairs,
     [](In x) { return nn::kl_div(x[0], x[1], {.log_target = true, .batchmean = true}); },
     pairwise(Reduction::sum, [](Xs x) { return xt::exp(x[1]) * (x[1] - x[0]) / 3; })},
});

}  // namespace
}  // namespace test
