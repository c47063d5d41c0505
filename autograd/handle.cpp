#include "handle.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <cstdlib>
#include <memory>
#include <span>

#include "../tensor/fail.hpp"

namespace reel::detail::tape {
namespace {

/// The function of this library that the user's code has called, from the stack. Every op reads its arguments through
/// the same few accessors, and handing its name down to each would slow them all.
std::string outermost_call() {
  void* frames[32];
  Dl_info own{}, place{};
  dladdr(reinterpret_cast<void*>(&throw_absent), &own);
  std::string call;
  for (void* frame : std::span(frames, backtrace(frames, 32))) {
    // A return address may lie just past the end of its function.
    if (dladdr(static_cast<char*>(frame) - 1, &place) == 0 || place.dli_fbase != own.dli_fbase) {
      if (call.empty()) continue;
      break;
    }
    if (!place.dli_sname) continue;
    const std::unique_ptr<char, decltype(&std::free)> symbol(
        abi::__cxa_demangle(place.dli_sname, nullptr, nullptr, nullptr), &std::free);
    const std::string_view name = symbol ? symbol.get() : "";
    if (name.starts_with("reel::")) call = name.substr(6, name.find_first_of("([") - 6);
  }
  return call.starts_with("detail::") ? "" : call;
}

}  // namespace

void throw_absent(const Handle& handle, const char* accessor) {
  const std::string call = outermost_call();
  const char* reason = handle.reason_for_absence();
  core::fail(
      "{}: a tensor is absent. {}", call.empty() ? accessor : call,
      reason ? reason : "It was default-constructed or moved from, or is a grad() that backward has not filled.");
}

void Handle::free() const noexcept {
  if (is_variable()) return delete variable();
  destroy(get());
}

Handle Handle::absent(const char* reason) {
  Handle handle;
  handle.bits_ = reinterpret_cast<uintptr_t>(new Variable{{}, {}, {}, reason}) | 1;
  return handle;
}

Handle Handle::share_variable() {
  if (!is_variable()) {
    const auto state = core::Ref<State>::share(get());
    *this = Handle();
    bits_ = reinterpret_cast<uintptr_t>(new Variable{{}, state, state}) | 1;
  }
  counted()->add_reference();
  Handle second;
  second.bits_ = bits_;
  return second;
}

}  // namespace reel::detail::tape
