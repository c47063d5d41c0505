#pragma once

#include <concepts>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/saved_state.hpp"

namespace reel::core {
struct Checkpointing;
}

namespace reel::nn {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A tree of named parameters, buffers and child modules. Derive from it, and write a `forward` of any signature.
class Module {
 public:
  Module();
  Module(Module&&) = default;
  virtual ~Module() = default;

  /// Moves a child to the heap, so the reference stays good when this module moves.
  template <std::derived_from<Module> M>
  M& add(const std::string& name, M module) {
    return static_cast<M&>(adopt(name, std::make_unique<M>(std::move(module))));
  }
  /// Registers a tensor to train, and returns it. Two modules may register the same one; a frozen one stays so.
  Tensor parameter(const std::string& name, const Tensor& value);
  /// Registers a tensor that is saved and moved with the module, but not trained.
  Tensor buffer(const std::string& name, const Tensor& value);

  /// Those of all descendants too, frozen ones included; a shared one comes once.
  Tensors parameters() const;
  /// The same, with names such as "hidden.weight".
  NamedTensors named_parameters() const;
  /// The buffers of all descendants too; a shared one comes once.
  NamedTensors named_buffers() const;
  /// Drops every parameter's gradient.
  void zero_grad() const;

  /// A copy of all parameters and buffers, which training does not change.
  StateDict state_dict() const;
  /// Copies values in, converting their dtype and device. If any key is missing, unexpected or misshapen, it lists
  /// them all and changes nothing. A shared parameter needs only one of its names.
  void load_state_dict(const StateDict& state);

  /// Switches all descendants to training, or to evaluation. A new module is training.
  void train(bool training = true);
  /// `train(false)`.
  void eval() { train(false); }
  /// Which of the two it is in.
  bool is_training() const { return training_; }

  /// Moves or converts all parameters and buffers. They keep their identity, so optimizers keep working.
  void to(Device device);
  /// Integer buffers stay as they are.
  void to(DType dtype);

  /// The tree, with each module's parameter count.
  friend std::ostream& operator<<(std::ostream& out, const Module& module);

 protected:
  /// Not public, since `sequential[0] = layer` would replace only this part of a module.
  Module& operator=(Module&&) & = default;
  /// Puts `child` in the place of child `i`, under that one's name.
  Module& replace_child(std::size_t i, std::unique_ptr<Module> child);
  /// Whether it is in no module, and some model has been set to evaluation since this one was made.
  bool missed_eval() const;
  /// What printing shows in brackets after the type's name.
  virtual std::string describe() const { return {}; }

 private:
  friend core::Checkpointing;
  void stage_load(const core::SavedState& state, core::Changes& changes) const;
  void move_to_path(const std::string& prefix);
  Module& adopt(const std::string& name, std::unique_ptr<Module> child);
  void require_new_name(const char* op, const std::string& name) const;
  /// Appends each parameter, and if asked each buffer, once per name that it has.
  void collect(NamedTensors& out, const std::string& prefix, bool with_buffers) const;
  NamedTensors collect(bool with_buffers) const;
  void print(std::ostream& out, int depth) const;

  std::string prefix_;  ///< Its place in its model, such as "blocks.0.".
  NamedTensors parameters_, buffers_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  bool training_ = true;
  /// Until it is added to a module or given a mode, the count of all models' eval() calls when it was made.
  std::optional<uint64_t> alone_since_;
};

/// A module whose `forward` can also be called as `module(...)`: `struct Net : nn::Callable<Net>`.
template <class Self>
class Callable : public Module {
 public:
  /// Calls `forward`.
  template <class... Args, class M = const Self>
  auto operator()(Args&&... args) const -> decltype(std::declval<M&>().forward(std::forward<Args>(args)...)) {
    return static_cast<M&>(*this).forward(std::forward<Args>(args)...);
  }
  template <class... Args, class M = Self>
  auto operator()(Args&&... args) -> decltype(std::declval<M&>().forward(std::forward<Args>(args)...)) {
    return static_cast<M&>(*this).forward(std::forward<Args>(args)...);
  }
};

/// The module of a function with an options struct.
template <class Self, class Options>
class Configured : public Callable<Self> {
 public:
  Configured() = default;
  explicit Configured(Options options) : options_(std::move(options)) {}

 protected:
  Options options_;
};

}  // namespace reel::nn
