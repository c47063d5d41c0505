// vmap records its function for the first two samples. If they agree, it runs that program with a batch axis; if not,
// it goes on with the loop that those two began.

#include "vmap.hpp"

#include <algorithm>

#include "../../tensor/program/passes.hpp"
#include "../../tensor/program/recorder.hpp"
#include "../ops/op.hpp"
#include "../ops/shape.hpp"
#include "../ops/subscript.hpp"

namespace reel::detail::program {

using core::Array;

namespace {

/// For fewer samples, recording two costs more than batching saves.
constexpr int64_t kFewestSamples = 4;
/// The most memory that the temporaries of one chunk of samples take, unless one sample needs more.
constexpr int64_t kChunkBytes = 16 << 20;
/// The most calls for one chunk, if every call has to be made once per sample.
constexpr int64_t kChunkCalls = 1 << 15;

Tensors sample_of(const Tensors& inputs, int64_t i) {
  Tensors sample;
  for (const Tensor& input : inputs) sample.push_back(input[i]);
  return sample;
}

struct Trial {
  Trial(const tape::Function& f, const Tensors& sample, bool keeps_calls) {
    List<const Array*> inputs;
    for (const Tensor& input : sample) inputs.push_back(&input.array());
    Recorder own(Purpose::vmap, inputs, keeps_calls ? 32 : 0);
    results = f(sample);
    if (own.has_refused()) return;
    for (Tensor& result : results) {
      if (!result.defined() || result.requires_grad()) return;
    }
    // Each result gets a buffer to itself, which is then a part of the stacked one.
    for (Tensor& result : results) result = Tensor(result.array());
    for (Tensor& result : results) {
      const Array& array = result.array();
      if (!own.has_made(array) || !array.is_exclusive() || !array.is_contiguous() ||
          array.extent_in_bytes() != array.storage().bytes) {
        result = Tensor(core::clone(array));
      }
      buffers.push_back(own.keep(result.array()).buffer);
      own.add_fingerprint(layout_of(result.array()), "its results");
    }
    const bool leaves_tensors =
        own.survivors() > results.size() ||
        std::ranges::any_of(sample, [](const Tensor& entry) { return !entry.state().unshared(); });
    recording = own.take();
    can_batch = !recording.refusal && !leaves_tensors;
  }

