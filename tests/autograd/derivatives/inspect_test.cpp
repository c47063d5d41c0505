// The tape's table, drawing and page, and the two guards.

#include <thread>

#include "../../support/checks.hpp"

namespace test {
namespace {

bool holds(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

TEST_CASE("the table lists a tensor's ops in recording order") {
  const Tensor w = leaf({{1., 2.}, {3., 4.}}).set_name("w"), unrelated = exp(w);
  const Tensor loss = (matmul(make({{1., 0.}}), w) * leaf(2.)).sum().set_name("größe");
  const std::string expected =
      "#  name   op             shape\n"
      "0  w      leaf           f32 (2, 2)\n"
      "1         matmul(_, #0)  f32 (1, 2)\n"
      "2         leaf           f32 ()\n"
      "3         mul(#1, #2)    f32 (1, 2)\n"
      "4  größe  sum(#3)        f32 ()\n";
  CHECK(tape_table(loss) == expected);
  loss.backward();
  CHECK(tape_table(loss) == expected);
  CHECK(holds(tape_dot(loss), "n2 -> n3;"));
  CHECK_ERROR(tape_table(make(1.)), "not on the tape");
  CHECK_ERROR(tape_dot(loss, {.steps = 1}), "needs a RecordTape");
}

TEST_CASE("under RecordTape the views have values, gradients and the latest backward pass") {
  const Tensor x = leaf(3.).set_name("x");
  const RecordTape guard;
  const Tensor y = x * 2;
  y += x * x;
  y.backward(make(5.), {.retain_graph = true});
  y.backward();
  x.detach().fill_(0);
  CHECK(tape_table(y) ==
        "#  name  op           shape   value  grad\n"
        "0  x     leaf         f32 ()  3      8\n"
        "1        mul(#0, 2)   f32 ()  6      1\n"
        "2        mul(#0, #0)  f32 ()  9      1\n"
        "3        add(#1, #2)  f32 ()  15     1\n"
        "\n"
        "step  op      gets  gives\n"
        "1     #3 add  1     1 to #1, 1 to #2\n"
        "2     #2 mul  1     3 to #0, 3 to #0\n"
        "3     #1 mul  1     2 to #0\n");
  CHECK(holds(tape_table(y, {.steps = 2}), "leaf         f32 ()  3      6\n"));
  CHECK(holds(tape_dot(y), R"(n0 -> n1 [label="step 3\n2"])"));
  CHECK_FALSE(holds(tape_dot(y, {.steps = 2}), "step 3"));
  CHECK(holds(tape_table(leaf({1., 2., 3., 4., 5.})), "[1, 2, 3, 4, ...]"));
}

TEST_CASE("under RecordTape a constant has one line, and an absent argument none") {
  const Tensor x = make({{1., 2.}}).set_name("x"), w = leaf({{1., 0.}, {0., 1.}});
  const RecordTape guard;
  const Tensor y = (nn::linear(x, w) * x * 2 + make(1.).set_name("shift")) * make({3., 4.});
  y.sum().backward();
  CHECK(tape_table(y, {.values = false}) ==
        "#   name   op              shape\n"
        "0          leaf            f32 (2, 2)\n"
        "c0  x      constant        f32 (1, 2)\n"
        "1          linear(c0, #0)  f32 (1, 2)\n"
        "2          mul(#1, c0)     f32 (1, 2)\n"
        "3          mul(#2, 2)      f32 (1, 2)\n"
        "c1  shift  constant        f32 ()\n"
        "4          add(#3, c1)     f32 (1, 2)\n"
        "c2         constant        f32 (2)\n"
        "5          mul(#4, c2)     f32 (1, 2)\n");
  const std::string full = tape_dot(y), slide = tape_dot(y, {.vertical = true, .values = false});
  CHECK(holds(full, R"(n1 [label="x\nc0 constant\nf32 (1, 2)\nvalue [1, 2]")"));
  CHECK(holds(full, "n1 -> n2;"));
  CHECK(holds(full, "n1 -> n3;"));
  CHECK(holds(full, "rankdir=LR"));
  CHECK(holds(slide, "rankdir=TB"));
  CHECK(holds(slide, R"([label="step 1"])"));
  CHECK_FALSE(holds(slide, "value"));
  CHECK_FALSE(holds(slide, "grad"));
}

TEST_CASE("under RecordTape a constant shows the values that each op read") {
  const Tensor x = make({1., 2.}).set_name("x"), w = leaf({0., 0.});
  const RecordTape guard;
  const Tensor first = w + x;
  x.fill_(5);
  const Tensor y = first + x + x;
  x.fill_(7);
  const std::string dot = tape_dot(y);
  CHECK(holds(dot, R"(x\nc0 constant\nf32 (2)\nvalue [1, 2])"));
  CHECK(holds(dot, R"(x\nc1 constant\nf32 (2)\nvalue [5, 5])"));
  CHECK_FALSE(holds(dot, "c2"));
}

TEST_CASE("under RecordTape later writes to labels and gradients do not show") {
  const Tensor w = leaf({{1., 2.}}), labels = make({1}), seed = make(2.);
  const RecordTape guard;
  const Tensor loss = nn::cross_entropy(w, labels);
  loss.backward(seed);
  const std::string table = tape_table(loss), page = tape_html(loss);
  labels.zero_();
  seed.zero_();
  nn::clip_grad_value_({w}, 0.01);
  CHECK(tape_table(loss) == table);
  CHECK((tape_html(loss) == page));
}

TEST_CASE("data with a name stays data") {
  const Tensor x = make({1., 2.}).set_name("x");
  CHECK(x.name() == "x");
  CHECK(make({1, 2}).set_name("labels").name() == "labels");
  CHECK_FALSE(x.requires_grad());
  CHECK_FALSE(x.grad().defined());
  CHECK((make({1., 2.}).set_name("temporary") + 1).name().empty());
  CHECK_ERROR(optim::SGD(Tensors{x}, {.lr = 0.1}), "has never required a gradient");
  CHECK_ERROR(optim::LBFGS(Tensors{x}), "not a leaf that requires a gradient");

  struct Holder : nn::Module {
    using Module::parameter;
  } holder;
  CHECK(holder.parameter("first", x).requires_grad());
  CHECK(x.name() == "x");
  CHECK_FALSE(holder.parameter("second", leaf(1.).set_requires_grad(false).set_name("frozen")).requires_grad());

  const Tensor total = make({0., 0.}).set_name("total");
  const RecordTape guard;
  total += x;
  CHECK(holds(tape_table(total), "total  add(_, #0)"));
}

// page_test.py tries the page itself, in a browser.
TEST_CASE("the page holds a corner of each tensor, and no name as markup") {
  const RecordTape guard;
  const Tensor x = full({300, 300}, 0.625, here(DType::f32, true)).set_name("</script><b>\xff");
  const Tensor y = (x * x).sum() + zeros({0, 3}, here(DType::f32, true)).sum();
  y.backward();
  const std::string page = tape_html(y);
  CHECK(page.size() < 30'000);
  CHECK(holds(page, R"(\u003c/script>\u003cb>\ufffd)"));
  CHECK(holds(page, "0.625"));
  CHECK_FALSE(holds(tape_html(y, {.values = false}), "0.625"));
  CHECK_ERROR(tape_html(make(1.)), "tape_html: the tensor is not on the tape");
  CHECK_ERROR(tape_html(y, {.steps = -1}), "must not be negative");
}

TEST_CASE("names stay text in the drawing") {
  const Tensor x = leaf(1.).set_name("a\"]; b\\N &lt;<i>\n{|}\\");
  CHECK(holds(tape_dot(x), R"(n0 [label="a\"]; b\\N &amp;lt;<i> {|}\\\n#0 leaf)"));
  CHECK(tape_dot(x.set_name(std::string(100'000, 'x'))).size() < 1000);
}

TEST_CASE("a long tape needs no deep stack") {
  Tensor y = tensor(1., {.requires_grad = true});
  for (int i = 0; i < 100'000; ++i) y = y + 1;
  CHECK(holds(tape_table(y), "add(#99999, _)"));
}

TEST_CASE("DetectAnomaly names the first op that makes NaN or an infinity") {
  const Tensor x = leaf({0., 4.}).set_name("x");
  {
    const DetectAnomaly guard;
    const RecordTape nested;
    CHECK_ERROR(exp(sqrt(x - 1)), "sqrt: its result of shape (2");
    CHECK_ERROR(1 / x, "'x' from 0 to 4");
    CHECK_ERROR(make({1.}) /= 0, "holds an infinity");
    CHECK_ERROR(x * make(kNan), "holds NaN already");
    CHECK_ERROR(sqrt(x).sum().backward(), "sqrt: its backward gave an infinity to input 0 'x'");
    CHECK_FALSE(x.grad().defined());
    // A mask's infinity is meant.
    softmax(masked_fill(x, x > 1, -kInf))[0].backward();
    x.norm().backward();
    std::thread([&] { CHECK_NOTHROW(1 / x); }).join();
  }
  CHECK_NOTHROW(1 / x);
}

TEST_CASE("guards may end in any order") {
  std::optional<RecordTape> first(std::in_place);
  std::optional<DetectAnomaly> second(std::in_place);
  first.reset();
  CHECK_ERROR(log(make(-1.)), "log");
  second.reset();
  CHECK(equal(log(make(-1.)), kNan));
}

}  // namespace
}  // namespace test
