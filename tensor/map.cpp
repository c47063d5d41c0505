#include "map.hpp"

#include <algorithm>
#include <cstring>

#include "../backends/formulas.hpp"
#include "host.hpp"
#include "map_axes.hpp"

namespace reel::detail::core {
namespace {

using backend::MapCall;

constexpr int kCopy = formula::kernel_of<formula::Copy>;

int64_t stride_along(const Array* input, const Array& out, int64_t axis) {
  if (!input) return 0;
  const int64_t own = axis - (out.rank() - input->rank());
  return own < 0 || input->shape()[own] == 1 ? 0 : input->strides()[own];
}

/// Walks the axes in the memory order of `out`, merging each into the last wherever all operands allow it.
[[gnu::noinline]] void describe_strides(MapCall& call, const Array& out, std::span<const MapInput> inputs) {
  call.rank = 0;
  for (const int64_t axis : out.memory_order()) {
    append_axis(call, out.shape()[axis], out.strides()[axis],
                [&](int i) { return stride_along(inputs[i].array, out, axis); });
  }
  // Kernels work on tiles of the last two axes, so one that an input runs along belongs there.
  const int last = call.rank - 1;
  for (int i = 0; i < call.inputs && last > 1; ++i) {
    const int64_t* strides = call.in[i].strides;
    const auto axis = std::find(strides, strides + last, 1) - strides;
    if (strides[last] <= 1 || axis == last) continue;
    std::swap(call.shape[axis], call.shape[last - 1]);
    std::swap(call.out.strides[axis], call.out.strides[last - 1]);
    for (int k = 0; k < call.inputs; ++k) std::swap(call.in[k].strides[axis], call.in[k].strides[last - 1]);
    break;
  }
}

[[gnu::noinline]] void describe_constant(backend::MapOperand& operand, const Number& number, DType dtype) {
  operand.data = nullptr;
  operand.dtype = as_number(dtype);
  operand.strides[0] = 0;
  backend::with_type(dtype, [&]<class T>(T) {
    const T value = number.as<T>();
    std::memcpy(operand.constant, &value, sizeof value);
  });
}

void map_one(const Array& out, int kernel, DType dtype, const MapInput& input) {
  map_into(out, kernel, dtype, {&input, 1});
}

backend::Status upload(const HostCall& call) { return call.gpu->upload(call.out, call.in, call.numbers[0]); }
backend::Status download(const HostCall& call) { return call.gpu->download(call.out, call.in, call.numbers[0]); }

}  // namespace

void map_into(const Array& out, int kernel, DType dtype, std::span<const MapInput> inputs) {
  if (out.count() == 0) return;
  MapCall call;
  call.kernel = kernel;
  call.dtype = as_number(dtype);
  call.inputs = static_cast<int>(inputs.size());
  call.rank = 1;
  call.shape[0] = out.count();
  call.out.data = out.address();
  // Of booleans, only a sum can be other than 0 or 1.
  const bool stays_boolean = dtype == DType::boolean && kernel != formula::kernel_of<formula::Add>;
  call.out.dtype = stays_boolean ? as_number(out.dtype()) : out.dtype();
  call.out.strides[0] = 1;
  bool flat = out.is_contiguous();
  for (int i = 0; i < call.inputs; ++i) {
    backend::MapOperand& operand = call.in[i];
    if (const Array* array = inputs[i].array) {
      operand.data = array->address();
      operand.dtype = as_number(array->dtype());
      operand.strides[0] = array->count() > 1 ? 1 : 0;
      flat = flat && (array->count() == 1 || (array->count() == out.count() && array->is_contiguous()));
    } else {
      describe_constant(operand, inputs[i].number, dtype);
    }
  }
  if (!flat) describe_strides(call, out, inputs);
  launch(out.backend(), &Backend::map, call);
}

void copy_into(const Array& out, const Array& from) {
  map_one(out, kCopy, from.dtype(), &from.backend() == &out.backend() ? from : moved(from, out.backend()));
}

void add_into(const Array& out, const Array& addend) {
  const MapInput inputs[] = {out, addend};
  map_into(out, formula::kernel_of<formula::Add>, out.dtype(), inputs);
}

void fill(const Array& out, Number value) { map_one(out, kCopy, out.dtype(), value); }

Array full(const Shape& shape, Number value, DType dtype, const Backend& on) {
  Array result(shape, dtype, on);
  fill(result, value);
  return result;
}

Array iota(int64_t count, const Backend& on) {
  Array result({count}, DType::i64, on);
  if (count > 0) launch(on, &Backend::iota, backend::IotaCall{count, result.address<int64_t>()});
  return result;
}

Array clone(const Array& x) {
  Array result(x.shape(), x.dtype(), x.backend());
  map_one(result, kCopy, x.dtype(), x);
  return result;
}

Array contiguous(const Array& x) { return x.is_contiguous() ? x : clone(x); }

Array contiguous(const Array& x, DType dtype) {
  if (x.dtype() == dtype) return contiguous(x);
  Array result(x.shape(), dtype, x.backend());
  map_one(result, kCopy, x.dtype(), x);
  return result;
}

Array moved(const Array& x, const Backend& on) {
  if (&x.backend() == &on) return x;
  Array result(x.shape(), x.dtype(), on);
  const int64_t bytes = x.count() * size_of(x.dtype());
  if (bytes == 0) return result;
  const Backend& gpu = on.upload ? on : x.backend();
  const Array source = contiguous(on.upload ? moved(x, cpu_backend()) : x);
  launch(gpu, on.upload ? upload : download,
         HostCall{on.upload ? "upload" : "download", source.address(), result.address(), {}, {bytes}, &gpu});
  return result;
}

Array reshaped(const Array& x, const Shape& shape) {
  if (std::optional<Array> view = x.viewed_as(shape)) return std::move(*view);
  return clone(x).view(shape, row_major_strides(shape));
}

}  // namespace reel::detail::core
