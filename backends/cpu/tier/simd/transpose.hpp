#pragma once

// Moves between the rows of a matrix and vectors that hold its columns.

#include "vector.hpp"

namespace reel::detail::cpu::REEL_TIER {

/// Calls `step(first, count)` for `columns`, a piece at a time. As in `for_vectors`, whole pieces have a constant
/// count.
template <class T, class Step>
REEL_INLINE void for_pieces(int64_t columns, Step step) {
  constexpr int64_t kPiece = Vec<T>::kPiece;
  int64_t c = 0;
  for (; c + kPiece <= columns; c += kPiece) step(c, kPiece);
  if (c < columns) step(c, (columns - c) % kPiece);
}

/// Loads `count` columns, at most a piece, of up to kWidth rows. Further lanes repeat the last row.
template <class T>
REEL_INLINE void load_columns(const T* from, int64_t stride, int64_t rows, int64_t count, Vec<T>* columns) {
  using V = Vec<T>;
  REEL_UNROLL
  for (int i = 0; i < V::kPiece; ++i) {
    const auto row = [&](int piece) REEL_LAMBDA { return from + smaller(piece * V::kPiece + i, rows - 1) * stride; };
    columns[i] = V::load_pieces(row, count);
  }
  V::transpose_pieces(columns);
}

/// Calls `visit(c, column c)`, in order, for any number of such columns.
template <class T, class Visit>
REEL_INLINE void read_columns(const T* from, int64_t stride, int64_t rows, int64_t columns, Visit visit) {
  for_pieces<T>(columns, [&](int64_t c, int64_t count) REEL_LAMBDA {
    Vec<T> square[Vec<T>::kPiece];
    load_columns(from + c, stride, rows, count, square);
    REEL_UNROLL
    for (int i = 0; i < Vec<T>::kPiece; ++i) {
      if (i < count) visit(c + i, square[i]);
    }
  });
}

/// Copies each column of a matrix to a row of `to`, padded with zeros to whole vectors.
template <class T>
void gather_columns(const T* from, int64_t stride, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  using V = Vec<T>;
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    read_columns(from + r * stride, stride, height, columns, [&](int64_t c, V column) REEL_LAMBDA {
      (height == V::kWidth ? column : select(V::first_lanes(height), column, 0)).store(to + c * to_stride + r);
    });
  });
}

/// The reverse of `load_columns`. It overwrites the vectors.
template <class T>
REEL_INLINE void store_columns(Vec<T>* columns, int64_t count, int64_t rows, T* to, int64_t stride) {
  using V = Vec<T>;
  V::transpose_pieces(columns);
  REEL_UNROLL
  for (int r = 0; r < V::kWidth; ++r) {
    if (r < rows) columns[r % V::kPiece].store_piece(r / V::kPiece, to + r * stride, count);
  }
}

/// The reverse of `gather_columns`.
template <class T>
void scatter_columns(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to, int64_t stride) {
  using V = Vec<T>;
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    for_pieces<T>(columns, [&](int64_t c, int64_t count) REEL_LAMBDA {
      V square[V::kPiece];
      REEL_UNROLL
      for (int i = 0; i < V::kPiece; ++i) square[i] = i < count ? V::load(from + (c + i) * from_stride + r) : V(0);
      store_columns(square, count, height, to + r * stride + c, stride);
    });
  });
}

/// to[c * to_stride + r] = from[r * from_stride + c], for at most kWidth `rows` and `columns`. Each row that is written
/// has `written` elements, with zeros after the first `rows`.
template <class T>
REEL_INLINE void transpose_block(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                                 int64_t to_stride, int64_t written) {
  using V = Vec<T>;
  V block[V::kWidth];
  REEL_UNROLL
  for (int r = 0; r < V::kWidth; ++r) block[r] = r < rows ? V::load(from + r * from_stride, columns) : V(0);
  V::transpose(block);
  REEL_UNROLL
  for (int c = 0; c < V::kWidth; ++c) {
    if (c < columns) block[c].store(to + c * to_stride, written);
  }
}

/// The same for a matrix of any size.
template <class T>
void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  // A narrow side would leave most of a square block idle.
  constexpr int64_t kWidth = Vec<T>::kWidth;
  if (columns < kWidth && rows >= kWidth) {
    const int64_t whole = rows / kWidth * kWidth;
    gather_columns(from, from_stride, whole, columns, to, to_stride);
    from += whole * from_stride, to += whole, rows -= whole;
  } else if (rows < kWidth && columns >= kWidth) {
    const int64_t whole = columns / kWidth * kWidth;
    scatter_columns(from, from_stride, whole, rows, to, to_stride);
    from += whole, to += whole * to_stride, columns -= whole;
  }
  for_vectors<T>(rows, [&](int64_t r, int64_t height) REEL_LAMBDA {
    for_vectors<T>(columns, [&](int64_t c, int64_t width) REEL_LAMBDA {
      transpose_block(from + r * from_stride + c, from_stride, height, width, to + c * to_stride + r, to_stride,
                      height);
    });
  });
}

}  // namespace reel::detail::cpu::REEL_TIER
