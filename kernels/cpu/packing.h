// Copies a block of any strides into rows of its compute type.
#pragma once

#include "cpu/calls.h"
#include "cpu/storage.h"

namespace rabbet::cpu {

template <class T>
inline constexpr int full_width = vector_bytes / sizeof(ComputeType<T>);

template <class T>
using FullVector = Vector<ComputeType<T>, full_width<T>>;

template <class T>
RABBET_FUNCTION FullVector<T> load_vector(const T* from) {
  return from_storage<T>(read<Stored<T, full_width<T>>>(from));
}

// Reads up to one vector of elements `stride` apart; the other lanes are zero.
template <class T>
__attribute__((noinline)) FullVector<T> gather_vector(const T* from, Count stride, Count count) {
  T elements[full_width<T>] = {};
  for (int lane = 0; lane < smaller<Count>(count, full_width<T>); ++lane) {
    elements[lane] = from[lane * stride];
  }
  return load_vector(elements);
}

template <class T>
void copy_rows(const Block& block, ComputeType<T>* to, Count stride) {
  constexpr int width = full_width<T>;
  const Block from = block;
  const Count dense_end = from.column_stride == 1 ? from.columns & -width : 0;
  for (Count row = 0; row < from.rows; ++row) {
    const T* source = static_cast<const T*>(from.data) + row * from.row_stride;
    Count column = 0;
    for (; column < dense_end; column += width) {
      write(to + row * stride + column, load_vector(source + column));
    }
    for (; column < from.columns; column += width) {
      write(to + row * stride + column, gather_vector(source + column * from.column_stride,
                                                      from.column_stride, from.columns - column));
    }
  }
}

// Transposes the first `count` columns of a square whose columns are contiguous; the others become
// zero.
template <class T>
RABBET_FUNCTION void copy_square(const T* from, Count from_stride, Count count, ComputeType<T>* to,
                                 Count to_stride) {
  FullVector<T> square[full_width<T>];
#pragma GCC unroll 16
  for (int column = 0; column < full_width<T>; ++column) {
    square[column] = column < count ? load_vector(from) : FullVector<T>{};
    from += from_stride;
  }
  transpose(square);
#pragma GCC unroll 16
  for (int row = 0; row < full_width<T>; ++row) {
    write(to, square[row]);
    to += to_stride;
  }
}

template <class T>
void copy_block(const Block& block, void* destination, Count stride) {
  constexpr int width = full_width<T>;
  const Block from = block;
  const T* source = static_cast<const T*>(from.data);
  auto* to = static_cast<ComputeType<T>*>(destination);
  if (from.row_stride != 1 || from.column_stride == 1 || from.rows < width) {
    return copy_rows<T>(from, to, stride);
  }
  for (Count column = 0; column < from.columns; column += width) {
    for (Count start = 0; start < from.rows; start += width) {
      const Count row = smaller(start, from.rows - width);  // the last square may overlap
      copy_square(source + row + column * from.column_stride, from.column_stride,
                  from.columns - column, to + row * stride + column, stride);
    }
  }
}

}  // namespace rabbet::cpu
