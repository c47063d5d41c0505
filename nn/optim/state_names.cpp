#include "state_names.hpp"

#include <zlib.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "../../autograd/ops/creation.hpp"
#include "../../tensor/fail.hpp"
#include "../../tensor/map.hpp"

namespace reel::detail::core {
namespace {

constexpr int64_t kNoChecksum = -1;

int64_t checksum_of(const Tensor& x, int64_t so_far = 0) {
  const Array dense = contiguous(moved(x.array(), cpu_backend()));
  return static_cast<int64_t>(crc32_z(so_far, dense.data<Bytef>(), dense.count() * size_of(dense.dtype())));
}

/// Of the entries whose keys start so.
int64_t checksum_of(const StateDict& state, const std::string& prefix) {
  int64_t checksum = 0;
  for (auto at = state.lower_bound(prefix); at != state.end() && at->first.starts_with(prefix); ++at)
    checksum = checksum_of(at->second, checksum);
  return checksum;
}

}  // namespace

StateNames::StateNames(Tensors parameters, const Naming& naming) : parameters_(std::move(parameters)) {
  std::map<std::string, int> uses;
  std::map<std::string, std::vector<std::size_t>> by_name_and_shape;
  std::unordered_set<std::string> taken{""};
  for (const Tensor& parameter : parameters_) {
    const std::string given = naming(parameter);
    by_name_and_shape[text("{} {}", given, parameter.shape())].push_back(names_.size());
    int& number = uses.try_emplace(given, given.empty() ? 0 : 1).first->second;
    std::string name = given;
    while (!taken.insert(name).second) name = text("{}#{}", given, number++);
    names_.push_back(std::move(name));
  }
  for (auto& [key, alike] : by_name_and_shape) {
    if (alike.size() > 1) twins_.push_back(std::move(alike));
  }
}

StateDict StateNames::with_checksums(StateDict state) const {
  for (const auto& twins : twins_) {
    std::map<int64_t, std::vector<std::size_t>> by_value;
    for (const std::size_t i : twins) by_value[checksum_of(parameters_[i])].push_back(i);
    for (const auto& [checksum, equals] : by_value) {
      // Twins of equal value may change places only if their states are equal too.
      std::unordered_set<int64_t> states;
      for (const std::size_t i : equals) states.insert(equals.size() > 1 ? checksum_of(state, names_[i] + ".") : 0);
      for (const std::size_t i : equals)
        state[names_[i] + ".crc32"] = reel::full({}, states.size() > 1 ? kNoChecksum : checksum);
    }
  }
  return state;
}

SavedState StateNames::checked(const char* optimizer, SavedState state, const std::string& suffix) const {
  const auto absent = std::ranges::find_if(names_, [&](const auto& name) { return !state.contains(name + suffix); });
  if (absent != names_.end()) {
    std::string listed;
    for (const auto& [key, saved] : state) {
      if (key.ends_with(suffix) && listed.size() < 200)
        listed += text("{}'{}'", listed.empty() ? "" : ", ", key.substr(0, key.size() - suffix.size()));
    }
    if (!listed.empty())
      fail("{}: the state has no parameter '{}'. Its names, which set_name gives, start with {}.", optimizer, *absent,
           listed);
  }
  for (const auto& twins : twins_) {
    for (const std::size_t i : twins) {
      const auto saved = state.find(names_[i] + ".crc32");
      if (saved != state.end() && Tensor(saved->second.read()).item<int64_t>() == checksum_of(parameters_[i])) continue;
      fail(
          "{}: the parameters {} and {} have one shape and no names of their own, so they could get each other's "
          "state. Give each a name with set_name, or save their models as parts. To load this state, name them '{}', "
          "'{}' and so on, in the order in which they were saved. If they are in that order and their values "
          "differ, it is enough to restore those first.",
          optimizer, twins[0], twins[1], names_[twins[0]], names_[twins[1]]);
    }
  }
  for (const std::string& name : names_) state.erase(name + ".crc32");
  return state;
}

}  // namespace reel::detail::core
