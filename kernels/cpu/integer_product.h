// The routines for i8 operands. Sums are exact, and wrap as an i32 does.
#pragma once

#include "cpu/product.h"
#include "cpu/words.h"

namespace rabbet::cpu {

// Each value is widened to 16 bits. AVX2's product of bytes would saturate the sum of a pair.
struct IntegerPairs {
  using Source = i8;
  using Element = u32;
  using Sum = u32;
  static constexpr int group = 2;
  static constexpr u32 flipped = 0;

  RABBET_FUNCTION static WordVector add_to(WordVector sums, WordVector a, WordVector b) {
#if RABBET_X86_VECTORS
    WordVector products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
    return sums;
#else
    // A product of two bytes fits 16 bits.
    using Halves = Vector<i16, 2 * word_lanes>;
    using Signed = FullVector<i32>;
    const WordVector products = (WordVector)((Halves)a * (Halves)b);
    return sums + (WordVector)(((Signed)(products << 16) >> 16) + ((Signed)products >> 16));
#endif
  }
};

// A stored right operand in words, as cpu/dot.h reads it. Each row is contiguous along K.
struct IntegerWeights : IntegerPairs {
  using Values = WordVector;
  using Row = const i8*;
  static constexpr int step = group * word_lanes;

  const Block& block;

  RABBET_FUNCTION Count rows() const { return block.rows; }
  RABBET_FUNCTION Count k() const {
    return block.columns / step * word_lanes + (block.columns % step != 0 ? 1 : 0);
  }

  RABBET_FUNCTION Row row(Count number) const {
    return static_cast<const i8*>(block.data) + number * block.row_stride;
  }

  RABBET_FUNCTION void prefetch(Row row, Count word) const {
    __builtin_prefetch(row + converting_tiles.widest * block.row_stride + group * word, 0, 2);
  }

  RABBET_FUNCTION Values read(Row row, Count word) const {
    return read_words<IntegerPairs>(row + group * word);
  }

  __attribute__((noinline)) Values read_rest(Row row, Count word) const {
    i8 rest[step] = {};
    __builtin_memcpy(rest, row + group * word, smaller<Count>(block.columns - group * word, step));
    return read_words<IntegerPairs>(rest);
  }
};

inline void integer_dot(const Block& left, const Block& right, void* out, Count out_stride) {
  dot<converting_tiles>(left, IntegerWeights{{}, right}, static_cast<u32*>(out), out_stride);
}

template <int vectors>
constexpr ProductRoutines integer_routines = {.multiply = multiply<IntegerPairs, vectors>,
                                              .dot = integer_dot,
                                              .pair_rows = pack_rows_in_words<IntegerPairs>,
                                              .pair_columns = pack_columns_in_words<IntegerPairs>};

template <u32 flipped_bits>
struct ByteQuads {
  using Source = i8;
  static constexpr int group = 4;
  static constexpr u32 flipped = flipped_bits;
};

// VNNI multiplies signed bytes by unsigned ones, so 128 is added to each of the right operand's.
inline constexpr u32 byte_offsets = 0x80808080;

struct QuadProducts {
  using Element = u32;
  using Sum = u32;

  RABBET_FUNCTION static WordVector add_to(WordVector sums, WordVector left, WordVector right) {
    if constexpr (vector_bytes == 64) {
      asm("vpdpbusd %1, %2, %0" : "+v"(sums) : "v"(left), "v"(right));
    } else {
      asm("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sums) : "x"(left), "x"(right));
    }
    return sums;
  }
};

// Carries out a Multiplication, and takes back what the offsets have added to each row.
template <class Products, int vectors>
void multiply_quads(const Multiplication& job) {
  multiply<Products, vectors>(job);
  const WordVector offsets = splat<WordVector>(byte_offsets);
  const Count whole_end = job.k & -word_lanes;
  for (Count row = 0; row < job.rows; ++row) {
    const u32* left = static_cast<const u32*>(job.scalars) + row * job.scalar_stride;
    WordVector sums{};
    for (Count k = 0; k < whole_end; k += word_lanes) {
      sums = Products::add_to(sums, read<WordVector>(left + k), offsets);
    }
    if (whole_end < job.k) {
      const auto rest = read_first<WordVector>(left + whole_end, job.k - whole_end);
      sums = Products::add_to(sums, rest, offsets);
    }
    const u32 excess = sum_lanes(sums);
    u32* out = static_cast<u32*>(job.out) + row * job.out_stride;
    for (Count column = 0; column < job.columns; column += word_lanes) {
      write(out + column, read<WordVector>(out + column) - excess);
    }
  }
}

// For processors with AVX512-VNNI or AVX-VNNI.
template <int vectors, class Products = QuadProducts>
constexpr ProductRoutines quad_routines = {.multiply = multiply_quads<Products, vectors>,
                                           .pair_rows = pack_rows_in_words<ByteQuads<byte_offsets>>,
                                           .pair_columns = pack_columns_in_words<ByteQuads<0>>};

}  // namespace rabbet::cpu
