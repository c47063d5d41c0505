#include "op_table.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "../../autograd/tape/observer.hpp"

namespace test {
namespace {

std::map<std::string, Row>& table() {
  static std::map<std::string, Row> rows;
  return rows;
}

enum class MemoryLayout : uint8_t { dense, gapped, reversed_axes };

Tensor laid_out(const Tensor& x, MemoryLayout layout) {
  if (layout == MemoryLayout::dense || x.ndim() == 0) return x.clone();
  Axes reversed;
  for (int axis = x.ndim() - 1; axis >= 0; --axis) reversed.push_back(axis);
  if (layout == MemoryLayout::reversed_axes) return x.permute(reversed).clone().permute(reversed);
  const Tensor wide = full_like(cat({x, x}, -1), is_float(x.dtype()) ? kNan : 1);
  return wide.slice(-1, 1, wide.size(-1), 2).copy_(x);
}

/// One draw of a row's inputs.
class Sample {
 public:
  Sample(const Row& row, int64_t n) : row_(row), inputs_(row.inputs(n)) {
    manual_seed(n);
    for (const Input& input : inputs_) values_.push_back(draw(input));
  }

  const Tensors& values() const { return values_; }

  /// The inputs on the device. `first` is the dtype of the first input, and `others` that of the other floats.
  Tensors arguments(DType first, DType others, MemoryLayout layout = MemoryLayout::dense) const {
    Tensors result;
    for (std::size_t i = 0; const Tensor& value : values_) {
      const DType dtype = is_float(value.dtype()) ? (i == 0 ? first : others) : value.dtype();
      result.push_back(laid_out(value.to(device()).to(dtype), layout).set_requires_grad(is_variable(i++)));
    }
    return result;
  }

  Tensors variables(const Tensors& arguments) const {
    Tensors result;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (is_variable(i)) result.push_back(arguments[i]);
    }
    return result;
  }

  /// The result, and then the gradient of each variable for a fixed upstream gradient.
  Tensors evaluate(const Tensors& arguments, bool create_graph = false, MemoryLayout layout = MemoryLayout::dense) {
    Tensors results{row_.call(arguments)};
    if (!results[0].requires_grad()) return results;
    if (!upstream_.defined()) upstream_ = draw({results[0].shape()}).to(device());
    const Tensor upstream = laid_out(upstream_.to(results[0].device()).to(results[0].dtype()), layout);
    const Tensor before = upstream.clone();
    const Tensors wanted = variables(arguments);
    const Tensors gradients =
        grad(results[0], wanted, {.grad_outputs = {upstream}, .create_graph = create_graph, .allow_unused = true});
    CHECK(equal(upstream, before));
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      results.push_back(gradients[i].defined() ? gradients[i] : zeros_like(wanted[i]));
      CHECK(results.back().dtype() == wanted[i].dtype());
    }
    return results;
  }

  const Tensor& upstream() const { return upstream_; }
  bool is_variable(std::size_t i) const { return inputs_[i].kind == Input::variable; }

 private:
  const Row& row_;
  Inputs inputs_;
  Tensors values_;
  Tensor upstream_;
};

/// Within a few dozen roundings of the largest expected value, or of 1, the scale of the inputs.
Finding agrees(const Tensor& actual, const Tensor& expected, DType precision) {
  const Tensor host = expected.detach().to(Device::cpu()).to(DType::f64);
  const double largest = host.numel() > 0 ? where(isfinite(host), abs(host), 0).max().item() : 0;
  return close(actual, host, 0, (precision == DType::f32 ? 5e-6 : 1e-13) * std::max(largest, 1.0));
}

void check_agreement(const Tensors& actual, const Tensors& expected, DType precision) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("result (0) or gradient: ", i);
    CHECK(agrees(actual[i], expected[i], precision));
  }
}

