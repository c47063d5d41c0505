// Which fields of each call are pointers, and what its kernel does with them. Each call is taken apart by a structured
// binding, so that a new field cannot be forgotten: it would not compile.

#include "program.hpp"
#include "region.hpp"

namespace reel::detail::program {

using namespace backend;

namespace {

class Fields {
 public:
  Fields(Instruction& of, bool hashes) : instruction(of), hashes_(hashes) {
    if (!hashes) operands.reserve(8);
  }

  void access(bool reads, bool writes, auto*&... pointers) { (add(static_cast<void*>(&pointers), reads, writes), ...); }
  void read(auto*&... pointers) { access(true, false, pointers...); }
  void write(auto*&... pointers) { access(false, true, pointers...); }
  void update(auto*&... pointers) { access(true, true, pointers...); }
  void write_or_read(bool writes, auto*&... pointers) { access(!writes, writes, pointers...); }

  template <class... T>
  void values(const T&... plain) {
    static_assert(((std::has_unique_object_representations_v<T> || std::is_same_v<T, double>) && ...));
    if (hashes_) (bytes(static_cast<const void*>(&plain), sizeof(T)), ...);  // NOLINT(bugprone-sizeof-expression)
  }
  void bytes(const void* data, int64_t count) {
    for (int64_t done = 0; hashes_ && done < count; done += 8) {
      uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(data) + done, std::min<int64_t>(8, count - done));
      hash = mixed(hash, word);
    }
  }

  Instruction& instruction;
  List<Operand> operands;
  uint64_t hash = 0;

 private:
  void add(void* field, bool reads, bool writes) {
    const Operand operand{field, reads, writes};
    if (hashes_) return values(operand.get());
    if (operand.get()) operands.push_back(operand);
  }

