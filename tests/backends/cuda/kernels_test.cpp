// The GPU beside the CPU, at sizes that take each kernel down each of its paths. The op table's sizes are all small.
// scripts/gpu-check also runs this suite under compute-sanitizer.

#include "like_cpu.hpp"

namespace test {
namespace {

std::string error_of(const std::function<void()>& action) {
  try {
    action();
    synchronize();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

/// Lines along axis 1: rows for a thread, a warp and a block, in packs and not; then inner axes with teams of each
/// size.
const Shape kLineShapes[] = {{300, 3, 1},   {300, 16, 1}, {19, 17, 1}, {19, 512, 1}, {3, 513, 1}, {3, 20000, 1},
                             {2, 17001, 1}, {7, 3, 50},   {2, 21, 70}, {2, 300, 19}, {1, 2500, 2}};

TEST_SUITE_BEGIN("cuda kernels");

TEST_CASE("softmax and the class losses, with each kind of team") {
  for (const Shape& shape : kLineShapes) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(shape, " ", dtype);
      const Shape positions = shape.without(1);
      const Tensors inputs{variable(shape, dtype), randint(shape[1], positions), rand(shape, {dtype}) + 0.1,
                           rand({shape[1]}, {dtype}), randint(4, positions)};
      const auto check = [&](const Function& f) { check_like_cpu(f, inputs, rounding(dtype)); };
      const auto all_options = [](const Tensors& in, Reduction reduction, double smoothing) {
        return nn::ClassLossOptions{in[3], in[4], 1, -100, smoothing, reduction};
      };
      check([](const Tensors& in) { return softmax(in[0], 1); });
      check([](const Tensors& in) { return log_softmax(in[0], 1); });
      check([](const Tensors& in) { return logsumexp(in[0].detach(), 1) + in[0].sum(1); });
      check([](const Tensors& in) { return nn::cross_entropy(in[0], in[1], {.axis = 1}); });
      check([&](const Tensors& in) { return nn::cross_entropy(in[0], in[1], all_options(in, Reduction::none, 0.1)); });
      check([&](const Tensors& in) { return nn::cross_entropy(in[0], in[2], all_options(in, Reduction::sum, 0.1)); });
      check([&](const Tensors& in) { return nn::nll_loss(in[0] - 4, in[1], all_options(in, Reduction::mean, 0)); });
      check([&](const Tensors& in) {
        return nn::cross_entropy_from_probs(nn::sigmoid(in[0]), in[2], all_options(in, Reduction::mean, 0));
      });
    }
  }
}

TEST_CASE("infinities, NaN and huge logits, with each kind of team") {
  for (const Shape& shape : kLineShapes) {
    for (const double special : {-kInf, kInf, kNan, 1e8}) {
      INFO(shape, " ", special);
      const Tensor x = where(rand(shape) < 0.3, special, randn(shape)), labels = randint(shape[1], shape.without(1));
      const auto loss = [](const Tensors& in) {
        return nn::cross_entropy(in[0], in[1], {.axis = 1, .reduction = Reduction::none});
      };
      CHECK(close(loss({x.to(device()), labels.to(device())}), loss({x, labels}), 3e-6));
    }
  }
}

TEST_CASE("a loss adds up more blocks than a block has threads") {
  check_like_cpu([](const Tensors& in) { return nn::cross_entropy(in[0], in[1], {.ignore_index = 1}); },
                 {variable({70000, 3}), randint(3, {70000})}, 3e-6);
}

TEST_CASE("reductions, with each kind of team and in pieces") {
  std::vector<Shape> shapes(std::begin(kLineShapes), std::end(kLineShapes));
  shapes.insert(shapes.end(), {{1, 100000, 1}, {2, 70001, 1}, {2, 5000, 17}});
  for (const Shape& shape : shapes) {
    INFO(shape);
    const Tensor x = rand(shape), ties = randint(-50, 50, shape);
    check_like_cpu([](const Tensors& in) { return mean(in[0], 1); }, {x}, 1e-6);
    check_like_cpu([](const Tensors& in) { return norm(in[0], 1); }, {x}, 1e-6);
    check_like_cpu([](const Tensors& in) { return prod(in[0], 1); }, {1 + (x.to(DType::f64) - 0.5) / 100}, 1e-11);
    check_like_cpu([](const Tensors& in) { return cumsum(in[0], 1); }, {x.clone().set_requires_grad(true)}, 1e-6);
    for (const Tensor& values : {ties.to(DType::i32), where(ties == 7, kNan, ties.to(DType::f32))}) {
      check_like_cpu([](const Tensors& in) { return sum(in[0], 1); }, {values});
      check_like_cpu([](const Tensors& in) { return min(in[0], 1); }, {values});
      check_like_cpu([](const Tensors& in) { return argmax(in[0], 1); }, {values});
    }
  }
}

TEST_CASE("elementwise ops in packs, with tails, broadcasts and unaligned starts") {
  const Function f = [](const Tensors& in) { return in[0] * in[1] + 2; };
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto values = [&](const Shape& shape) { return randn(shape, {dtype}); };
    check_like_cpu(f, {values({70003}), values({})});
    check_like_cpu(f, {values({5, 3, 7, 8}), values({3, 1, 8})});
    check_like_cpu(f, {values({5, 3, 7, 8}), values({5, 1, 7, 1})});
    for (const int64_t start : {0, 1, 2, 4}) {
      const auto sliced = [&](const Tensors& in) { return in[0].slice(1, start, start + 65538) * in[1]; };
      check_like_cpu(sliced, {values({2, 65544}), values({2, 1})});
    }
  }
}

TEST_CASE("topk by selection and by sorting keeps the order of equals") {
  for (const Shape& shape : {Shape{300, 16}, Shape{9, 100}, Shape{1, 3000}}) {
    const Tensor whole = randint(-9, 9, shape),
                 real = where(whole == 5, kNan, whole * where(rand(shape) < 0.5, -0.3, 0.3));
    for (const Tensor& x : {whole, whole.to(DType::u8), real, real.to(DType::f64) + 1e-12 * whole}) {
      for (const int64_t k : {int64_t{3}, shape[1]}) {
        INFO(shape, " ", x.dtype(), " k = ", k);
        check_like_cpu([&](const Tensors& in) { return topk(in[0], k, 1, true).indices; }, {x});
        check_like_cpu([&](const Tensors& in) { return topk(in[0], k, 1, false).indices; }, {x});
      }
    }
  }
}

TEST_CASE("scattered sums have the CPU's order, and so its bits") {
  for (const int64_t count : {5, 700}) {
    for (const int64_t inner : {1, 3, 8}) {
      INFO(count, " indices, inner size ", inner);
      const Shape table{2, 11, inner}, picked{2, count, inner};
      check_like_cpu([](const Tensors& in) { return index_select(in[0], 1, in[1]); },
                     {variable(table), randint(11, {count})});
      check_like_cpu([](const Tensors& in) { return scatter_add(in[0], 1, in[1], in[2]); },
                     {variable(table), randint(11, picked), variable(picked)});
    }
  }
}

TEST_CASE("confusion matrices, small, large and weighted") {
  for (const int64_t classes : {3, 100}) {
    const Tensor labels = randint(classes, {9000}), predictions = randint(classes, {9000});
    check_like_cpu([](const Tensors& in) { return metrics::confusion_matrix(in[0], in[1]); }, {labels, predictions});
    for (const Tensor& weights : {randint(-5, 5, {9000}), randint(64, {9000}).to(DType::f64) / 8}) {
      check_like_cpu([](const Tensors& in) { return metrics::confusion_matrix(in[0], in[1], {.weights = in[2]}); },
                     {labels, predictions, weights});
    }
  }
}

TEST_CASE("a seed gives the CPU's random numbers") {
  const auto draws = [](Device on) {
    manual_seed(5);
    return Tensors{rand({1027}, {DType::f32, on}),
                   rand({1027}, {DType::f64, on}),
                   randint(1000, {1027}, {{}, on}),
                   randperm(1027, {{}, on}),
                   randn({1027}, {DType::f32, on}),
                   randn({1027}, {DType::f64, on}),
                   multinomial(arange(9, {DType::f64, on}), 300, {.replacement = true})};
  };
  const Tensors expected = draws(Device::cpu()), actual = draws(device());
  for (const int i : {0, 1, 2, 3, 6}) CHECK(equal(actual[i], expected[i]));
  CHECK(close(actual[4], expected[4], 0, 1e-5));
  CHECK(close(actual[5], expected[5], 0, 1e-13));
}

TEST_CASE("an optimizer steps a short and a long list of parameters") {
  for (const int64_t count : {3, 40}) {
    const auto trained = [&](Device on) {
      manual_seed(2);
      Tensors parameters;
      // Slices, so that some start at an odd address.
      for (int64_t i = 0; i < count; ++i) {
        parameters.push_back(
            rand({2 + i * 101}, {{}, on}).slice(0, i % 2, 2 + i * 101).detach().set_requires_grad(true));
      }
      optim::AdamW optimizer(parameters, {.lr = 0.1});
      for (int step = 0; step < 2; ++step) {
        optimizer.zero_grad();
        square(cat(parameters, 0) + 1).sum().backward();
        optimizer.step();
      }
      return cat(parameters, 0);
    };
    CHECK(close(trained(device()), trained(Device::cpu()), 0, 1e-6));
  }
}

TEST_CASE("a bad index becomes the CPU's error, for the first bad position of the first op") {
  for (const int64_t count : {12, 3000}) {
    for (const int64_t bad : {int64_t{4}, int64_t{-1}, INT64_MIN, int64_t{1} << 40}) {
      const Tensor index = where(arange(count) == 7, bad, where(arange(count) > 9, 99, randint(4, {count})));
      const Function uses[] = {
          [](const Tensors& in) { return nn::cross_entropy(in[0], in[1]); },
          [](const Tensors& in) { return nn::nll_loss(in[0], in[1]); },
          [](const Tensors& in) { return index_select(in[0], 1, in[1]); },
          [](const Tensors& in) { return scatter_add(in[0][0], 0, in[1], ones_like(in[1]).to(DType::f32)); },
          [](const Tensors& in) { return one_hot(in[1], 4); },
          [](const Tensors& in) { return metrics::confusion_matrix(in[1] * 0, in[1], {.num_classes = 4}); },
          [](const Tensors& in) { return metrics::confusion_matrix(in[1], in[1], {4, in[1].to(DType::f64)}); },
      };
      for (const Function& use : uses) {
        const auto run = [&](Device on) {
          const Tensor x = zeros({count, 4}, {{}, on}), later = full({1}, 77, {DType::i64, on});
          (void)use({x, index.to(on)});
          (void)index_select(x, 1, later);
        };
        const std::string expected = error_of([&] { run(Device::cpu()); });
        CHECK(expected.find("position 7") != std::string::npos);
        CHECK(error_of([&] { run(device()); }) == expected);
      }
    }
  }
}

TEST_CASE("copies, casts and selections of every dtype, dense, odd and transposed") {
  for (const Shape& shape : {Shape{2, 64, 32}, Shape{3, 37, 45}, Shape{2, 3, 700}}) {
    INFO(shape);
    const Tensor x = variable(shape);
    check_like_cpu([](const Tensors& in) { return where(in[0] > 0, in[0], in[1]); }, {x, variable({shape[2]})}, 1e-6);
    check_like_cpu([](const Tensors& in) { return in[0].transpose(1, 2).clone() * 2; }, {x});
    for (const DType from : {DType::f32, DType::f64, DType::i32, DType::i64, DType::u8, DType::boolean}) {
      const Tensor values = randint(3, shape).to(from);
      check_like_cpu([](const Tensors& in) { return in[0].transpose(1, 2).clone(); }, {values});
      for (const DType to : {DType::f32, DType::f64, DType::i64, DType::boolean}) {
        check_like_cpu([&](const Tensors& in) { return in[0].to(to) + in[0].flatten().slice(0, 1, 2).to(to); },
                       {values});
      }
    }
  }
}

TEST_CASE("attention over several tiles, with each option") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const int64_t depth : {8, 70}) {
      INFO(dtype, " ", depth);
      const Shape shape{1, 2, 131, depth};
      const Tensors inputs{variable(shape, dtype), variable(shape, dtype), variable(shape, dtype),
                           rand({131, 131}) < 0.7, randn({131}, {dtype})};
      const auto check = [&](const std::function<nn::AttentionOptions(const Tensors&)>& options) {
        const auto attend = [&](const Tensors& in) {
          manual_seed(2);
          return nn::scaled_dot_product_attention(in[0], in[1], in[2], options(in));
        };
        check_like_cpu(attend, inputs, rounding(dtype));
      };
      check([](const Tensors&) { return nn::AttentionOptions{.causal = true}; });
      check([](const Tensors& in) {
        return nn::AttentionOptions{.mask = in[3], .bias = in[4], .dropout = 0.2, .training = true};
      });
    }
  }
}

