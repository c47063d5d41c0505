// The tape's table and drawing, and the two guards.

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
