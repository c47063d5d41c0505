#pragma once

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "module.hpp"

namespace reel::nn {

/// Feeds each module's result to the next. Children are named "0", "1" and so on.
class Sequential : public Layer<Sequential> {
 public:
  Sequential() = default;
  template <std::derived_from<Module>... Modules>
    requires(sizeof...(Modules) > 1 || !(std::is_same_v<Modules, Sequential> && ...))
  Sequential(Modules... modules) {
    (push_back(std::move(modules)), ...);
  }

  /// Appends any module whose `forward` takes and returns one tensor.
  template <std::derived_from<Module> M>
  M& push_back(M module) {
    return add(std::to_string(stages_.size()), std::move(module));
  }
  /// The same, with a name of its own.
  template <std::derived_from<Module> M>
  M& add(const std::string& name, M module) {
    mark_as_container();
    M& child = Module::add(name, std::move(module));
    stages_.push_back(stage_of(child));
    return child;
  }
  /// Puts a module in the place of child `i`, such as a new head for fine-tuning. Make the optimizer afterwards.
  template <std::derived_from<Module> M>
  M& replace(std::size_t i, M module) {
    require_child(i);
    M& child = static_cast<M&>(replace_child(i, std::make_unique<M>(std::move(module))));
    stages_[i] = stage_of(child);
    return child;
  }

  /// The count of children.
  std::size_t size() const { return stages_.size(); }
  /// Child `i`, which must exist.
  Module& operator[](std::size_t i) const {
    require_child(i);
    return *stages_[i].module;
  }

  /// Each child in turn.
  virtual Tensor forward(const Tensor& input) const {
    Tensor x = input;
    for (const Stage& stage : stages_) x = stage.forward(*stage.module, std::move(x));
    return x;
  }

 private:
  struct Stage {
    Module* module;
    Tensor (*forward)(Module&, Tensor&&);
  };
  template <class M>
  static Stage stage_of(M& child) {
    return {&child, [](Module& self, Tensor&& x) -> Tensor { return static_cast<M&>(self).forward(std::move(x)); }};
  }
  void require_child(std::size_t i) const {
    if (i >= size())
      throw Error("Sequential: there is no module " + std::to_string(i) + " among " + std::to_string(size()));
  }

  std::vector<Stage> stages_;
};

/// Merges a range of axes; by default, all but the batch.
class Flatten : public Layer<Flatten> {
 public:
  explicit Flatten(Axis first = 1, Axis last = -1) : first_(first), last_(last) {}
  virtual Tensor forward(const Tensor& x) const { return x.flatten(first_, last_); }

 private:
  Axis first_, last_;
};

/// Returns its input.
class Identity final : public Callable<Identity> {
 public:
  static Tensor forward(Tensor x) { return x; }
};

}  // namespace reel::nn
