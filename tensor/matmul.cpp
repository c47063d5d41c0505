#include "matmul.hpp"

#include <utility>

#include "map.hpp"

namespace reel::detail::core {
namespace {

/// An operand as the kernel wants it, copied only if its strides do not fit.
class Operand {
 public:
  Operand(const Array& x, bool transposed, const Array& out)
      : rows(x.shape()[x.rank() - 2]), columns(x.shape()[x.rank() - 1]) {
    if (!describe(x, out)) {
      Shape shape = x.count() == rows * columns ? x.shape() : out.shape();
      shape[shape.rank() - 2] = rows;
      shape[shape.rank() - 1] = columns;
      copy_ = clone(x.expanded(shape));
      describe(copy_, out);
    }
    if (transposed) {
      std::swap(rows, columns);
      std::swap(matrix.row_stride, matrix.column_stride);
    }
  }

  int64_t rows, columns;
  backend::Matrix matrix{};

 private:
  bool describe(const Array& x, const Array& out) {
    const int64_t down = x.strides()[x.rank() - 2], across = x.strides()[x.rank() - 1];
    if ((across == 1 || columns == 1) && (rows == 1 || down >= columns)) {
      matrix = {x.address(), 0, rows == 1 ? columns : down, 1};
    } else if ((down == 1 || rows == 1) && (columns == 1 || across >= rows)) {
      matrix = {x.address(), 0, 1, columns == 1 ? rows : across};
    } else {
      return x.count() == 0;
    }
    // The batch axes must amount to a single stride.
    int64_t batches = 1;
    for (int axis = out.rank() - 3, own = x.rank() - 3; axis >= 0 && x.rank() > 2; --axis, --own) {
      if (out.shape()[axis] == 1) continue;
      const int64_t stride = own >= 0 && x.shape()[own] > 1 ? x.strides()[own] : 0;
      if (batches == 1) matrix.batch_stride = stride;
      if (stride != matrix.batch_stride * batches) return x.count() == 0;
      batches *= out.shape()[axis];
    }
    return true;
  }

  Array copy_;
};

}  // namespace

[[gnu::flatten]] void matmul_into(const Array& out, const Array& a, const Array& b, const MatmulOptions& options) {
  if (out.count() == 0) return;
  const Operand left(a, options.transpose_a, out), right(b, options.transpose_b, out);
  if (left.columns == 0) {
    if (!options.accumulate) options.bias ? copy_into(out, *options.bias) : fill(out, 0);
    return;
  }
  const int64_t batches = a.rank() == 2 && b.rank() == 2 ? 1 : out.shape().product(0, out.rank() - 2);
  launch(out.backend(), &Backend::matmul,
         backend::MatmulCall{out.dtype(), batches, left.rows, right.columns, left.columns, left.matrix, right.matrix,
                             out.address(), options.bias ? options.bias->address() : nullptr, options.accumulate,
                             options.zero_absorbs});
}

}  // namespace reel::detail::core
