#include "sweep.hpp"

#include <algorithm>
#include <cstdlib>

namespace bench {

Draw::Draw(uint64_t seed, double count) : elements(count), generator_(seed), f64_(generator_() % 4 == 0) {}

int64_t Draw::size(double low, double high) {
  const double share = static_cast<double>(generator_() >> 11) * 0x1p-53;
  return static_cast<int64_t>(low * std::pow((std::max(low, high) + 1) / low, share));
}

Sizes Draw::shape(int rank) {
  Sizes result;
  double left = elements;
  for (int axes = rank; axes > 0; --axes) {
    result.push_back(axes == 1 ? size(std::max(left, 2.0), 1.3 * left) : size(2, std::pow(left, 2.0 / axes) / 2));
    left /= static_cast<double>(result.back());
    std::swap(result.back(), result[generator_() % result.size()]);
  }
  return result;
}

Sizes Draw::shape() {
  constexpr int kRanks[] = {1, 2, 2, 2, 3, 3, 4};
  const int rank = kRanks[generator_() % std::size(kRanks)];
  axis = static_cast<int64_t>(generator_() % rank);
  return shape(rank);
}

void Draw::variable(const Sizes& shape, double low, double high) { inputs_.push_back({shape, Kind::dense, low, high}); }

void Draw::any_layout(const Sizes& shape, double low, double high) {
  const auto choice = generator_() % 6;
  const Kind kind = choice < 2 && shape.size() > 1 ? Kind::transposed : (choice == 2 ? Kind::strided : Kind::dense);
  inputs_.push_back({shape, kind, low, high});
}

void Draw::constant(const Sizes& shape, double low, double high) {
  inputs_.push_back({shape, Kind::constant, low, high});
}
void Draw::integers(const Sizes& shape, int64_t limit) {
  inputs_.push_back({shape, Kind::integers, 0, static_cast<double>(limit)});
}
void Draw::mask(const Sizes& shape) { inputs_.push_back({shape, Kind::mask, 0, 2}); }

std::string Draw::title() const {
  std::string text;
  for (const Input& input : inputs_) {
    for (std::size_t i = 0; i < input.shape.size(); ++i)
      text += (i > 0 ? "x" : (text.empty() ? "" : ",")) + std::to_string(input.shape[i]);
    if (input.kind == Kind::transposed || input.kind == Kind::strided) text += input.kind == Kind::strided ? "S" : "T";
  }
  return text + "/axis" + std::to_string(axis) + (f64_ ? "/f64" : "");
}

Tensors Draw::make() const {
  Tensors result;
  for (auto [shape, kind, low, high] : inputs_) {
    const uint64_t seed = result.size() + 1;
    if (kind == Kind::integers || kind == Kind::mask) {
      const Tensor values = labels(shape, seed, static_cast<int64_t>(high));
      result.push_back(kind == Kind::mask ? values == 1 : values);
      continue;
    }
    if (kind == Kind::transposed) std::swap(shape.back(), shape[shape.size() - 2]);
    if (kind == Kind::strided) shape.back() *= 2;
    Tensor x = floats(shape, seed, (high - low) / 2) + (high + low) / 2;
    if (f64_) x = as_f64(x);
    if (kind == Kind::transposed) x = x.transpose(-1, -2);
    if (kind == Kind::strided) x = x.slice(-1, 0, shape.back(), 2);
    result.push_back(kind == Kind::constant ? x : bench::variable(x));
  }
  return result;
}

bool add_to_sweep(const std::vector<Swept>& ops) {
  const char* given = std::getenv("BENCH_SEED");
  for (const Swept& swept : ops) {
    std::mt19937_64 seeds(std::hash<std::string>()(swept.name + std::string(given ? given : "")));
    for (const double elements : {6e1, 3e3, 6e4, 1.5e6}) {
      Draw draw(seeds(), elements);
      swept.draw(draw);
      add(std::string("sweep/") + swept.name + "/" + draw.title(), 1,
          [draw, op = swept.op] { return forward_and_backward(op, draw.make(), draw.axis, draw.random); });
    }
  }
  return true;
}

}  // namespace bench