  Tensors results;
  List<uint32_t> buffers;  ///< Of the results.
  Recording recording;
  bool can_batch = false;
};

/// Makes the calls through `launch`, so that a recorder around this sees them. `bases` has those of the inputs and the
/// results. A temporary lives from its first call to its last.
void launch_all(Program& program, List<uintptr_t> bases) {
  List<const Instruction*> last_use(program.buffers.size());
  for (Instruction& instruction : program.instructions) {
    for (const Operand& operand : instruction.operands()) last_use[operand.buffer()] = &instruction;
  }
  List<core::Ref<core::Storage>> alive(program.buffers.size());
  for (const Instruction& original : program.instructions) {
    Instruction instruction = original;
    List<uint32_t> ending;
    for (const Operand& operand : instruction.operands()) {
      const auto [index, offset] = operand.place();
      const Buffer& buffer = program.buffers[index];
      if (buffer.is_own() && !alive[index]) {
        alive[index] = buffer.storage ? core::Storage::borrow(buffer.storage->data, buffer.bytes)
                                      : core::Storage::allocate(*buffer.on, buffer.bytes);
        bases[index] = reinterpret_cast<uintptr_t>(Array::over(alive[index], DType::u8).address());
      }
      operand.set(Place::at(buffer.role == Role::outside ? buffer.base : bases[index], offset));
      if (last_use[index] == &original) ending.push_back(index);
    }
    instruction.launch();
    for (const uint32_t index : ending) alive[index] = {};
  }
}

int64_t chunk_size(Program& program) {
  List<char> is_counted(program.buffers.size());
  for (std::size_t i = 0; i < is_counted.size(); ++i)
    is_counted[i] = static_cast<char>(program.buffers[i].role == Role::input);
  program.spread(is_counted);
  int64_t bytes = 1;
  for (std::size_t i = 0; i < is_counted.size(); ++i) {
    if (is_counted[i] && program.buffers[i].role == Role::temporary) bytes += program.buffers[i].bytes;
  }
  const int64_t looped =
      std::ranges::count_if(program.instructions, [](Instruction& each) { return !each.as<backend::MapCall>(); });
  return std::max<int64_t>(1, std::min(kChunkBytes / bytes, kChunkCalls / (looped + 1)));
}

Tensors run_batched(Trial& trial, int64_t count, const Samples& samples, int64_t most_at_once) {
  Program& program = trial.recording.program;
  prune(program);
  Tensors stacked;
  for (const Tensor& result : trial.results) {
    stacked.emplace_back(Array(result.shape().inserting(0, count), result.dtype(), result.array().backend()));
  }
  const int64_t chunk = std::min(chunk_size(program), most_at_once);
  for (int64_t first = 0; first < count; first += chunk) {
    const int64_t size = std::min(chunk, count - first);
    const Tensors inputs = samples(first, size);
    List<uintptr_t> bases(program.buffers.size());
    List<int64_t> strides;
    for (const Tensor& input : inputs) {
      bases[strides.size()] = reinterpret_cast<uintptr_t>(input.array().address());
      strides.push_back(input.array().strides()[0] * size_of(input.dtype()));
    }
    for (std::size_t i = 0; i < stacked.size(); ++i) {
      bases[trial.buffers[i]] = reinterpret_cast<uintptr_t>(stacked[i].array().sliced(0, first, size).address());
    }
    Program chunk_program = batched(program, size, strides);
    launch_all(chunk_program, bases);
  }
  return stacked;
}

}  // namespace

Tensors map_samples(const tape::Function& f, int64_t count, const Samples& samples, int64_t most_at_once) {
  std::vector<Tensors> columns;
  int64_t done = 0;
  const auto add = [&](const Tensors& results) {
    if (done++ == 0) columns.resize(results.size());
    if (results.size() != columns.size()) {
      core::fail("vmap: the function returned {} tensors for entry 0, and {} for entry {}", columns.size(),
                 results.size(), done - 1);
    }
    for (std::size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  };
  if (count >= kFewestSamples && !tape::this_thread.observer) {
    const std::size_t first_call = recorder ? recorder->call_count() : 0;
    const Tensors pair = samples(0, 2);
    const Trial first(f, sample_of(pair, 0), false);
    add(first.results);
    if (first.can_batch) {
      Trial second(f, sample_of(pair, 1), true);
      if (second.can_batch && !second.recording.first_difference(first.recording)) {
        if (recorder) recorder->mark_as_trial(first_call);
        return run_batched(second, count, samples, most_at_once);
      }
      add(second.results);
    }
  }
  while (done < count) {
    const int64_t size = std::min(count - done, most_at_once);
    const Tensors inputs = samples(done, size);
    for (int64_t i = 0; i < size; ++i) add(f(sample_of(inputs, i)));
  }
  Tensors stacked;
  for (const Tensors& column : columns) stacked.push_back(stack(column));
  return stacked;
}

Tensors map_rows(const tape::Function& f, const Tensors& inputs) {
  if (inputs.empty()) core::fail("vmap: the list of inputs is empty");
  for (const Tensor& input : inputs) {
    if (input.ndim() == 0) core::fail("vmap: a tensor of shape () has no first axis. Let the function capture it.");
    if (input.size(0) != inputs[0].size(0)) {
      core::fail("vmap: the inputs' first axes differ: shapes {} and {}", inputs[0].shape(), input.shape());
    }
  }
  const int64_t count = inputs[0].size(0);
  if (count == 0) core::fail("vmap: shape {} has no entries, so the results' shapes are unknown", inputs[0].shape());
  const auto slices = [&](int64_t first, int64_t size) {
    Tensors part;
    for (const Tensor& input : inputs) part.push_back(slice(input, 0, first, first + size));
    return part;
  };
  return map_samples(f, count, std::cref(slices), count);
}

}  // namespace reel::detail::program
