#include "embedding.hpp"

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../tensor/fail.hpp"

namespace reel::nn {

using namespace detail;

namespace {

/// Checks the table, and gives its padding row, or -1.
int64_t padding_row(const char* op, const Tensor& table, const EmbeddingOptions& options) {
  if (table.ndim() != 2 || !is_float(table.dtype())) {
    core::fail("{}: the weight must be floats of shape (count, width), got {} {}.{}", op, table.dtype(), table.shape(),
               is_float(table.dtype()) ? "" : "\nThe indices come first, and the weight second.");
  }
  if (!options.padding_idx) return -1;
  const int64_t count = table.shape()[0], row = *options.padding_idx;
  if (row < -count || row >= count) core::fail("{}: padding_idx {} is out of range for {} rows", op, row, count);
  return row < 0 ? row + count : row;
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options) {
  const int64_t padding = padding_row("embedding", weight, options);
  Tensor rows = tape::select_entries("embedding", weight, 0, indices);
  if (padding < 0 || !rows.requires_grad()) return rows;
  return where((indices != padding).unsqueeze(-1), rows, Tensor(rows.array()));
}

Embedding::Embedding(int64_t count, int64_t width, const EmbeddingModuleOptions& options)
    : Embedding(randn({count, width}, {options.dtype, options.device}), {options.padding_idx}) {
  if (options.padding_idx) weight.detach()[*options.padding_idx].fill_(0);
}

Embedding::Embedding(const Tensor& table, const EmbeddingOptions& options)
    : weight((padding_row("Embedding", table, options), parameter("weight", table))), options_(options) {}

std::string Embedding::describe() const { return core::text("{}, {}", weight.size(0), weight.size(1)); }

}  // namespace reel::nn
