// Kernels that follow indices from the user. Floats are never added atomically: one thread owns each sum.

#include "../formulas/reductions.hpp"
#include "fault.hpp"
#include "kernels.hpp"
#include "sort.hpp"

namespace reel::detail::gpu {
namespace {

/// Splits an offset into an (outer, count, inner) array.
struct Box {
  Divisor count, inner;
  int64_t size;

  struct Place {
    int64_t o, j, i;
  };

  Box(int64_t outer_size, int64_t count_size, int64_t inner_size)
      : count(count_size), inner(inner_size), size(outer_size * count_size * inner_size) {}
  REEL_DEVICE Place place_of(int64_t offset) const {
    const Divisor::Result column = inner.divide(offset), row = count.divide(column.quotient);
    return {row.quotient, row.remainder, column.remainder};
  }
};

REEL_DEVICE int64_t offset_in(const Lines& lines, int64_t o, int64_t k, int64_t i) {
  return (o * lines.length + k) * lines.inner + i;
}

/// `Word` only has to have the size of an element.
template <class Word>
REEL_KERNEL void gather_words(const IndexCall call, const Box picked, const IndexCheck check) {
  const int64_t offset = thread_index();
  if (offset >= picked.size) return;
  const Box::Place at = picked.place_of(offset);
  const int64_t position = call.per_element ? offset : at.j;
  const int64_t index = call.index ? call.index[position] : call.count - 1 - at.j;
  Word word{};
  if (check.accepts(index, position))
    word = static_cast<const Word*>(call.table)[offset_in(call.lines, at.o, index, at.i)];
  static_cast<Word*>(call.picked)[offset] = word;
}

/// Whether a sum in T could overflow by this term, although its true result fits. As on the CPU, such terms are left
/// out at first, and then given to `with_huge_terms`.
template <class T>
REEL_DEVICE bool is_huge(T term) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fabs(term) >= formula::kHugeTerm<T> && term - term == 0;
  } else {
    return false;
  }
}

/// `entry` plus the huge ones among `term(j)` for j in [begin, end), in a sum that may leave the range of T on the way.
template <class T, class Term>
REEL_DEVICE T with_huge_terms(T entry, int64_t begin, int64_t end, Term term) {
  using Sum = formula::SafeSum<double>;
  Sum sum = Sum::of(static_cast<double>(entry));
  for (int64_t j = begin; j < end; ++j) {
    if (const T value = term(j); is_huge(value)) sum = sum + Sum::of(static_cast<double>(value));
  }
  return static_cast<T>(sum.result({}));
}

template <class T>
REEL_KERNEL void add_along_lines(const IndexCall call, const IndexCheck check) {
  const int64_t inner = call.lines.inner, o = thread_index() / inner, i = thread_index() % inner;
  if (o >= call.lines.outer) return;
  const auto offset = [&](int64_t j) { return (o * call.count + j) * inner + i; };
  const auto position = [&](int64_t j) { return call.per_element ? offset(j) : j; };
  const auto term = [&](int64_t j) { return static_cast<const T*>(call.picked)[offset(j)]; };
  const auto entry_at = [&](int64_t index) -> T& {
    return static_cast<T*>(call.table)[offset_in(call.lines, o, index, i)];
  };
  bool met_huge = false;
  for (int64_t j = 0; j < call.count; ++j) {
    const int64_t index = call.index[position(j)];
    if (!check.accepts(index, position(j))) continue;
    T& entry = entry_at(index);
    const T picked = term(j);
    if (call.overwrites) {
      entry = picked;
    } else if (is_huge(picked)) {
      met_huge = true;
    } else {
      entry = (Scalar<T>(entry) + picked).value;
    }
  }
  // The first huge term of each entry brings in all of them.
  for (int64_t first = 0; met_huge && first < call.count; ++first) {
    const int64_t index = call.index[position(first)];
    if (index < 0 || index >= call.lines.length) continue;
    const auto own_term = [&](int64_t j) { return call.index[position(j)] == index ? term(j) : T{}; };
    bool is_first = is_huge(term(first));
    for (int64_t j = 0; is_first && j < first; ++j) is_first = !is_huge(own_term(j));
    if (is_first) entry_at(index) = with_huge_terms(entry_at(index), first, call.count, own_term);
  }
}

