#include "helpers.hpp"

namespace test {
namespace {

TEST_CASE("a recurrent layer never reads padding") {
  const auto lstm = placed(nn::LSTM(2, 3, Layout::batch_first, {.num_layers = 2, .bidirectional = true}));
  const Tensors sequences{noise({2, 2}), noise({0, 2}), noise({4, 2})};
  const Tensor x = nn::pad_sequence(sequences, Layout::batch_first, kNan).set_requires_grad(), first = noise({4, 3, 3});
  const nn::LSTMResult all = lstm(x, {.c = first, .lengths = tensor({2, 0, 4})});
  for (int64_t i = 0; const Tensor& sequence : sequences) {
    const nn::LSTMResult alone = lstm(sequence, {.c = select_index(first, 1, i)});
    CHECK(close(all.output[i], pad(alone.output, {0, 0, 0, 4 - sequence.size(0)}), 1e-12, 1e-14));
    CHECK(close(select_index(all.h, 1, i), alone.h, 1e-12, 1e-14));
    CHECK(close(select_index(all.c, 1, i++), alone.c, 1e-12, 1e-14));
  }
  all.output.sum().backward();
  CHECK(equal(x.grad() == 0, isnan(x)));
  for (const Tensor& parameter : lstm.parameters()) CHECK(isfinite(parameter.grad()).all().item<bool>());
  CHECK(equal(lstm(x, {.lengths = tensor({0, 0, 0})}).output, zeros({3, 4, 6})));
  CHECK(lstm(noise({0, 4, 2})).output.shape() == Shape{0, 4, 6});
}

TEST_CASE("recurrent layers give the same values when nothing is recorded") {
  const auto lstm = placed(nn::LSTM(2, 3, Layout::time_first));
  const auto gru = placed(nn::GRU(2, 3, Layout::time_first));
  const Tensor x = noise({4, 2, 2}), recorded = cat({lstm(x).output, gru(x).output});
  const NoGrad guard;
  CHECK(equal(cat({lstm(x).output, gru(x).output}), recorded));
}

TEST_CASE("recurrent layers refuse what does not fit") {
  const auto lstm = placed(nn::LSTM(2, 3, Layout::time_first));
  const Tensor x = noise({4, 5, 2});
  CHECK_ERROR(lstm(noise({4, 5, 3})), "(time, batch, 2) or (time, 2), got (4, 5, 3)");
  CHECK_ERROR(lstm(x.to(DType::i64)), "LSTM: expected f32 or f64");
  CHECK_ERROR(lstm(x, {.c = noise({5, 3})}), "c must have shape (1, 5, 3), got (5, 3)");
  CHECK_ERROR(lstm(x, {.lengths = tensor({1, 2, 3, 4})}), "integer lengths of shape (5)");
  CHECK_ERROR(lstm(x, {.lengths = ones({5})}), "integer lengths");
  CHECK_ERROR(lstm(x, {.lengths = tensor({1, 2, 3, 4, 5})}), "from 0 to 4, got 5");
  CHECK_ERROR(nn::GRU(2, 0, Layout::time_first), "must be positive");
  CHECK_ERROR(nn::GRU(2, 3, Layout::time_first, {.num_layers = 0}), "num_layers");
  CHECK_ERROR(placed(nn::GRUCell(2, 3))(x), "(batch, 2) or (2)");
  CHECK_ERROR(placed(nn::LSTMCell(2, 3))(x[0], {.h = noise({1, 3})}), "h must have shape (5, 3)");
  CHECK_ERROR(nn::pad_sequence({}, Layout::time_first), "empty");
  CHECK_ERROR(nn::pad_sequence({x, x[0]}, Layout::time_first), "sequence 1 has (5, 2)");
  CHECK_ERROR(nn::pad_sequence({noise({})}, Layout::time_first), "need a first axis");
}

}  // namespace
}  // namespace test
