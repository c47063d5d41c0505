#include "fixture.hpp"

#include <sstream>

#include "../support/checks.hpp"

namespace test::pytorch {
namespace {

using ::test::device;

void expect_same(const std::string& what, const Tensor& ours, const Tensor& theirs) {
  INFO(what, ": reel has\n", ours, "\nand PyTorch\n", theirs);
  REQUIRE(ours.defined());
  REQUIRE(ours.shape() == theirs.shape());
  CHECK(ours.dtype() == theirs.dtype());
  CHECK(allclose(ours, theirs, {.rtol = 1e-9, .atol = 1e-12}));
}

Tensor upstream(const Tensor& output, std::size_t index) {
  return cos(arange(output.numel(), {DType::f64, device()}) * 0.7 + index).reshape(output.shape());
}

}  // namespace

const StateDict& Case::part(const std::string& name) const {
  static const StateDict kNothing;
  return parts_.contains(name) ? parts_.at(name) : kNothing;
}

Tensor Case::operator[](const std::string& name) const {
  return part("in").contains(name) ? part("in").at(name) : Tensor();
}

double Case::number(const std::string& name, double fallback) const {
  return has(name) ? std::stod(text(name)) : fallback;
}

int64_t Case::integer(const std::string& name, int64_t fallback) const {
  return has(name) ? std::stoll(text(name)) : fallback;
}

std::vector<int64_t> Case::integers(const std::string& name) const {
  std::vector<int64_t> values;
  std::istringstream list(text(name));
  for (std::string item; std::getline(list, item, ',');) values.push_back(std::stoll(item));
  return values;
}

void Case::expect(const Tensors& outputs) const {
  REQUIRE(outputs.size() == part("out").size());
  Tensors terms;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    expect_same("output " + std::to_string(i), outputs[i], part("out").at(std::to_string(i)));
    terms.push_back(sum(outputs[i] * upstream(outputs[i], i)));
  }
  sum(stack(terms)).backward();
  for (const auto& [name, gradient] : part("grad")) expect_same("gradient of " + name, (*this)[name].grad(), gradient);
}

void Case::load(nn::Module& module) const {
  module.to(DType::f64);
  module.to(device());
  module.load_state_dict(part("state"));
}

void Case::expect(const nn::Module& module, const Tensors& outputs) const {
  expect(outputs);
  StateDict gradients;
  for (const auto& [name, parameter] : module.named_parameters()) gradients[name] = parameter.grad();
  for (const auto& [name, gradient] : part("parameter_grad"))
    expect_same("gradient of " + name, gradients[name], gradient);
  StateDict state = module.state_dict();
  for (const auto& [name, value] : part("after")) expect_same(name, state[name], value);
}

void Case::expect_training(const nn::Module& module, const std::function<Tensor(int64_t)>& step) const {
  const Tensor& losses = part("out").at("0");
  for (int64_t i = 0; i < losses.size(0); ++i) expect_same("step " + std::to_string(i), step(i), losses[i]);
  StateDict state = module.state_dict();
  for (const auto& [name, value] : part("after")) expect_same(name, state[name], value);
}

void for_each_case(const std::string& script, const std::string& name, const std::function<void(const Case&)>& check) {
  static std::map<std::string, std::pair<StateDict, Metadata>> files;
  const std::string path = "tests/pytorch/" + script + ".safetensors";
  if (!files.contains(path)) files[path] = {load_safetensors(path), load_safetensors_metadata(path)};
  const auto& [tensors, options_by_case] = files.at(path);
  REQUIRE_MESSAGE(options_by_case.contains(name + "#0"), path, " has no case ", name);

  for (const auto& entry : options_by_case) {
    if (!entry.first.starts_with(name + "#")) continue;
    INFO(entry.first, " ", entry.second);
    Case one;
    std::istringstream options(entry.second);
    for (std::string key, value; std::getline(options, key, '=') && std::getline(options, value, ' ');) {
      one.options_[key] = value;
    }
    const std::string prefix = entry.first + "/";
    for (auto it = tensors.lower_bound(prefix); it != tensors.end() && it->first.starts_with(prefix); ++it) {
      const std::string key = it->first.substr(prefix.size());
      one.parts_[key.substr(0, key.find('/'))][key.substr(key.find('/') + 1)] = it->second.clone().to(device());
    }
    for (const auto& [input, gradient] : one.part("grad")) one[input].set_requires_grad(true);
    check(one);
  }
}

}  // namespace test::pytorch
