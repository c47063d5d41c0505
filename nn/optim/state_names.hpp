#pragma once

#include <functional>
#include <string>
#include <vector>

#include "../checkpoints/saved_state.hpp"

namespace reel::detail::core {

/// The names under which an optimizer's state holds its parameters. An empty or repeated name gets a number, by its
/// place. If two such parameters also have one shape, they are *twins*: a load could not tell that they have changed
/// places. So the state holds a checksum of each twin's elements, and loads only into tensors that have those.
class StateNames {
 public:
  using Naming = std::function<std::string(const Tensor& parameter)>;
  explicit StateNames(Tensors parameters, const Naming& naming = &Tensor::name);

  const Tensors& parameters() const { return parameters_; }
  const std::string& operator[](std::size_t i) const { return names_[i]; }

  /// `state` and the twins' checksums.
  StateDict with_checksums(StateDict state) const;
  /// `state` less those, if they and the names fit. Each parameter has a key that ends in `suffix`.
  SavedState checked(const char* optimizer, SavedState state, const std::string& suffix) const;

 private:
  Tensors parameters_;
  std::vector<std::string> names_;
  std::vector<std::vector<std::size_t>> twins_;
};

}  // namespace reel::detail::core
