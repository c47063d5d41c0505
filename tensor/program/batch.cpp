// Adds a leading axis to all that depends on the mapped inputs. A call with no rule for that is made once per sample.

#include <algorithm>

#include "passes.hpp"

namespace reel::detail::program {

using namespace backend;

namespace {

struct Batch {
  int64_t count;
  List<int64_t> strides;  ///< By buffer: the bytes from one sample to the next, or 0 if they share it.

  /// In elements.
  int64_t stride(const void* pointer, DType dtype) const {
    return pointer ? strides[Place::of(pointer).buffer] / size_of(dtype) : 0;
  }
  /// Whether each sample's `elements` follow those of the one before, or there are none.
  bool are_adjacent(const void* pointer, DType dtype, int64_t elements) const {
    return !pointer || stride(pointer, dtype) == elements;
  }
  /// If `condition`, the samples extend the axis of size `size`.
  bool extend_if(bool condition, int64_t& size) const {
    if (condition) size *= count;
    return condition;
  }
};

int64_t size_of(const Lines& lines) { return lines.outer * lines.length * lines.inner; }

// Each rule makes a call do all samples, or returns false and leaves it alone.

bool widen(const Batch& /*batch*/, auto& /*call*/) { return false; }

bool widen(const Batch& batch, MapCall& call) {
  if (call.rank == kMaxRank) return false;
  const auto prepend = [&](int64_t* values, int64_t first) {
    std::copy_backward(values, values + call.rank, values + call.rank + 1);
    values[0] = first;
  };
  prepend(call.shape, batch.count);
  prepend(call.out.strides, batch.stride(call.out.data, call.out.dtype));
  for (MapOperand& in : std::span(call.in, call.inputs)) prepend(in.strides, batch.stride(in.data, in.dtype));
  ++call.rank;
  merge_axes(call);
  return true;
}

// These two always write a whole new array.
bool widen(const Batch& batch, ReduceCall& call) {
  return batch.extend_if(batch.are_adjacent(call.x, call.dtype, size_of(call.lines)), call.lines.outer);
}

bool widen(const Batch& batch, ScanCall& call) {
  return batch.extend_if(batch.are_adjacent(call.x, call.dtype, size_of(call.lines)), call.lines.outer);
}

bool widen(const Batch& batch, SoftmaxCall& call) {
  const int64_t size = size_of(call.lines), results = call.op == SoftmaxOp::logsumexp ? size / call.lines.length : size;
  return batch.extend_if(batch.are_adjacent(call.values, call.dtype, size) &&
                             batch.are_adjacent(call.grad, call.dtype, size) &&
                             batch.are_adjacent(call.out, call.dtype, results),
                         call.lines.outer);
}

bool widen(const Batch& batch, ConvolutionCall& call) {
  const auto& [images, rows, columns] = call.windows;
  const int64_t planes = images * call.groups;
  return batch.extend_if(
      batch.stride(call.weight, call.dtype) == 0 && batch.stride(call.bias, call.dtype) == 0 &&
          batch.are_adjacent(call.x, call.dtype, planes * rows.input * columns.input * call.x_channels) &&
          batch.are_adjacent(call.y, call.dtype, planes * rows.output * columns.output * call.y_channels),
      call.windows.batch);
}

bool widen(const Batch& batch, MatmulCall& call) {
  auto& [dtype, batches, m, n, k, a, b, out, bias, accumulate, zero_absorbs, rectifies, gate] = call;
  const int64_t a_stride = batch.stride(a.data, dtype), b_stride = batch.stride(b.data, dtype);
  if (batch.stride(bias, dtype) != 0 || !batch.are_adjacent(out, dtype, batches * m * n)) return false;
  if (batches > 1) {
    return batch.extend_if(a_stride == batches * a.batch_stride && b_stride == batches * b.batch_stride, batches);
  }
  if (b_stride == 0 && a.column_stride == 1 && (m == 1 ? a_stride >= k : a_stride == m * a.row_stride)) {
    a.row_stride = a_stride / m;
    m *= batch.count;
  } else if (a_stride == 0 && n == 1 && b.row_stride == 1 && b_stride >= k && !bias) {
    // A matrix times each sample's column is the samples' rows times its transpose.
    const Matrix rows{b.data, 0, b_stride, 1};
    b = {a.data, 0, a.column_stride, a.row_stride};
    a = rows, n = m, m = batch.count;
  } else {
    a.batch_stride = a_stride, b.batch_stride = b_stride, batches = batch.count;
  }
  return true;
}

}  // namespace

Program batched(Program program, int64_t count, std::span<const int64_t> input_strides) {
  List<char> is_batched;
  for (const Buffer& buffer : program.buffers) {
    is_batched.push_back(static_cast<char>(buffer.role == Role::input || buffer.role == Role::result));
  }
  program.spread(is_batched);
  Batch batch{count, {input_strides.begin(), input_strides.end()}};
  for (std::size_t i = input_strides.size(); i < program.buffers.size(); ++i) {
    batch.strides.push_back(is_batched[i] ? program.buffers[i].bytes : 0);
    if (is_batched[i]) program.buffers[i].bytes *= count;
  }
  List<Instruction> result;
  result.reserve(program.instructions.size());
  for (Instruction& instruction : program.instructions) {
    const bool is_shared =
        std::ranges::none_of(instruction.operands(), [&](auto& o) { return is_batched[o.buffer()]; });
    const bool is_done = is_shared || std::visit([&](auto& call) { return widen(batch, call); }, instruction.call);
    for (int64_t sample = 0; sample < (is_done ? 1 : count); ++sample) {
      for (const Operand& operand : result.emplace_back(instruction).operands()) {
        operand.set(static_cast<char*>(operand.get()) + sample * batch.strides[operand.buffer()]);
      }
    }
  }
  program.instructions = std::move(result);
  return program;
}

}  // namespace reel::detail::program