/// An entry's key is its offset in a table of shape `keyed`. A bad index gets the first key past that.
REEL_KERNEL void key_by_index(const int64_t* indices, const Box shape, const Lines keyed, const IndexCheck check,
                              uint64_t* keys, int64_t* items) {
  const int64_t position = thread_index();
  if (position >= shape.size) return;
  const Box::Place at = shape.place_of(position);
  const int64_t index = indices[position];
  keys[position] =
      check.accepts(index, position) ? offset_in(keyed, at.o, index, at.i) : offset_in(keyed, keyed.outer, 0, 0);
  items[position] = position;
}

/// Adds picked[o, items[j], i] to table[o, keys[j], i]. The first thread of each run of equal keys adds the whole run.
template <class T, class Sum>
REEL_KERNEL void add_runs(const uint64_t* keys, const int64_t* items, int64_t count, const Box shape, const Lines lines,
                          const T* picked, T* table, bool overwrites) {
  if (thread_index() >= shape.size) return;
  const Box::Place at = shape.place_of(thread_index());
  const uint64_t key = keys[at.j];
  if (key >= static_cast<uint64_t>(lines.length) || (at.j > 0 && keys[at.j - 1] == key)) return;
  // Finding the end first lets the loads of the sum overlap.
  int64_t last = at.j, leap = 1;
  for (; last + leap < count && keys[last + leap] == key; leap *= 2) last += leap;
  for (leap /= 2; leap > 0; leap /= 2) {
    if (last + leap < count && keys[last + leap] == key) last += leap;
  }
  T& entry = table[offset_in(lines, at.o, static_cast<int64_t>(key), at.i)];
  const auto term = [&](int64_t j) { return picked[(at.o * count + items[j]) * lines.inner + at.i]; };
  if (overwrites) {
    entry = term(last);
    return;
  }
  Scalar<Sum> total = entry;
  bool met_huge = false;
#pragma unroll 8
  for (int64_t j = at.j; j <= last; ++j) {
    const Sum value = term(j);  // No f32 is huge as an f64.
    met_huge |= is_huge(value);
    if (!is_huge(value)) total = total + value;
  }
  entry = static_cast<T>(total.value);
  if (met_huge) entry = with_huge_terms(entry, at.j, last + 1, term);
}

template <class T, class Sum = T>
void sort_and_add(Pairs& pairs, int64_t count, const Lines& lines, const void* picked, void* table, bool overwrites) {
  pairs.sort(lines.length);
  const Box shape(lines.outer, count, lines.inner);
  launch(add_runs<T, Sum>, threads_for(shape.size), pairs.keys(), pairs.items(), count, shape, lines,
         static_cast<const T*>(picked), static_cast<T*>(table), overwrites);
}

REEL_KERNEL void count_up(int64_t* out, int64_t count) {
  if (thread_index() < count) out[thread_index()] = thread_index();
}

/// The sample's place in the matrix, or the first place past it.
REEL_DEVICE int64_t cell_of(const ConfusionCall& call, const IndexCheck& check, int64_t sample) {
  const int64_t label = call.labels[sample], prediction = call.predictions[sample];
  const bool good = check.accepts(label, sample) && check.accepts(prediction, sample);
  return good ? label * call.classes + prediction : call.classes * call.classes;
}

REEL_KERNEL void key_by_cell(const ConfusionCall call, const IndexCheck check, uint64_t* keys, int64_t* items) {
  const int64_t sample = thread_index();
  if (sample >= call.count) return;
  keys[sample] = cell_of(call, check, sample);
  items[sample] = sample;
}

using Count = unsigned long long;

REEL_KERNEL void count_samples(const ConfusionCall call, const IndexCheck check) {
  const int64_t sample = thread_index();
  if (sample >= call.count) return;
  const int64_t cell = cell_of(call, check, sample);
  const Count weight = call.weights ? static_cast<const Count*>(call.weights)[sample] : 1;
  if (cell < call.classes * call.classes) atomicAdd(static_cast<Count*>(call.out) + cell, weight);
}

