#pragma once

#include <cstdint>

namespace reel::nn {

/// Which axis is time. It has no default, since the wrong one mixes a batch's sequences without any error.
enum class Layout : uint8_t {
  time_first,   ///< (time, batch, features)
  batch_first,  ///< (batch, time, features)
};

/// "time_first" or "batch_first".
constexpr const char* to_string(Layout layout) { return layout == Layout::time_first ? "time_first" : "batch_first"; }

}  // namespace reel::nn