TEST_CASE("convolution and pooling, wide, narrow and strided") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const int64_t channels : {6, 8}) {
      const Tensor x = variable({3, channels, 13, 11}, dtype);
      for (const int64_t groups : {int64_t{1}, int64_t{2}, channels}) {
        for (const int64_t stride : {1, 2}) {
          INFO(dtype, " ", channels, " channels, ", groups, " groups, stride ", stride);
          const nn::Conv2dOptions options{.stride = stride, .padding = 1, .dilation = {stride, 1}, .groups = groups};
          const int64_t outputs = groups == channels ? channels : 20;
          check_like_cpu([&](const Tensors& in) { return nn::conv2d(in[0], in[1], in[2], options); },
                         {x, variable({outputs, channels / groups, 3, 3}, dtype), variable({outputs}, dtype)},
                         rounding(dtype));
        }
      }
      check_like_cpu([](const Tensors& in) { return nn::max_pool2d(in[0], 3, {2, 1}); }, {x}, rounding(dtype));
      check_like_cpu([](const Tensors& in) { return nn::avg_pool2d(in[0], 3, {2, 1}); }, {x}, rounding(dtype));
      check_like_cpu([](const Tensors& in) { return nn::adaptive_avg_pool2d(in[0], {4, 3}); }, {x}, rounding(dtype));
    }
  }
}