/// Compares first and second derivatives with central differences, along a random direction for each variable.
void check_differences(Sample& sample, bool second_order) {
  constexpr double kStep = 1e-6;
  const Tensors arguments = sample.arguments(DType::f64, DType::f64);
  const Tensors results = sample.evaluate(arguments, true);
  for (std::size_t i = 0, variable = 0; i < arguments.size() && results.size() > 1; ++i) {
    if (!sample.is_variable(i)) continue;
    INFO("input ", i);
    const Tensor direction = draw({arguments[i].shape()}).to(device());
    const auto moved = [&](double step) {
      Tensors nearby = arguments;
      nearby[i] = (arguments[i].detach() + step * direction).set_requires_grad(true);
      return sample.evaluate(nearby);
    };
    const Tensors above = moved(kStep), below = moved(-kStep);
    const auto difference = [&](std::size_t k) { return (above[k].detach() - below[k].detach()) / (2 * kStep); };
    const Tensor slope = sum(results[++variable] * direction), terms = difference(0) * sample.upstream();
    CHECK(close(slope, sum(terms), 0, 1e-6 * (1 + norm(terms).item())));
    if (!second_order) continue;
    const Tensors wanted = sample.variables(arguments);
    const Tensors curvature = slope.requires_grad() ? grad(slope, wanted, {.retain_graph = true, .allow_unused = true})
                                                    : Tensors(wanted.size());
    for (std::size_t k = 0; k < wanted.size(); ++k) {
      INFO("second derivative for variable ", k);
      const Tensor expected = difference(k + 1);
      CHECK(close(curvature[k].defined() ? curvature[k] : zeros_like(expected), expected, 1e-6,
                  1e-6 * (1 + norm(expected).item())));
    }
  }
}

void check_size(const Row& row, int64_t n) {
  INFO("n = ", n);
  Sample sample(row, n);
  const Tensors exact = sample.evaluate(sample.arguments(DType::f64, DType::f64));
  CHECK(exact[0].device() == device());
  CHECK(agrees(exact[0], row.reference(sample.values()), DType::f64));
  for (const auto& [dtype, layout] : {std::pair{DType::f32, MemoryLayout::dense},
                                      {DType::f32, MemoryLayout::reversed_axes},
                                      {DType::f64, MemoryLayout::gapped}}) {
    INFO(dtype, ", layout ", static_cast<int>(layout));
    const Tensors arguments = sample.arguments(dtype, dtype, layout);
    const Tensors results = sample.evaluate(arguments, false, layout);
    check_agreement(results, exact, dtype);
    if (is_float(exact[0].dtype())) CHECK(results[0].dtype() == dtype);
    for (std::size_t i = 0; i < arguments.size(); ++i) CHECK(equal(arguments[i], sample.values()[i]));
  }
  INFO("the fused and the recorded backward");
  check_agreement(sample.evaluate(sample.arguments(DType::f64, DType::f64), true), exact, DType::f64);
  check_differences(sample, n <= 3);
}

void check_promotion(const Row& row, int64_t n) {
  INFO("f32 with f64");
  Sample sample(row, n);
  if (sample.variables(sample.values()).size() < 2 || !sample.is_variable(0)) return;
  const Tensors exact = sample.evaluate(sample.arguments(DType::f64, DType::f64));
  const Tensors mixed = sample.evaluate(sample.arguments(DType::f32, DType::f64));
  CHECK(mixed[0].dtype() == exact[0].dtype());
  check_agreement(mixed, exact, DType::f32);
}

void check_threads(const Row& row) {
  INFO("threads");
  const int before = get_num_threads();
  Sample sample(row, row.large);
  const Tensors arguments = sample.arguments(DType::f64, DType::f64);
  set_num_threads(1);
  const Tensors alone = sample.evaluate(arguments);
  set_num_threads(3);
  const Tensors shared = sample.evaluate(arguments), again = sample.evaluate(arguments);
  set_num_threads(before);
  for (std::size_t i = 0; i < alone.size(); ++i) {
    CHECK(allclose(shared[i], alone[i], 1e-11, 1e-11));
    CHECK((shared[i] == again[i]).all().item<bool>());
  }
}

void check_large_like_cpu(const Row& row) {
  INFO("the large size beside the CPU");
  Sample sample(row, row.large);
  Tensors arguments = sample.arguments(DType::f64, DType::f64);
  const Tensors on_gpu = sample.evaluate(arguments);
  for (Tensor& x : arguments) x = x.detach().to(Device::cpu()).set_requires_grad(x.requires_grad());
  const Tensors on_cpu = sample.evaluate(arguments);
  for (std::size_t i = 0; i < on_gpu.size(); ++i) CHECK(allclose(on_gpu[i].to(Device::cpu()), on_cpu[i], 1e-11, 1e-11));
}

/// Full Jacobians, of first and second order. They take too many calls for an emulated GPU.
void check_with_gradcheck(const Row& row) {
  Sample sample(row, typical_size(row));
  const Tensors arguments = sample.arguments(DType::f64, DType::f64), results = sample.evaluate(arguments);
  if (results.size() == 1) return;
  // It rightly calls a check inconclusive where a whole gradient is 0.
  const bool conclusive =
      std::all_of(results.begin() + 1, results.end(), [](const Tensor& g) { return g.any().item<bool>(); });
  const GradcheckReport report = gradcheck(row.call, arguments, {.order = 2});
  CHECK_MESSAGE((conclusive ? report.verdict == Verdict::pass : report.verdict != Verdict::fail), report);
}

