// Lesson 8: build your own autograd, for scalars. Only the check in main uses reel.

#include <cmath>
#include <cstdio>
#include <reel/reel.hpp>
#include <utility>
#include <vector>

namespace tiny {

// One input of an op: where it is on the tape, and d(result) / d(that input).
struct Edge {
  std::size_t input;
  double slope;
};

// What an op leaves behind. A node without edges is a leaf.
using Node = std::vector<Edge>;
using Tape = std::vector<Node>;

// A number that knows which node made it.
struct Value {
  double number;
  Tape* tape;
  std::size_t node;
};

Value record(Tape* tape, double number, Node edges) {
  tape->push_back(std::move(edges));
  return {number, tape, tape->size() - 1};
}

Value leaf(Tape& tape, double number) { return record(&tape, number, {}); }

// Each op knows its own derivative, and nothing about the ops around it.
Value operator+(Value a, Value b) { return record(a.tape, a.number + b.number, {{a.node, 1}, {b.node, 1}}); }
Value operator-(Value a, Value b) { return record(a.tape, a.number - b.number, {{a.node, 1}, {b.node, -1}}); }

Value operator*(Value a, Value b) {
  return record(a.tape, a.number * b.number, {{a.node, b.number}, {b.node, a.number}});
}

Value operator/(Value a, Value b) {
  const double y = a.number / b.number;
  return record(a.tape, y, {{a.node, 1 / b.number}, {b.node, -y / b.number}});
}

Value exp(Value a) {
  const double y = std::exp(a.number);
  return record(a.tape, y, {{a.node, y}});
}

Value tanh(Value a) {
  const double y = std::tanh(a.number);
  return record(a.tape, y, {{a.node, 1 - y * y}});
}

// dy/d(node), for every node up to y.
std::vector<double> backward(Value y) {
  std::vector<double> grads(y.tape->size(), 0.0);
  grads[y.node] = 1;
  // Whatever used a node was recorded after it. So, going from the end, a gradient is complete when its turn comes.
  for (std::size_t node = y.node + 1; node-- > 0;) {
    // The chain rule. It adds, since an input may have been used more than once.
    for (const Edge& edge : (*y.tape)[node]) grads[edge.input] += grads[node] * edge.slope;
  }
  return grads;
}

}  // namespace tiny

namespace {

// One formula for both engines. It uses every op, and has a loop and values that are used twice.
template <class Number>
Number formula(const Number& a, const Number& b) {
  Number h = a;
  for (int i = 0; i < 3; ++i) h = tanh(h * b + a);
  return (h - b) / (exp(a) + h * h);
}

}  // namespace

int main() {
  tiny::Tape tape;
  const tiny::Value a = leaf(tape, 0.5), b = leaf(tape, -1.5), y = formula(a, b);
  const std::vector<double> grads = backward(y);
  std::printf("tiny: y = %.12f, dy/da = %.12f, dy/db = %.12f\n", y.number, grads[a.node], grads[b.node]);

  const reel::Tensor a2 = reel::tensor(a.number, {.dtype = reel::DType::f64, .requires_grad = true});
  const reel::Tensor b2 = reel::tensor(b.number, {.dtype = reel::DType::f64, .requires_grad = true});
  const reel::Tensor y2 = formula(a2, b2);
  y2.backward();
  std::printf("reel: y = %.12f, dy/da = %.12f, dy/db = %.12f\n", y2.item(), a2.grad().item(), b2.grad().item());

  const auto same = [](double ours, const reel::Tensor& theirs) { return std::abs(ours - theirs.item()) < 1e-12; };
  return same(y.number, y2) && same(grads[a.node], a2.grad()) && same(grads[b.node], b2.grad()) ? 0 : 1;
}
