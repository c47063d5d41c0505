#pragma once

// Calls of the kernel table, and graphs of them.

#include "../../support/checks.hpp"

namespace test {

using backend::Backend;
using backend::Status;
using Calls = std::function<void()>;

inline const Backend& table() { return core::backend_of(device()); }

template <class Entry, class... Args>
void run(Entry Backend::* entry, const Args&... args) {
  core::call_entry(table(), table().*entry, args...);
}

template <class T = void>
T* address(const Tensor& x) {
  return x.array().data<T>();
}

class Graph {
 public:
  explicit Graph(const Calls& calls) {
    const auto body = [](const void* argument) {
      (*static_cast<const Calls*>(argument))();
      return Status::ok;
    };
    run(&Backend::capture, +body, &calls, &handle_);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { table().release_graph(handle_); }

  void launch() const { run(&Backend::launch_graph, handle_); }

 private:
  void* handle_ = nullptr;
};

/// out = x x, for square matrices of f32.
inline backend::MatmulCall square_of(const Tensor& x, const Tensor& out) {
  const int64_t n = x.size(0);
  return {DType::f32, 1, n, n, n, {address(x), 0, n, 1}, {address(x), 0, n, 1}, address(out)};
}

}  // namespace test
