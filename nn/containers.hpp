#pragma once

#include <functional>
#include <iterator>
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

  /// The same as its own type: `net.at<Linear>(0).weight`.
  template <std::derived_from<Module> M>
  M& at(std::size_t i) const {
    M* child = dynamic_cast<M*>(&(*this)[i]);
    if (!child) throw_other_type((*this)[i], typeid(M));
    return *child;
  }

  /// Each child in turn.
  Tensor forward(const Tensor& input) const override {
    Tensor x = input;
    for (const Stage& stage : stages_) {
      x = as_layer(*stage.module, [&] { return stage.forward(*stage.module, std::move(x)); });
    }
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

/// Children of one type, named "0", "1" and so on, for a `forward` of your own to loop over.
template <std::derived_from<Module> Block>
class ModuleList : public Module {
 public:
  ModuleList() = default;
  /// `count` blocks from `make()`, or from `make(i)`.
  template <class Make>
  ModuleList(Integer auto count, Make make) {
    for (decltype(count) i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Make&>) {
        push_back(make());
      } else {
        push_back(make(i));
      }
    }
  }

  /// Appends a block, which may be of a class that derives from Block.
  template <std::derived_from<Block> M = Block>
  M& push_back(M block) {
    mark_as_container();
    M& child = add(std::to_string(blocks_.size()), std::move(block));
    blocks_.push_back(&child);
    return child;
  }
  /// Appends a block that is made from these arguments.
  template <class... Args>
  Block& emplace_back(Args&&... args) {
    return push_back(Block(std::forward<Args>(args)...));
  }

  /// The count of blocks.
  std::size_t size() const { return blocks_.size(); }
  /// Block `i`, which must exist.
  Block& operator[](std::size_t i) const {
    if (i >= size())
      throw Error("ModuleList: there is no module " + std::to_string(i) + " among " + std::to_string(size()));
    return *blocks_[i];
  }

  struct Iterator {
    using value_type = Block;
    using difference_type = std::ptrdiff_t;
    Block& operator*() const { return **place; }
    Iterator& operator++() { return ++place, *this; }
    Iterator operator++(int) { return {place++}; }
    bool operator==(const Iterator&) const = default;
    Block* const* place = nullptr;
  };
  Iterator begin() const { return {blocks_.data()}; }
  Iterator end() const { return {blocks_.data() + blocks_.size()}; }

 private:
  using Module::add;

  std::vector<Block*> blocks_;
};

/// Any function of one tensor as a layer. It has no parameters, so it should capture none.
class Lambda final : public Callable<Lambda> {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& x) const { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// Splits one axis into several. One of the sizes may be -1.
class Unflatten : public Layer<Unflatten> {
 public:
  Unflatten(Axis axis, const Shape& sizes) : axis_(axis), sizes_(sizes) {}
  Tensor forward(const Tensor& x) const override {
    const int axis = detail::core::resolve_axis("Unflatten", axis_, x.shape());
    Shape shape = x.ndim() == 0 ? Shape() : x.shape().without(axis);
    for (int i = 0; i < sizes_.rank(); ++i) shape = shape.inserting(axis + i, sizes_[i]);
    return x.reshape(shape);
  }

 private:
  Axis axis_;
  Shape sizes_;
};

/// Merges a range of axes; by default, all but the batch.
class Flatten : public Layer<Flatten> {
 public:
  explicit Flatten(Axis first = 1, Axis last = -1) : first_(first), last_(last) {}
  Tensor forward(const Tensor& x) const override { return x.flatten(first_, last_); }

 private:
  Axis first_, last_;
};

/// Returns its input.
class Identity final : public Callable<Identity> {
 public:
  static Tensor forward(Tensor x) { return x; }
};

}  // namespace reel::nn