constexpr int kSamplesPerBlock = 16 * kBlock;

/// With few cells, atomics on device memory would queue up. So each block counts in a matrix of its own first.
REEL_KERNEL void count_samples_by_blocks(const ConfusionCall call, const IndexCheck check) {
  const int cells = static_cast<int>(call.classes * call.classes), thread = static_cast<int>(threadIdx.x);
  auto* counts = shared_memory<unsigned>();
  for (int cell = thread; cell < cells; cell += kBlock) counts[cell] = 0;
  __syncthreads();
  const int64_t begin = int64_t{blockIdx.x} * kSamplesPerBlock, end = smaller(begin + kSamplesPerBlock, call.count);
  for (int64_t sample = begin + thread; sample < end; sample += kBlock) {
    if (const int64_t cell = cell_of(call, check, sample); cell < cells) atomicAdd(counts + cell, 1U);
  }
  __syncthreads();
  for (int cell = thread; cell < cells; cell += kBlock) {
    if (counts[cell] != 0) atomicAdd(static_cast<Count*>(call.out) + cell, Count{counts[cell]});
  }
}

}  // namespace

void gather(const IndexCall& call) {
  IndexCall words = call;
  int64_t word_size = size_of(call.dtype);
  if (!call.per_element && call.lines.inner * word_size % 16 == 0 && aligned(call.table, call.picked)) {
    words.lines.inner = call.lines.inner * word_size / 16;
    word_size = 16;
  }
  const auto narrow = word_size == 1 ? gather_words<uint8_t> : gather_words<uint32_t>;
  const auto wide = word_size == 8 ? gather_words<uint64_t> : gather_words<Pack<uint32_t>>;
  const Box picked(words.lines.outer, words.count, words.lines.inner);
  launch(word_size < 8 ? narrow : wide, threads_for(picked.size), words, picked,
         IndexCheck(call.op, call.lines.length));
}

void scatter(const IndexCall& call) {
  constexpr int64_t kShortLine = 16;
  const Lines& lines = call.lines;
  const IndexCheck check(call.op, lines.length);
  on_number(call.dtype, [&]<class T>(T) {
    const bool widens = call.dtype == DType::f32 && call.count > kLongestNarrowSum;
    if (const int64_t positions = lines.outer * lines.inner;
        call.count <= kShortLine || (positions >= kThreadsToFill && !widens)) {
      return launch(add_along_lines<T>, threads_for(positions), call, check);
    }
    // With an index per element, the table and the addends are each taken as one long line.
    const Lines keyed = call.per_element ? lines : Lines{1, lines.length, 1};
    const Box indices(keyed.outer, call.count, keyed.inner);
    Pairs pairs(indices.size);
    launch(key_by_index, threads_for(indices.size), call.index, indices, keyed, check, pairs.keys(), pairs.items());
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    (widens ? sort_and_add<T, Wide>
            : sort_and_add<T>)(pairs, indices.size,
                               call.per_element ? Lines{1, lines.outer * lines.length * lines.inner, 1} : lines,
                               call.picked, call.table, call.overwrites);
  });
}

void iota(const IotaCall& call) { launch(count_up, threads_for(call.count), call.out, call.count); }

void confusion(const ConfusionCall& call) {
  const IndexCheck check("confusion_matrix", call.classes);
  const int64_t cells = call.classes * call.classes;
  if (call.dtype == DType::f64) {
    Pairs pairs(call.count);
    launch(key_by_cell, threads_for(call.count), call, check, pairs.keys(), pairs.items());
    sort_and_add<double>(pairs, call.count, {1, cells, 1}, call.weights, call.out, false);
  } else if (!call.weights && cells <= kSamplesPerBlock) {
    launch(count_samples_by_blocks, {ceil_div(call.count, kSamplesPerBlock), kBlock, cells * sizeof(unsigned)}, call,
           check);
  } else {
    launch(count_samples, threads_for(call.count), call, check);
  }
}

}  // namespace reel::detail::gpu
