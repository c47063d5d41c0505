#pragma once

#include <concepts>
#include <cstring>
#include <iosfwd>
#include <memory>
#include <string>
#include <typeinfo>
#include <unordered_set>
#include <utility>
#include <vector>

#include "../autograd/ops/subscript.hpp"
#include "checkpoints/saved_state.hpp"

namespace reel::detail {
struct Lineage;
namespace program {
class Signature;
}  // namespace program
namespace core {
struct Checkpointing;
}  // namespace core

/// C++ has no such test, so this reads the flag that the Itanium C++ ABI puts in a pointer to a member function.
template <class Function>
bool is_virtual(Function function) {
  std::ptrdiff_t words[2] = {};
  std::memcpy(words, &function, sizeof function);
#if defined(__arm__) || defined(__aarch64__)
  const std::ptrdiff_t flagged = words[1];
#else
  const std::ptrdiff_t flagged = words[0];
#endif
  return std::is_member_function_pointer_v<Function> && (flagged & 1) != 0;
}

}  // namespace reel::detail

namespace reel::nn {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct LoadOptions {
  /// If false, it loads what fits and leaves out the rest.
  bool strict = true;
};

/// A tree of named parameters, buffers and child modules. Derive from it, and write a `forward` of any signature.
class Module {
 public:
  Module();
  Module(Module&&) noexcept;
  virtual ~Module();

  /// Moves a child to the heap, so the reference stays good when this module moves.
  template <std::derived_from<Module> M>
  M& add(const std::string& name, M module) {
    return static_cast<M&>(adopt(name, std::make_unique<M>(std::move(module))));
  }
  /// Registers a tensor to train, and returns it. Two modules may register the same one; a frozen one stays so.
  Tensor parameter(const std::string& name, const Tensor& value);
  /// Registers a tensor that is saved and moved with the module, but not trained. Assigning to the returned handle
  /// changes what is registered; assigning to a copy of it does not.
  Tensor buffer(const std::string& name, const Tensor& value);

  /// Those of all descendants too, frozen ones included; a shared one comes once.
  Tensors parameters() const;
  /// The same, with names such as "hidden.weight".
  NamedTensors named_parameters() const;
  /// The buffers of all descendants too; a shared one comes once.
  NamedTensors named_buffers() const;
  /// Itself, under "", and all its descendants under their paths.
  std::vector<std::pair<std::string, Module*>> named_modules();
  std::vector<std::pair<std::string, const Module*>> named_modules() const;
  /// Freezes all its parameters, or lets them train again.
  void set_requires_grad(bool wanted) const;
  /// Drops every parameter's gradient.
  void zero_grad() const;

  /// A copy of all parameters and buffers, which training does not change.
  StateDict state_dict() const;
  /// Copies values in, converting their dtype and device. If any key is missing, unexpected or misshapen, it lists
  /// them all and changes nothing. A shared parameter needs only one of its names.
  /// Unless it is strict, it returns those keys instead, in sorted order, and loads the others.
  std::vector<std::string> load_state_dict(const StateDict& state, LoadOptions options = {});

  /// Switches all descendants to training, or to evaluation. A new module is training.
  void train(bool training = true);
  /// `train(false)`.
  void eval() { train(false); }
  /// Which of the two it is in.
  bool is_training() const;

  /// Moves or converts all parameters and buffers. They keep their identity, so optimizers keep working.
  void to(Device device);
  /// Integer buffers stay as they are.
  void to(DType dtype);

  /// Tells `compile` what a program depends on, for the library's own use.
  void add_to(detail::program::Signature& signature) const;

  /// The tree, with each module's parameter count.
  friend std::ostream& operator<<(std::ostream& out, const Module& module);

 protected:
  /// Not public, since `sequential[0] = layer` would replace only this part of a module.
  Module& operator=(Module&&) & noexcept;
  /// Puts `child` in the place of child `i`, under that one's name.
  Module& replace_child(std::size_t i, std::unique_ptr<Module> child);
  /// For a layer that acts differently in evaluation, before and after its work. If `eval()` cannot reach it, the first
  /// throws inside an evaluating model, and the second makes the optimizer's next step throw.
  void require_reachable_mode(const char* kind) const;
  void note_modal_result(const char* kind, const Tensor& result) const;
  /// Says that all its modules are its children, as in a Sequential.
  void mark_as_container();

