#pragma once

// What every test file uses.

#include <doctest/doctest.h>

#include <functional>
#include <limits>
#include <reel/reel.hpp>
#include <string>

namespace test {

using namespace reel;
using namespace reel::detail;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Where tests make their tensors: the CPU, or the GPU if REEL_TEST_DEVICE is "cuda" or "emulated".
Device device();
/// Whether that GPU is the emulation, which is too slow for large sizes and long loops.
bool emulated();
/// Options for a tensor on that device.
TensorOptions here(std::optional<DType> dtype = {}, bool requires_grad = false);
/// `tensor(values)` on that device.
Tensor make(const core::Literal& values, std::optional<DType> dtype = {});
/// The same, as a leaf that requires a gradient.
Tensor leaf(const core::Literal& values, DType dtype = DType::f32);

/// For CHECK. It is true if nothing is wrong, and otherwise prints what is.
struct Finding {
  std::string problem;
  explicit operator bool() const { return problem.empty(); }
  friend std::ostream& operator<<(std::ostream& out, const Finding& finding);
};

/// Equal shapes, and |actual - expected| <= relative |expected| + absolute. NaN equals NaN. Dtype and device may
/// differ.
Finding close(const Tensor& actual, const Tensor& expected, double relative = 1e-6, double absolute = 0);
Finding close(const Tensor& actual, const core::Literal& expected, double relative = 1e-6, double absolute = 0);
Finding equal(const Tensor& actual, const Tensor& expected);
Finding equal(const Tensor& actual, const core::Literal& expected);
/// Equal shapes, dtypes and values; NaN equals NaN, and an absent tensor an absent one.
Finding identical(const Tensors& actual, const Tensors& expected);

/// Whether `action`, or the synchronisation after it, throws a reel::Error that holds `words`.
Finding throws(const std::function<void()>& action, const std::string& words);

/// A new folder, removed with the object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();
  const std::string& path() const { return path_; }
  /// Writes a file, and returns its path.
  std::string write(const std::string& name, const std::string& bytes) const;

 private:
  std::string path_;
};

}  // namespace test

#define CHECK_ERROR(expression, words) CHECK(test::throws([&] { (void)(expression); }, words))
