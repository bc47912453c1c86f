// Packs operands for instructions that multiply several values of K in each 32-bit lane.
//
// A *word* is a u32 that holds `Format::group` consecutive values of K, the first in its lowest
// bits. A K that ends inside a word is padded with zeros. A Format also has the type `Source` of
// the operand's elements, and `flipped`: the bits that are inverted in every word.
#pragma once

#include "cpu/packing.h"

namespace rabbet::cpu {

using WordVector = FullVector<u32>;
inline constexpr int word_lanes = full_width<u32>;

// Moves values, or vectors of them, to this place in their words.
template <class Format, class Bits>
RABBET_FUNCTION Bits in_word(Bits values, int place) {
  constexpr int bits = 32 / Format::group;
  return (values & ((1U << bits) - 1)) << (bits * place);
}

// A vector of words from elements that are contiguous along K.
template <class Format>
RABBET_FUNCTION WordVector read_words(const typename Format::Source* from) {
  using Source = typename Format::Source;
  const auto values = read<Vector<Source, word_lanes * Format::group>>(from);
  if constexpr (sizeof(values) == vector_bytes) {
    return (WordVector)values ^ Format::flipped;
  } else {
    return (WordVector)convert<i16>(values) ^ Format::flipped;
  }
}

// One word of one column of a block whose rows are K.
template <class Format>
RABBET_FUNCTION u32 word_at(const Block& from, Count word, Count column) {
  const auto* first =
      static_cast<const typename Format::Source*>(from.data) + column * from.column_stride;
  u32 result = 0;
  for (Count k = word * Format::group; k < smaller((word + 1) * Format::group, from.rows); ++k) {
    result |= in_word<Format>(u32(first[k * from.row_stride]), k % Format::group);
  }
  return result ^ Format::flipped;
}

// For columns that are contiguous, and have at least a vector of whole words.
template <class Format>
void transpose_words(const Block& from, u32* to, Count stride) {
  const Count words = from.rows / Format::group;
  for (Count column = 0; column < from.columns; column += word_lanes) {
    for (Count start = 0; start < words; start += word_lanes) {
      const Count word = smaller(start, words - word_lanes);
      const auto* source = static_cast<const typename Format::Source*>(from.data) +
                           Format::group * word + column * from.column_stride;
      WordVector square[word_lanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < word_lanes; ++lane) {
        square[lane] = column + lane < from.columns ? read_words<Format>(source) : WordVector{};
        source += from.column_stride;
      }
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < word_lanes; ++lane) {
        write(to + (word + lane) * stride + column, square[lane]);
      }
    }
  }
}

// Writes a block whose rows are K as rows of words.
template <class Format>
void pack_rows_in_words(const Block& block, void* destination, Count stride) {
  using Source = typename Format::Source;
  constexpr int group = Format::group;
  const Block from = block;
  auto* to = static_cast<u32*>(destination);
  Count word = 0;
  if (from.row_stride == 1 && from.rows >= group * word_lanes) {
    transpose_words<Format>(from, to, stride);
    word = from.rows / group;
  }
  for (; group * word < from.rows; ++word) {
    const Source* first = static_cast<const Source*>(from.data) + group * word * from.row_stride;
    const bool is_dense = from.column_stride == 1 && group * (word + 1) <= from.rows;
    Count column = 0;
    for (; is_dense && column + word_lanes <= from.columns; column += word_lanes) {
      WordVector words{};
#pragma GCC unroll 4
      for (int place = 0; place < group; ++place) {
        const auto values =
            read<Vector<Source, word_lanes>>(first + place * from.row_stride + column);
        words |= in_word<Format>(convert<u32>(values), place);
      }
      write(to + word * stride + column, words ^ Format::flipped);
    }
    if (from.columns % word_lanes != 0) {
      write(to + word * stride + (from.columns & -word_lanes), WordVector{});
    }
    for (; column < from.columns; ++column) {
      to[word * stride + column] = word_at<Format>(from, word, column);
    }
  }
}

// Writes a block whose columns are K as rows of words, padded with zeros to whole vectors.
template <class Format>
void pack_columns_in_words(const Block& block, void* destination, Count stride) {
  constexpr int group = Format::group;
  const Block turned{block.data, block.columns, block.rows, block.column_stride, block.row_stride};
  const Count dense_end = block.column_stride == 1 ? block.columns / group & -word_lanes : 0;
  const Count words = (block.columns + group - 1) / group;
  for (Count row = 0; row < turned.columns; ++row) {
    const auto* source =
        static_cast<const typename Format::Source*>(turned.data) + row * turned.column_stride;
    u32* to = static_cast<u32*>(destination) + row * stride;
    write(to + ((words - 1) & -word_lanes), WordVector{});
    Count word = 0;
    for (; word < dense_end; word += word_lanes) {
      write(to + word, read_words<Format>(source + group * word));
    }
    for (; word < words; ++word) {
      to[word] = word_at<Format>(turned, word, row);
    }
  }
}

}  // namespace rabbet::cpu
