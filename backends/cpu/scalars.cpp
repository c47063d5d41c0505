// Compiled without contraction, so that a product and a sum round twice, as they do in two calls.

#include "scalars.hpp"

#include <utility>

#include "../formulas/exact.hpp"
#include "../scalar.hpp"

namespace reel::detail::cpu {
namespace {

using namespace formula;
using Function = decltype(ScalarOp::function);

template <class T>
using Typed = T (*)(const ScalarOp& op, T latest);

/// Outer(Inner(a, b), c), or with its inputs the other way round.
template <class Inner, class Outer, int kPosition>
struct Chained {
  static constexpr int arity = 3;
  template <class V>
  REEL_INLINE static V apply(V a, V b, V c) {
    return kPosition == 0 ? Outer::value(Inner::apply(a, b), c) : Outer::value(c, Inner::apply(a, b));
  }
};

template <class T, class Form, int kLatest, int... kInput>
T operate(const ScalarOp& op, [[maybe_unused]] T latest) {
  using V = backend::Scalar<T>;
  return *static_cast<T*>(op.out) =
             Form::apply(V(kInput == kLatest ? latest : *static_cast<const T*>(op.in[kInput]))...).value;
}

template <class T, class Form>
Function function_of(int latest) {
  return [&]<int... kInput>(std::integer_sequence<int, kInput...>) {
    constexpr Typed<T> kByLatest[] = {operate<T, Form, -1, kInput...>, operate<T, Form, kInput, kInput...>...};
    return reinterpret_cast<Function>(kByLatest[latest + 1]);
  }(std::make_integer_sequence<int, Form::arity>{});
}

template <class T, class Product>
Function chained_function(ScalarForm form) {
  if (form.kernel == kernel_of<Add>) return function_of<T, Chained<Product, Add, 0>>(form.latest);
  if (form.kernel != kernel_of<Sub>) return nullptr;
  return (form.position == 0 ? function_of<T, Chained<Product, Sub, 0>>
                             : function_of<T, Chained<Product, Sub, 1>>)(form.latest);
}

template <class T, int... kPlace>
Function find(ScalarForm form, std::integer_sequence<int, kPlace...> /*places*/) {
  constexpr Function (*kByPlace[])(int) = {function_of<T, ExactPart<kPlace>>...};
  if (form.product < 0) return exact_place(form.kernel) < 0 ? nullptr : kByPlace[exact_place(form.kernel)](form.latest);
  if (form.product == kernel_of<Mul>) return chained_function<T, Part<Mul, 0>>(form);
  return canonical_kernel(form.product) == kernel_of<Scale> ? chained_function<T, Part<Scale, 0>>(form) : nullptr;
}

}  // namespace

Function scalar_function(DType dtype, ScalarForm form) {
  if (!is_float(dtype)) return nullptr;
  return backend::with_float(dtype,
                             [&]<class T>(T) { return find<T>(form, std::make_integer_sequence<int, kExactCount>{}); });
}

void run_scalars(DType dtype, const ScalarOp* ops, int64_t count) {
  backend::with_float(dtype, [&]<class T>(T latest) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) latest = reinterpret_cast<Typed<T>>(ops[i].function)(ops[i], latest);
  });
}

}  // namespace reel::detail::cpu
