#include "state_names.hpp"

#include <zlib.h>

#include <map>
#include <unordered_set>

#include "../../autograd/ops/creation.hpp"
#include "../../tensor/fail.hpp"
#include "../../tensor/map.hpp"

namespace reel::detail::core {
namespace {

int64_t checksum_of(const Tensor& parameter) {
  const Array dense = contiguous(moved(parameter.array(), cpu_backend()));
  return static_cast<int64_t>(crc32_z(0, dense.data<Bytef>(), dense.count() * size_of(dense.dtype())));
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
    for (const std::size_t i : twins) state[names_[i] + ".crc32"] = reel::full({}, checksum_of(parameters_[i]));
  }
  return state;
}

SavedState StateNames::checked(const char* optimizer, SavedState state) const {
  for (const auto& twins : twins_) {
    for (const std::size_t i : twins) {
      const auto saved = state.find(names_[i] + ".crc32");
      if (saved != state.end() && Tensor(saved->second.read()).item<int64_t>() == checksum_of(parameters_[i])) continue;
      fail(
          "{}: the parameters {} and {} have one shape and no names of their own, so they could get each other's "
          "state. "
          "Give each a name with set_name, or save their models as parts. To load this state, first restore their "
          "values, or name them '{}', '{}' and so on in the order in which they were saved.",
          optimizer, twins[0], twins[1], names_[twins[0]], names_[twins[1]]);
    }
  }
  for (const std::string& name : names_) state.erase(name + ".crc32");
  return state;
}

}  // namespace reel::detail::core