  /// Runs `forward`, a call of `module`. Its errors then name the layer, and the layers in it know if it is evaluating.
  template <class Forward>
  static decltype(auto) as_layer(const Module& module, Forward forward) {
    const Evaluating scope(module);
    try {
      return forward();
    } catch (Error& error) {
      module.add_path_to(error);
      throw;
    }
  }
  [[noreturn]] static void throw_other_type(const Module& child, const std::type_info& wanted);
  [[noreturn]] void throw_skipped_forward(const std::type_info& base) const;
  /// What printing shows in brackets after the type's name.
  virtual std::string describe() const { return {}; }

 private:
  friend detail::core::Checkpointing;
  std::vector<std::string> stage_load(const detail::core::SavedState& state, detail::core::Changes& changes,
                                      LoadOptions options = {}) const;
  class Evaluating {
   public:
    explicit Evaluating(const Module& module) : is_on_(!module.training_) {
      if (is_on_) outer_ = exchange_evaluating(&module);
    }
    Evaluating(const Evaluating&) = delete;
    Evaluating& operator=(const Evaluating&) = delete;
    ~Evaluating() {
      if (is_on_) exchange_evaluating(outer_);
    }

   private:
    bool is_on_;
    const Module* outer_ = nullptr;
  };
  void add_path_to(Error& error) const;
  static const Module* exchange_evaluating(const Module* module);
  const std::shared_ptr<detail::Lineage>& lineage() const;
  void attach(Module& child, const std::string& name);
  void move_to_path(const std::string& prefix);
  Module& adopt(const std::string& name, std::unique_ptr<Module> child);
  void take_name(const char* op, const std::string& name);
  /// Appends each parameter, and if asked each buffer, once per name that it has.
  void collect(NamedTensors& out, const std::string& prefix, bool with_buffers) const;
  NamedTensors collect(bool with_buffers) const;
  void print(std::ostream& out, int depth) const;

  std::shared_ptr<detail::Lineage> lineage_;
  std::unordered_set<std::string> names_;
  NamedTensors parameters_, buffers_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  bool training_ = true;
  bool is_container_ = false;
};

/// A module whose `forward` can also be called as `module(...)`: `struct Net : nn::Callable<Net>`.
template <class Self>
class Callable : public Module {
 public:
  /// Calls `forward`.
  template <class... Args, class M = const Self>
  auto operator()(Args&&... args) const -> decltype(std::declval<M&>().forward(std::forward<Args>(args)...)) {
    require_own_forward();
    return as_layer(*this,
                    [&]() -> decltype(auto) { return static_cast<M&>(*this).forward(std::forward<Args>(args)...); });
  }
  template <class... Args, class M = Self>
  auto operator()(Args&&... args) -> decltype(std::declval<M&>().forward(std::forward<Args>(args)...)) {
    require_own_forward();
    return as_layer(*this,
                    [&]() -> decltype(auto) { return static_cast<M&>(*this).forward(std::forward<Args>(args)...); });
  }

 private:
  /// From here, only a virtual call can reach the `forward` of a class that derives from Self.
  void require_own_forward() const {
    if constexpr (requires { &Self::forward; } && !std::is_final_v<Self>) {
      if (!detail::is_virtual(&Self::forward) && typeid(*this) != typeid(Self)) throw_skipped_forward(typeid(Self));
    }
  }
};

/// The base of the library's layers, whose `forward(const Tensor&) const` is virtual. A subclass's `forward` that
/// differs only in a `const` or a `&` would be skipped. It overrides one of these instead, and so fails to compile.
template <class Self>
class Layer : public Callable<Self> {
 public:
  virtual Tensor forward(const Tensor& x) const = 0;

 private:
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
  [[noreturn]] virtual Tensor forward(const Tensor&) final { __builtin_trap(); }
  [[noreturn]] virtual Tensor forward(Tensor) final { __builtin_trap(); }
  [[noreturn]] virtual Tensor forward(Tensor) const final { __builtin_trap(); }
#pragma GCC diagnostic pop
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
