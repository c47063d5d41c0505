#include "lineage.hpp"

#include <algorithm>
#include <unordered_set>

#include "../tensor/fail.hpp"

namespace reel::detail {
namespace {

bool has(const StrayWatches& list, const StrayWatch& watch) {
  return std::ranges::any_of(list, [&](const auto& entry) { return entry.lock().get() == &watch; });
}

void add_once(StrayWatches& list, StrayWatch& watch) {
  std::erase_if(list, [](const auto& entry) { return entry.expired(); });
  if (!has(list, watch)) list.push_back(watch.weak_from_this());
}

}  // namespace

/// On the node of a parameter, or of a modal layer's result.
struct LayerMark : tape::Mark, std::enable_shared_from_this<LayerMark> {
  struct Owner {
    std::weak_ptr<Lineage> module;
    std::string name;
  };
  using Models = std::unordered_set<const Lineage*>;

  std::vector<Owner> owners;  ///< Several modules may share a parameter.
  StrayWatches optimizers;
  bool is_parameter = true;
  Shape shape;

  static LayerMark& of(const Tensor& x) {
    std::shared_ptr<Mark>& mark = x.state().own_node()->need_extras().mark;
    if (!mark) mark = std::make_shared<LayerMark>();
    return static_cast<LayerMark&>(*mark);
  }

  bool is_held() const {
    return std::ranges::any_of(optimizers, [](const auto& optimizer) { return !optimizer.expired(); });
  }
  template <class Test>
  bool any_owner(Test test) const {
    return std::ranges::any_of(owners, [&](const Owner& owner) {
      const auto module = owner.module.lock();
      return module && test(*module);
    });
  }

  void report_to(StrayWatch& watch, const Models& models) const {
    const auto is_inside = [&](const Lineage& module) { return models.contains(&module.root()); };
    const auto came_late = [&](const Lineage& module) {
      const Lineage* link = &module;
      while (link && !has(link->optimizers_before_it, watch)) link = link->parent.get();
      return link != nullptr;
    };
    if (!any_owner([](const Lineage& module) { return module.training; })) return;
    const bool inside = any_owner(is_inside);
    const bool is_stray = is_parameter ? !inside || any_owner(came_late)
                                       : !inside && std::ranges::any_of(models, &Lineage::may_hide_members);
    if (is_stray) watch.suspects_.push_back({shared_from_this(), inside});
  }

  void after_backward(std::span<Mark* const> reached) override {
    const auto layer = [](const Mark* mark) -> const LayerMark& { return static_cast<const LayerMark&>(*mark); };
    if (std::ranges::all_of(reached, &LayerMark::is_held, layer)) return;
    std::map<std::shared_ptr<StrayWatch>, Models> models_of;
    for (const Mark* mark : reached) {
      for (const Owner& owner : layer(mark).owners) {
        const auto module = owner.module.lock();
        const auto involve = [&](const StrayWatches& optimizers) {
          for (const auto& optimizer : optimizers) {
            if (const auto watch = optimizer.lock()) models_of[watch].insert(&module->root());
          }
        };
        if (module) involve(layer(mark).optimizers);
        // It may have replaced all that those optimizers hold.
        for (const Lineage* link = module.get(); link; link = link->parent.get()) involve(link->optimizers_before_it);
      }
    }
    for (const auto& [watch, models] : models_of) {
      if (!watch->suspects_.empty()) continue;  // One pass's are enough, however many come before a step.
      for (const Mark* mark : reached) {
        if (!layer(mark).is_held()) layer(mark).report_to(*watch, models);
      }
    }
  }
};

void mark_parameter(const Tensor& parameter, const std::shared_ptr<Lineage>& module, const std::string& name) {
  LayerMark& mark = LayerMark::of(parameter);
  if (mark.owners.size() == mark.owners.capacity()) {
    std::erase_if(mark.owners, [](const LayerMark::Owner& owner) { return owner.module.expired(); });
  }
  mark.owners.push_back({module, name});
  mark.shape = parameter.shape();
}

void mark_modal_result(const Tensor& result, const std::shared_ptr<Lineage>& layer, const char* kind) {
  LayerMark& mark = LayerMark::of(result);
  mark.owners.push_back({layer, kind});
  mark.is_parameter = false;
}

void StrayWatch::hold(const Tensor& parameter) {
  LayerMark& mark = LayerMark::of(parameter);
  add_once(mark.optimizers, *this);
  for (const LayerMark::Owner& owner : mark.owners) {
    for (auto module = owner.module.lock(); module; module = module->parent) add_once(module->optimizers, *this);
  }
}

void StrayWatch::check(const char* optimizer) {
  for (const auto& [suspect, came_late] : std::exchange(suspects_, {})) {
    const auto* mark = static_cast<const LayerMark*>(suspect.get());
    if (mark->is_held()) continue;
    for (const auto& [weak_module, name] : mark->owners) {
      const auto module = weak_module.lock();
      if (!module) continue;
      if (!mark->is_parameter) {
        core::fail(
            "{}: the loss depends on a {} that is not part of the model, so eval() would not reach it.\n"
            "If it is a plain member, pass it to add(). If you switch it yourself, call its train() first.",
            optimizer, name);
      }
      core::fail(
          "{}: a gradient reached the parameter '{}{}' of shape {}, which no optimizer holds.\n{} If it should not "
          "train, freeze it with set_requires_grad(false), or call its layer's eval().",
          optimizer, module->prefix, name, mark->shape,
          came_late ? "Its layer joined the model after the optimizer was made: make that again, or use add_group."
                    : "If its layer is a plain member, pass it to add().");
    }
  }
}

}  // namespace reel::detail
