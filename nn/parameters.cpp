#include "parameters.hpp"

#include "../autograd/grad.hpp"
#include "../autograd/ops/apply.hpp"
#include "../autograd/ops/shape.hpp"
#include "../tensor/fail.hpp"

namespace reel::nn {

using namespace detail;
using core::fail;

void move_toward(const Tensors& target, const Tensors& source, double rate) {
  if (!(rate >= 0 && rate <= 1)) fail("move_toward: the rate must be from 0 to 1, got {}", rate);
  if (target.size() != source.size())
    fail("move_toward: the target has {} tensors, and the source {}", target.size(), source.size());
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (target[i].shape() == source[i].shape()) continue;
    fail("move_toward: tensor {} has shape {} in the target, and {} in the source", i, target[i].shape(),
         source[i].shape());
  }
  const NoGrad guard;
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (is_float(target[i].dtype())) {
      tape::apply_in_place<formula::Lerp>("move_toward", target[i], source[i].to(target[i].device()), rate);
    } else {
      target[i].copy_(source[i]);
    }
  }
}

void move_toward(const Module& target, const Module& source, double rate) {
  const auto state_of = [](const Module& module) {
    NamedTensors all = module.named_parameters();
    for (auto& buffer : module.named_buffers()) all.push_back(std::move(buffer));
    return StateDict(all.begin(), all.end());
  };
  const StateDict ours = state_of(target), theirs = state_of(source);
  Tensors to, from;
  for (const auto& [name, tensor] : theirs) {
    if (!ours.contains(name)) fail("move_toward: the target has no '{}'", name);
  }
  for (const auto& [name, tensor] : ours) {
    if (!theirs.contains(name)) fail("move_toward: the source has no '{}'", name);
    to.push_back(tensor);
    from.push_back(theirs.at(name));
  }
  move_toward(to, from, rate);
}

Tensor parameters_to_vector(const Tensors& parameters) {
  if (parameters.empty()) fail("parameters_to_vector: the list of parameters is empty");
  Tensors flat;
  for (const Tensor& parameter : parameters) flat.push_back(flatten(parameter));
  return cat(flat);
}

void vector_to_parameters(const Tensor& vector, const Tensors& parameters) {
  int64_t total = 0;
  for (const Tensor& parameter : parameters) total += parameter.numel();
  if (vector.shape() != Shape{total})
    fail("vector_to_parameters: expected a vector of {} elements, got shape {}", total, vector.shape());
  const NoGrad guard;
  for (int64_t start = 0; const Tensor& parameter : parameters) {
    parameter.copy_(reshape(slice(vector, 0, start, start + parameter.numel()), parameter.shape()));
    start += parameter.numel();
  }
}

}  // namespace reel::nn
