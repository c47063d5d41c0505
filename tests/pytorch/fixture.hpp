#pragma once

// Compares reel with what the scripts in this folder recorded from PyTorch, to 1e-9. See fixture.py.

#include <functional>
#include <map>
#include <reel/reel.hpp>
#include <string>
#include <vector>

namespace test::pytorch {

using namespace reel;

/// One recorded case. Its tensors are on the test device.
class Case {
 public:
  /// An input tensor; absent if the script gave none.
  Tensor operator[](const std::string& name) const;
  /// Whether the script gave this option.
  bool has(const std::string& name) const { return options_.contains(name); }
  /// An option, or `fallback` if the script gave none. Booleans are 0 and 1.
  double number(const std::string& name, double fallback = 0) const;
  int64_t integer(const std::string& name, int64_t fallback = 0) const;
  bool flag(const std::string& name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  std::vector<int64_t> integers(const std::string& name) const;
  std::string text(const std::string& name) const { return has(name) ? options_.at(name) : ""; }

  /// For Recorder.function: compares the outputs, runs backward, and compares the gradients.
  void expect(const Tensors& outputs) const;
  void expect(const Tensor& output) const { expect(Tensors{output}); }

  /// Makes `module` f64, moves it to the test device, and loads the state that PyTorch's started with.
  void load(nn::Module& module) const;
  /// For Recorder.module, after `load`: also compares its parameters' gradients and its buffers.
  void expect(const nn::Module& module, const Tensors& outputs) const;
  void expect(const nn::Module& module, const Tensor& output) const { expect(module, Tensors{output}); }
  /// For Recorder.training, after `load`: compares what each `step(i)` returns, and then the module's state.
  void expect_training(const nn::Module& module, const std::function<Tensor(int64_t)>& step) const;

 private:
  friend void for_each_case(const std::string& script, const std::string& name,
                            const std::function<void(const Case&)>& check);
  const StateDict& part(const std::string& name) const;

  std::map<std::string, StateDict> parts_;
  std::map<std::string, std::string> options_;
};

/// Calls `check` on each case called `name` that tests/pytorch/`script`.py recorded. There must be one.
void for_each_case(const std::string& script, const std::string& name, const std::function<void(const Case&)>& check);

}  // namespace test::pytorch