  bool hashes_;
};

void describe(Fields& f, MapCall& call) {
  auto& [kernel, dtype, inputs, rank, shape, out, in] = call;
  f.values(int64_t{kernel} << 24 | static_cast<int>(dtype) << 16 | inputs << 8 | rank);
  f.bytes(shape, int64_t{8} * rank);
  for (int i = 0; i <= inputs; ++i) {
    MapOperand& operand = i < inputs ? in[i] : out;
    f.write_or_read(i == inputs, operand.data);
    f.values(operand.dtype);
    operand.data ? f.bytes(operand.strides, int64_t{8} * rank) : f.bytes(operand.constant, size_of(operand.dtype));
  }
}

void describe(Fields& f, ReduceCall& call) {
  auto& [op, dtype, lines, x, out, divisor] = call;
  f.values(op, dtype, lines, divisor), f.read(x), f.write(out);
}

void describe(Fields& f, ScanCall& call) {
  auto& [op, dtype, lines, reverse, exclusive, x, out] = call;
  f.values(op, dtype, lines, reverse, exclusive), f.read(x), f.write(out);
}

void describe(Fields& f, TopkCall& call) {
  auto& [dtype, rows, length, k, largest, x, indices] = call;
  f.values(dtype, rows, length, k, largest), f.read(x), f.write(indices);
}

void describe(Fields& f, SearchCall& call) {
  auto& [dtype, rows, length, count, after_equals, sorted, values, indices] = call;
  f.values(dtype, rows, length, count, after_equals), f.read(sorted, values), f.write(indices);
}

void describe(Fields& f, NonzeroCall& call) {
  auto& [length, count, mask, places] = call;
  f.values(length, count), f.read(mask), f.write(places);
}

void describe(Fields& f, IndexCall& call) {
  auto& [op, dtype, lines, count, index, per_element, table, picked, overwrites] = call;
  const bool gathers = f.instruction.runs(f.instruction.on->gather);
  f.values(op, dtype, lines, count, per_element, overwrites);
  f.read(index), f.access(true, !gathers, table), f.write_or_read(gathers, picked);
}

void describe(Fields& f, IotaCall& call) {
  auto& [count, out] = call;
  f.values(count), f.write(out);
}

void describe(Fields& f, RandomCall& call) {
  auto& [distribution, dtype, seed, stream, range, count, out, live] = call;
  f.values(distribution, dtype, seed, stream, range, count), f.write(out);
}

void describe(Fields& f, DropoutCall& call) {
  auto& [dtype, seed, stream, probability, count, x, out, live] = call;
  f.values(dtype, seed, stream, probability, count), f.read(x), f.write(out);
}

void describe(Fields& f, MatmulCall& call) {
  auto& [dtype, batches, m, n, k, a, b, out, bias, accumulate, zero_absorbs, rectifies, gate] = call;
  f.values(dtype, batches, m, n, k, a, b, accumulate, zero_absorbs, rectifies), f.read(a.data, b.data, bias, gate),
      f.access(accumulate, true, out);
}

void describe(Fields& f, SoftmaxCall& call) {
  auto& [op, dtype, lines, values, grad, out] = call;
  f.values(op, dtype, lines), f.read(values, grad), f.write(out);
}

void describe(Fields& f, ClassLossCall& call) {
  auto& [op, scores, dtype, reduction, lines, x, labels, dense, weight, mask, ignored, smoothing, cache, grad, out] =
      call;
  f.values(op, scores, dtype, reduction, lines, ignored, smoothing);
  f.read(x, labels, dense, weight, mask, grad), f.write_or_read(!grad, cache), f.write(out);
}

void describe(Fields& f, StepCall& call) {
  auto& [rule, dtype, tensors, count, live] = call;
  f.values(rule, dtype, count);
  for (auto& [parameter, gradient, state, elements, settings] : f.instruction.tensors) {
    f.values(elements), f.read(gradient), f.update(parameter, state[0], state[1]);
  }
}

void describe(Fields& f, ConfusionCall& call) {
  auto& [dtype, count, classes, labels, predictions, weights, out] = call;
  f.values(dtype, count, classes), f.read(labels, predictions, weights), f.update(out);
}

void describe(Fields& f, ConvolutionCall& call) {
  auto& [dtype, windows, groups, x_channels, y_channels, x, weight, y, bias, zero_absorbs] = call;
  const Backend& on = *f.instruction.on;
  f.values(dtype, windows, groups, x_channels, y_channels, zero_absorbs);
  f.write_or_read(f.instruction.runs(on.convolve_transposed), x);
  f.write_or_read(f.instruction.runs(on.convolve_to_weight), weight, bias);
  f.write_or_read(f.instruction.runs(on.convolve), y);
}

void describe(Fields& f, PoolCall& call) {
  auto& [dtype, rule, counts_padding, windows, channels, x, y, choice] = call;
  const bool pools = f.instruction.runs(f.instruction.on->pool);
  f.values(dtype, rule, counts_padding, windows, channels);
  f.write_or_read(!pools, x), f.write_or_read(pools, y), f.write_or_read(pools && rule == Pooling::max, choice);
}

void describe(Fields& f, BatchNormCall& call) {
  auto& [dtype, lines, training, momentum, eps, x, weight, bias, mean, var, standardizers, grad, out, weight_grad,
         bias_grad] = call;
  f.values(dtype, lines, training, momentum, eps), f.read(x, weight, bias, grad), f.access(true, training, mean, var);
  f.write_or_read(!grad, standardizers), f.write(out, weight_grad, bias_grad);
}

void describe(Fields& f, RowNormCall& call) {
  auto& [dtype, rows, length, centred, eps, x, weight, bias, standardizers, out, grad, accumulate, affine_grad, run] =
      call;
  f.values(dtype, rows, length, centred, eps, accumulate, run), f.read(x, weight, bias, grad);
  f.write_or_read(!grad, standardizers), f.access(accumulate, true, out), f.write(affine_grad);
}

void describe(Fields& f, AttentionCall& call) {
  auto& [dtype, batches, heads, queries, keys, depth, value_depth, scale, causal, query_offset, dropout, seed, stream,
         q, k, v, out, mask, bias, summaries, grad, q_grad, k_grad, v_grad, live] = call;
  f.values(dtype, batches, heads, queries, keys, depth, value_depth, scale, causal, query_offset, dropout, seed,
           stream);
  f.values(q, k, v, out, mask, bias, grad, q_grad, k_grad, v_grad);
  f.read(q.data, k.data, v.data, mask.data, bias.data, grad.data), f.write_or_read(!grad.data, out.data, summaries);
  f.write(q_grad.data, k_grad.data, v_grad.data);
}

void describe(Fields& f, RecurrenceCall& call) {
  auto& [cell, dtype, reverse, steps, batch, width, starts, weight, bias, gates, before, extra, projected, recurrent,
         output, state] = call;
  const bool is_forward = !projected;
  f.values(cell, dtype, reverse, steps, batch, width), f.read(starts, weight, bias), f.access(true, is_forward, gates);
  f.write_or_read(is_forward, before, extra, output), f.write(projected, recurrent), f.update(state);
}

void describe(Fields& f, core::HostCall& call) {
  auto& [text, in, out, shape, numbers, gpu] = call;
  f.values(text, numbers, gpu), f.bytes(shape.begin(), int64_t{8} * shape.rank()), f.read(in), f.update(out);
}

void describe(Fields& f, Scalars& call) {
  for (cpu::ScalarOp& op : call.ops) f.read(op.in[0], op.in[1], op.in[2]), f.write(op.out);
}

void describe(Fields& f, Chain& call) {
  for (Link& link : call.links) f.write_or_read(Chain::form_of(link) == LinkForm::store, link.data);
}

void describe(Fields& f, SharedRegion& call) {
  for (Region::Walk& walk : call->walks) f.access(walk.reads, walk.writes, walk.start);
}

Fields fields_of(Instruction& instruction, bool hashes) {
  Fields fields(instruction, hashes);
  fields.values(instruction.kernel, instruction.on, instruction.variable);
  std::visit([&](auto& call) { describe(fields, call); }, instruction.call);
  return fields;
}

}  // namespace

List<Operand> Instruction::operands() { return fields_of(*this, false).operands; }

uint64_t Instruction::fingerprint() { return fields_of(*this, true).hash; }

}  // namespace reel::detail::program
