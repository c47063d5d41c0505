#include "indexing.hpp"

#include "map.hpp"
#include "reduce.hpp"

namespace reel::detail::core {
namespace {

void run(backend::Kernel<backend::IndexCall> Backend::* kernel, const Picking& how, const Array& table,
         const int64_t* index, const Array& picked, bool overwrites) {
  if (picked.count() == 0) return;
  const backend::Lines lines = lines_of(table.shape(), how.axis);
  launch(table.backend(), kernel,
         backend::IndexCall{how.op, as_number(table.dtype()), lines, picked.count() / (lines.outer * lines.inner),
                            index, how.per_element, table.address(), picked.address(), overwrites});
}

}  // namespace

void gather(const Picking& how, const Array& table, const Array& index, const Array& picked) {
  run(&Backend::gather, how, table, index.address<int64_t>(), picked, false);
}

void reverse(int axis, const Array& table, const Array& picked) {
  run(&Backend::gather, {"flip", axis, false}, table, nullptr, picked, false);
}

void scatter(const Picking& how, const Array& table, const Array& index, const Array& picked, bool overwrites) {
  run(&Backend::scatter, how, table, index.address<int64_t>(), picked, overwrites);
}

Array true_places(const Array& mask) {
  const Array flat = reshaped(contiguous(mask), {mask.count()});
  const int64_t count =
      *moved(reduce(ReduceOp::sum, flat, 1, false), cpu_backend()).data<int64_t>("a mask index or nonzero");
  Array places({count}, DType::i64, mask.backend());
  if (count > 0) {
    launch(mask.backend(), &Backend::nonzero,
           backend::NonzeroCall{flat.count(), count, flat.address<uint8_t>(), places.address<int64_t>()});
  }
  return places;
}

}  // namespace reel::detail::core
