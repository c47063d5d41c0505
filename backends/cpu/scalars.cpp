// Compiled without contraction, so that a product and a sum round twice, as they do in two calls.

#include "scalars.hpp"

#include <utility>

#include "../formulas.hpp"
#include "../scalar.hpp"

namespace reel::detail::cpu {
namespace {

using namespace formula;
using Function = decltype(ScalarOp::function);

template <class T>
using Typed = T (*)(const ScalarOp& op, T latest);

/// The formulas that a tier's compiler cannot round in another way: none has a product in a sum, or a library function.
using Exact =
    List<Copy, Add, Sub, Mul, Div, Neg, Abs, Square, Scale, AbsorbingProduct, Quotient, Maximum, Minimum, Relu>;
using Products = List<Mul, Scale>;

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

template <class T>
Function find(ScalarForm form) {
  Function found = nullptr;
  if (form.product < 0) {
    for_each_part(Exact{}, [&]<class P>(P) {
      if (P::kernel == form.kernel) found = function_of<T, P>(form.latest);
    });
    return found;
  }
  for_each_part(Products{}, [&]<class P>(P) {
    if (P::kernel != form.product) return;
    if (form.kernel == kernel_of<Add>) found = function_of<T, Chained<P, Add, 0>>(form.latest);
    if (form.kernel != kernel_of<Sub>) return;
    found = (form.position == 0 ? function_of<T, Chained<P, Sub, 0>> : function_of<T, Chained<P, Sub, 1>>)(form.latest);
  });
  return found;
}

}  // namespace

Function scalar_function(DType dtype, ScalarForm form) {
  if (!is_float(dtype)) return nullptr;
  return backend::with_float(dtype, [&]<class T>(T) { return find<T>(form); });
}

void run_scalars(DType dtype, const ScalarOp* ops, int64_t count) {
  backend::with_float(dtype, [&]<class T>(T latest) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) latest = reinterpret_cast<Typed<T>>(ops[i].function)(ops[i], latest);
  });
}

}  // namespace reel::detail::cpu
