// The optimizers: one launch for all parameters.

#include <vector>

#include "../formulas/optimizers.hpp"
#include "fault.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

template <class T>
struct Parameter {
  T* values;
  const T* gradient;
  T* state[2];
  int64_t count;
  int64_t first_block;
  StepSettings<Scalar<T>> settings;
  const StepSettings<double>* live;  ///< If not null, it counts in place of `settings`.
};

/// A short list travels with the launch, and a long one is uploaded before it.
template <class T>
struct Parameters {
  static constexpr int kMostInline = 16;
  int count;
  const Parameter<T>* uploaded;
  Parameter<T> inline_list[kMostInline];

  REEL_DEVICE const Parameter<T>& of_block(int64_t block) const {
    const Parameter<T>* list = uploaded ? uploaded : inline_list;
    int low = 0;
    for (int high = count - 1; low < high;) {
      const int middle = (low + high + 1) / 2;
      list[middle].first_block <= block ? low = middle : high = middle - 1;
    }
    return list[low];
  }
};

template <class Rule, class T>
REEL_KERNEL void update(const Parameters<T> __grid_constant__ parameters, const Fault* fault) {
  if (fault->call != 0) return;  // The gradients come from a bad index, which the program has yet to hear of.
  const Parameter<T> mine = parameters.of_block(blockIdx.x);
  const int64_t first = ((blockIdx.x - mine.first_block) * kBlock + threadIdx.x) * kPackSize<T>;
  const int64_t left = mine.count - first;
  if (left <= 0) return;
  const auto settings = mine.live ? formula::settings_as<Scalar<T>>(*mine.live) : mine.settings;
  const Pack<T> gradient = Pack<T>::load_up_to(mine.gradient + first, left);
  Pack<T> values = Pack<T>::load_up_to(mine.values + first, left), states[2] = {};
  if constexpr (Rule::kStates > 0) states[0] = Pack<T>::load_up_to(mine.state[0] + first, left);
  if constexpr (Rule::kStates > 1) states[1] = Pack<T>::load_up_to(mine.state[1] + first, left);
#pragma unroll
  for (int i = 0; i < kPackSize<T>; ++i) {
    Scalar<T> value = values.at[i], state[] = {states[0].at[i], states[1].at[i]};
    formula::step<Rule>(value, Scalar<T>(gradient.at[i]), state, settings);
    values.at[i] = value.value;
    states[0].at[i] = state[0].value;
    states[1].at[i] = state[1].value;
  }
  values.store_up_to(mine.values + first, left);
  if constexpr (Rule::kStates > 0) states[0].store_up_to(mine.state[0] + first, left);
  if constexpr (Rule::kStates > 1) states[1].store_up_to(mine.state[1] + first, left);
}

template <class T>
void step_as(const StepCall& call) {
  Parameters<T> parameters{};
  parameters.count = static_cast<int>(call.count);
  std::vector<Parameter<T>> long_list(call.count > Parameters<T>::kMostInline ? call.count : 0);
  Parameter<T>* list = long_list.empty() ? parameters.inline_list : long_list.data();
  int64_t blocks = 0;
  for (int64_t i = 0; i < call.count; ++i) {
    const StepTensor& tensor = call.tensors[i];
    list[i] = {static_cast<T*>(tensor.parameter),
               static_cast<const T*>(tensor.gradient),
               {static_cast<T*>(tensor.state[0]), static_cast<T*>(tensor.state[1])},
               tensor.count,
               blocks,
               formula::settings_as<Scalar<T>>(tensor.settings),
               call.live ? call.live + i : nullptr};
    blocks += ceil_div(tensor.count, kBlock * kPackSize<T>);
  }
  const DeviceList uploaded(list, std::ssize(long_list) * int64_t{sizeof(Parameter<T>)});
  parameters.uploaded = uploaded.data<Parameter<T>>();
  formula::with_rule(call.rule,
                     [&]<class Rule>(Rule) { launch(update<Rule, T>, {blocks}, parameters, fault_record()); });
}

}  // namespace

void step(const StepCall& call) {
  on_float(call.dtype, [&]<class T>(T) { step_as<T>(call); });
}

}  // namespace reel::detail::gpu