void check_current_row() {
  const Row& row = table().at(doctest::getContextOptions()->currentTest->m_name);
  for (const int64_t n : row.sizes) check_size(row, n);
  check_promotion(row, typical_size(row));
  if (emulated()) return;
  check_with_gradcheck(row);
  if (row.large > 0) device().is_cuda() ? check_large_like_cpu(row) : check_threads(row);
}

/// The first field after a brace: a literal, or a constant of the same file.
std::string name_after(const std::string& source, std::size_t brace) {
  const auto first = source.find_first_not_of(" \n", brace + 1);
  const std::string word = source.substr(first, source.find(',', first) - first);
  const auto start = source.find('"', word[0] == '"' ? first : source.find(word + " =")) + 1;
  return source.substr(start, source.find('"', start) - start);
}

/// The names in the library's op descriptors and formulas.
std::set<std::string> declared_ops() {
  std::set<std::string> names;
  for (const char* folder : {"autograd", "nn", "backends/formulas"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      const std::string source = (std::ostringstream() << std::ifstream(entry.path()).rdbuf()).str();
      for (const char* marker : {"constexpr tape::Op ", "constexpr Op ", "constexpr Traits "}) {
        for (auto at = source.find(marker); at != std::string::npos; at = source.find(marker, at + 1)) {
          auto open = source.find('{', at);
          if (source.find("[]", at) > open) names.insert(name_after(source, open));
          // In an array of descriptors, each further brace opens one.
          while (source.find("[]", at) < open && (open = source.find('{', open + 1)) < source.find(';', at)) {
            names.insert(name_after(source, open));
          }
        }
      }
    }
  }
  return names;
}

struct OpCollector : tape::Observer {
  void on_forward(const tape::Op& op, std::span<const Tensor* const> /*inputs*/, const Tensor& /*result*/) override {
    names.insert(op.name);
  }
  void on_backward(tape::Node& /*node*/, const Tensor& /*grad*/, std::span<const Tensor> /*given*/) override {}
  std::set<std::string> names;
};

}  // namespace

const std::map<std::string, Row>& op_table() { return table(); }

Tensor draw(const Input& input) {
  if (input.kind == Input::variable || input.kind == Input::constant) {
    return (rand(input.shape) * (input.high - input.low) + input.low).to(DType::f64);
  }
  const Tensor values = randint(input.low, std::max(input.high, input.low + 1), input.shape);
  return input.kind == Input::mask ? values != 0 : values;
}

int64_t typical_size(const Row& row) { return row.sizes[std::min<std::size_t>(2, row.sizes.size() - 1)]; }

bool add_rows(std::vector<Row> rows) {
  for (Row& row : rows) {
    const std::string name = "op: " + row.name;
    const auto [entry, is_new] = table().emplace(name, std::move(row));
    if (!is_new) throw Error("the op table has two rows named " + name);
    // Doctest tells test cases apart by line and name, and lists them by line.
    const doctest::detail::TestCase test(check_current_row, __FILE__, table().size(),
                                         doctest::detail::TestSuite() * "ops");
    doctest::detail::regTest(doctest::detail::TestCase(test) * entry->first.c_str());
  }
  return true;
}

TEST_CASE("every op has a row in the op table") {
  OpCollector collector;
  for (const auto& [name, row] : table()) {
    Sample sample(row, typical_size(row));
    const Tensors arguments = sample.arguments(DType::f64, DType::f64);
    const tape::Override watch(tape::this_thread.observer, &collector);
    const Tensor result = row.call(arguments);
    // Some ops only arise as the derivative of another.
    if (result.requires_grad()) {
      grad(result, sample.variables(arguments), {.grad_outputs = {result}, .create_graph = true, .allow_unused = true});
    }
  }
  std::set<std::string> declared = declared_ops();
  declared.erase("linspace");    // It has a formula, but no inputs.
  declared.erase("compile");     // It stands for the history that a compiled function's result lacks.
  declared.erase("write_view");  // It is part of a write, which an observer sees as one op.
  REQUIRE(declared.contains("matmul"));
  REQUIRE(declared.contains("relu"));
  for (const std::string& name : declared) CHECK_MESSAGE(collector.names.contains(name), name, " has no row");
}

}  // namespace test
