#include "../../formulas/optimizers.hpp"
#include "kernels.hpp"
#include "simd.hpp"

namespace reel::detail::cpu::REEL_TIER {
namespace {

template <class Rule, class T, bool kDecays = true>
void update_range(const StepTensor& tensor, int64_t begin, int64_t end) {
  if (kDecays && tensor.settings.weight_decay == 0 && tensor.settings.decay == 0)
    return update_range<Rule, T, false>(tensor, begin, end);
  using V = Vec<T>;
  const StepSettings<V> settings = formula::settings_as<V>(tensor.settings);
  T* const parameter = static_cast<T*>(tensor.parameter);
  const T* const gradient = static_cast<const T*>(tensor.gradient);
  T* const states[] = {static_cast<T*>(tensor.state[0]), static_cast<T*>(tensor.state[1])};
  for_vectors<T>(end - begin, [&](int64_t offset, int64_t lanes) REEL_LAMBDA {
    const int64_t i = begin + offset;
    V p = V::load(parameter + i, lanes), state[2];
    if constexpr (Rule::kStates > 0) state[0] = V::load(states[0] + i, lanes);
    if constexpr (Rule::kStates > 1) state[1] = V::load(states[1] + i, lanes);
    formula::step<Rule, kDecays>(p, V::load(gradient + i, lanes), state, settings);
    p.store(parameter + i, lanes);
    if constexpr (Rule::kStates > 0) state[0].store(states[0] + i, lanes);
    if constexpr (Rule::kStates > 1) state[1].store(states[1] + i, lanes);
  });
}

/// Each thread takes the same share of every large parameter: the rows that it also has in the products.
template <class Rule, class T>
void update_all(const StepCall& call) {
  constexpr int64_t kGrain = 16, kSmall = 4096;
  int64_t elements = 0;
  for (int64_t i = 0; i < call.count; ++i) elements += call.tensors[i].count;
  // Counted as cheap, since the weights of a small model would only move to another core and back.
  const int parts = parts_for(elements * (1 + Rule::kStates));
  parallel_for(parts, parts, [&](int64_t, int64_t, int part) {
    for (int64_t i = 0; i < call.count; ++i) {
      const StepTensor& tensor = call.tensors[i];
      if (parts == 1 || tensor.count < kSmall) {
        if (part == 0) update_range<Rule, T>(tensor, 0, tensor.count);
        continue;
      }
      const auto boundary = [&](int p) {
        return smaller(tensor.count, part_begin(ceil_div(tensor.count, kGrain), p, parts) * kGrain);
      };
      update_range<Rule, T>(tensor, boundary(part), boundary(part + 1));
    }
  });
}

}  // namespace

Status step(const StepCall& call) {
  formula::with_rule(call.rule, [&]<class Rule>(Rule) {
    with_float(call.dtype, [&]<class T>(T) { return update_all<Rule, T>(call); });
  });
  return Status::ok;
}

}  // namespace reel::detail::cpu::REEL_TIER
