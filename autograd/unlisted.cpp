#include "unlisted.hpp"

#include <vector>

namespace reel::tape {
namespace {

/// An entry expires when its parameter is listed or freed.
thread_local std::vector<std::weak_ptr<const std::string>> reached;

}  // namespace

void mark_unlisted(Node& leaf, std::string description) {
  leaf.need_extras().unlisted = std::make_shared<const std::string>(std::move(description));
}

void mark_listed(const Tensor& parameter) {
  const Node* node = parameter.state().own_node();
  if (node && node->extras && node->extras->unlisted) node->extras->unlisted.reset();
}

void note_if_unlisted(const Node& leaf) {
  if (!leaf.extras || !leaf.extras->unlisted) return;
  std::erase_if(reached, [&](const auto& known) { return known.expired() || known.lock() == leaf.extras->unlisted; });
  reached.emplace_back(leaf.extras->unlisted);
}

std::string take_unlisted_parameter() {
  for (const auto& known : std::exchange(reached, {})) {
    if (const auto description = known.lock()) return *description;
  }
  return {};
}

}  // namespace reel::tape
