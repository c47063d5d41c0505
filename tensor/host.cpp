#include "host.hpp"

#include "error.hpp"
#include "map.hpp"

namespace reel::detail::core {
namespace {

backend::Status throw_unless_true(const HostCall& call) {
  if (!*static_cast<const bool*>(call.in)) throw Error(call.text);
  return backend::Status::ok;
}

}  // namespace

void require(const Array& condition, const char* message) {
  const Array flag = moved(condition, cpu_backend());
  launch(cpu_backend(), throw_unless_true, HostCall{message, flag.address(), nullptr});
}

}  // namespace reel::detail::core
