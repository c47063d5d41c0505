// The op table's rows for recurrences. The references are the textbook formulas in basic ops.

#include <cmath>

#include "../../../nn/layers/recurrent_op.hpp"
#include "../../support/op_table.hpp"

namespace test {
namespace {

using In = const Tensors&;
using backend::Cell;

struct RecurrenceCase {
  Cell cell;
  bool reverse;
  std::vector<int64_t> quarters;  ///< Per step, how many quarters of the batch reach it.

  int64_t count(int64_t batch, std::size_t t) const { return (batch * quarters[t] + 3) / 4; }
  std::vector<int64_t> starts(int64_t batch) const {
    std::vector<int64_t> result{0};
    for (std::size_t t = 0; t < quarters.size() && batch > 0; ++t) result.push_back(result.back() + count(batch, t));
    return result;
  }

  /// x, the two weights, the two biases, h and perhaps c.
  Inputs inputs(int64_t batch, int64_t width) const {
    const int64_t gates = gate_count(cell) * width;
    const double bound = 2 / std::sqrt(width);
    Inputs all{{{starts(batch).back(), 3}},
               {{gates, 3}, -1, 1},
               {{gates, width}, -bound, bound},
               {{gates}, -1, 1},
               {{gates}, -1, 1}};
    all.insert(all.end(), state_count(cell), {{batch, width}, -1, 1});
    return all;
  }

  Tensor call(In x) const {
    const std::vector<int64_t> first = starts(x[5].size(0));
    return tape::recurrence(cell, {x[5].size(0), from_data(first, {first.size()}).array(), reverse}, x[0],
                            {x[1], x[2], x[3], x[4]}, x[5], cell == Cell::lstm ? x[6] : Tensor())
        .rows;
  }

  Tensor reference(In x) const {
    using nn::sigmoid;
    const int64_t batch = x[5].size(0), width = x[5].size(1);
    const Tensor all_h = x[5].clone(), all_c = x.back().clone(), output = zeros({x[0].size(0), width}, {DType::f64});
    for (std::size_t turn = 0; turn < quarters.size() && batch > 0; ++turn) {
      const std::size_t t = reverse ? quarters.size() - 1 - turn : turn;
      const int64_t start = starts(batch)[t], rows = count(batch, t);
      const Tensor h = all_h.slice(0, 0, rows), c = all_c.slice(0, 0, rows);
      const Tensors a = nn::linear(x[0].slice(0, start, start + rows), x[1], x[3]).split(width, 1);
      const Tensors b = nn::linear(h, x[2], x[4]).split(width, 1);
      const Tensor first = sigmoid(a[0] + b[0]), second = sigmoid(a[1] + b[1]);
      if (cell == Cell::lstm) {
        c.copy_(second * c + first * tanh(a[2] + b[2]));
        h.copy_(sigmoid(a[3] + b[3]) * tanh(c));
      } else {
        h.copy_((1 - second) * tanh(a[2] + first * b[2]) + second * h);
      }
      output.slice(0, start, start + rows).copy_(h);
    }
    return cell == Cell::lstm ? cat({output, all_h, all_c}) : cat({output, all_h});
  }

  Row row(const std::string& name, std::function<Inputs(int64_t)> make, std::vector<int64_t> sizes,
          int64_t large) const {
    return {(cell == Cell::lstm ? "lstm, " : "gru, ") + name, std::move(make),  [*this](In x) { return call(x); },
            [*this](In x) { return reference(x); },           std::move(sizes), large};
  }
};

std::vector<Row> recurrence_rows() {
  std::vector<Row> rows;
  for (const Cell cell : {Cell::lstm, Cell::gru}) {
    const RecurrenceCase even{cell, false, {4, 4, 4}}, ragged{cell, true, {4, 3, 3, 1}}, single{cell, false, {4}};
    rows.push_back(even.row("widths", [=](int64_t n) { return even.inputs(2, n); }, {1, 3, 16, 17, 131}, 300));
    rows.push_back(even.row("batches", [=](int64_t n) { return even.inputs(n, 5); }, {0, 1, 3, 17}, 1000));
    rows.push_back(ragged.row("ragged and reversed", [=](int64_t n) { return ragged.inputs(7, n); }, {1, 3, 19}, 171));
    rows.push_back(single.row("one step", [=](int64_t n) { return single.inputs(5, n); }, {1, 3, 19}, 171));
  }
  return rows;
}

const bool added_recurrences = add_rows(recurrence_rows());

}  // namespace
}  // namespace test
