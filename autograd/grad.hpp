#pragma once

#include <concepts>
#include <optional>

#include "tensor.hpp"

namespace reel {

/// Whether this thread's ops are being recorded.
bool is_grad_enabled();

/// Turns recording on or off for this thread, until the end of the scope.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode();

 private:
  bool before_;
};

/// Nothing is recorded while it lives: `NoGrad guard;`.
class NoGrad : GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

struct GradOptions {
  /// The gradient of each output. A scalar output needs none.
  Tensors grad_outputs = {};
  /// Keeps what the graph saved. By default, when `create_graph` is set.
  std::optional<bool> retain_graph = {};
  /// Records the gradients' own graph, for higher derivatives.
  bool create_graph = false;
  /// An input that the outputs do not depend on gives an absent tensor, not an error.
  bool allow_unused = false;
  /// Such an input gives zeros, even if the outputs have no history at all, as the gradient of a linear function has
  /// not.
  bool materialize_grads = false;
};

/// The gradient of `output` for each of `inputs`, which need not be leaves. No `grad()` changes.
Tensors grad(const Tensor& output, const Tensors& inputs, const GradOptions& options = {});
/// The same for one input.
Tensor grad(const Tensor& output, const std::derived_from<Tensor> auto& input, const GradOptions& options = {}) {
  return grad(output, Tensors{input}, options)[0];
}
/// The same for the sum over several outputs.
Tensors grad(std::span<const Tensor> outputs, const Tensors& inputs, const GradOptions& options = {});

}  // namespace reel
