#include "checks.hpp"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace test {

namespace {

bool device_is(const std::string& wanted) {
  const char* name = std::getenv("REEL_TEST_DEVICE");
  return name && name == wanted;
}

}  // namespace

Device device() { return device_is("cuda") || emulated() ? Device::cuda() : Device::cpu(); }
bool emulated() { return device_is("emulated"); }

TensorOptions here(std::optional<DType> dtype, bool requires_grad) { return {dtype, device(), requires_grad}; }
Tensor make(const core::Literal& values, std::optional<DType> dtype) { return tensor(values, here(dtype)); }
Tensor leaf(const core::Literal& values, DType dtype) { return tensor(values, here(dtype, true)); }

std::ostream& operator<<(std::ostream& out, const Finding& finding) { return out << finding.problem; }

Finding close(const Tensor& actual, const Tensor& expected, double relative, double absolute) {
  if (!actual.defined()) return {"the tensor is absent"};
  if (actual.shape() != expected.shape()) {
    return {"shape " + to_string(actual.shape()) + ", expected " + to_string(expected.shape())};
  }
  const std::vector<double> actual_values = actual.to_vector<double>(), expected_values = expected.to_vector<double>();
  const double *got = actual_values.data(), *wanted = expected_values.data();
  for (int64_t i = 0, count = actual.numel(); i < count; ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= relative * std::abs(wanted[i]) + absolute) continue;
    std::ostringstream problem;
    problem.precision(17);
    problem << "element " << i << " of " << actual.shape() << " is " << got[i] << ", expected " << wanted[i];
    return {problem.str()};
  }
  return {};
}

Finding close(const Tensor& actual, const core::Literal& expected, double relative, double absolute) {
  return close(actual, tensor(expected, {DType::f64}), relative, absolute);
}

Finding equal(const Tensor& actual, const Tensor& expected) { return close(actual, expected, 0); }
Finding equal(const Tensor& actual, const core::Literal& expected) { return close(actual, expected, 0); }

Finding identical(const Tensors& actual, const Tensors& expected) {
  if (actual.size() != expected.size()) return {"the lists differ in length"};
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::string place = "tensor " + std::to_string(i) + ": ";
    if (actual[i].defined() != expected[i].defined()) return {place + "only one is absent"};
    if (!actual[i].defined()) continue;
    if (actual[i].dtype() != expected[i].dtype()) return {place + "the dtypes differ"};
    if (const Finding finding = equal(actual[i], expected[i]); !finding) return {place + finding.problem};
  }
  return {};
}

Finding throws(const std::function<void()>& action, const std::string& words) {
  try {
    action();
    synchronize();
  } catch (const Error& error) {
    const std::string message = error.what();
    return {message.find(words) == std::string::npos ? "'" + message + "' lacks '" + words + "'" : ""};
  }
  return {"nothing was thrown"};
}

Folder::Folder() : path_(std::filesystem::temp_directory_path() / "reel-test-XXXXXX") {
  REQUIRE(mkdtemp(path_.data()) != nullptr);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Folder::write(const std::string& name, const std::string& bytes) const {
  std::string file = path_ + "/" + name;
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace test
