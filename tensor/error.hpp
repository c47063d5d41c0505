#pragma once

#include <stdexcept>

namespace reel {

/// What reel throws for every mistake and failure.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace reel