TEST_CASE("batch and layer norm, in each layout and with each kind of team") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Shape& shape :
         {Shape{300, 5, 1}, Shape{300, 8, 1}, Shape{9, 7, 150}, Shape{3, 2, 2052}, Shape{40, 3, 7}}) {
      INFO(dtype, " ", shape);
      const auto with_affine = [&](int64_t size) {
        return Tensors{variable(shape, dtype), variable({size}, dtype), variable({size}, dtype)};
      };
      check_like_cpu([](const Tensors& in) { return nn::batch_norm(in[0], {}, {}, in[1], in[2], {.training = true}); },
                     with_affine(shape[1]), rounding(dtype));
      if (shape[2] == 1) continue;
      check_like_cpu([](const Tensors& in) { return nn::layer_norm(in[0], in[1], in[2]); }, with_affine(shape[2]),
                     rounding(dtype));
    }
  }
}

TEST_CASE("recurrent layers, on sequences of unequal length") {
  const Tensor lengths = tensor({5, 2, 4});
  int64_t width = 0;
  const auto run = [&]<class Layer>(const Tensors& in) {
    manual_seed(4);
    Layer layer(6, width, nn::Layout::batch_first, {.bidirectional = true, .dtype = DType::f64});
    layer.to(in[0].device());
    return layer(in[0], {.lengths = lengths}).output;
  };
  const Tensors inputs{variable({3, 5, 6}, DType::f64)};
  for (const int64_t units : {50, 80, 130}) {
    width = units;
    check_like_cpu([&](const Tensors& in) { return run.operator()<nn::LSTM>(in); }, inputs, rounding(DType::f64));
    check_like_cpu([&](const Tensors& in) { return run.operator()<nn::GRU>(in); }, inputs, rounding(DType::f64));
  }
}

TEST_SUITE_END;

}  // namespace
}  // namespace test
