// Does with cp.async what a TMA load does on Hopper: copies a box of a tensor into a SwizzledTile,
// with zeros for whatever lies outside the tensor.
#pragma once

#include "cuda/direct_site.h"
#include "cuda/epilogue/config.h"
#include "cuda/instructions.h"

namespace rabbet::multistage {

// Stands for a tensor map: a batch of matrices, each `outer` lines of `inner` adjacent elements.
// `word` numbers the argument that holds its buffer's address. The rest counts elements, and every
// line starts on 16 bytes.
struct Tensor {
  i64 word, offset, inner, outer, outer_stride, batch_stride;
};

// The kernel's parameter that describes the operands. The host's `tensor_words` fills it in.
template <class Config>
struct Operands {
  i64 last_parameter;  // as the Hopper kernel has it
  Tensor tensors[Config::maps > 0 ? Config::maps : 1];
};

// One thread's share of the copies. Eight neighbouring threads take one line of a piece.
// `ragged_vectors` says whether a line of the tensor may end within 16 bytes.
template <class Tile, int threads, bool ragged_vectors>
class TileCopier {
  static constexpr int vector_length = 16 / Tile::element_bytes;
  static constexpr int lines_at_once = threads / 8;
  static constexpr int passes = (Tile::lines + lines_at_once - 1) / lines_at_once;

 public:
  static constexpr int count = passes * Tile::length / Tile::piece_length;  // for each tile

  template <class Arguments>
  RABBET_FUNCTION void open(const Arguments& arguments, const Tensor& tensor, BoxCorner corner) {
    stride_ = tensor.outer_stride * Tile::element_bytes;
    from_ = buffer_at<const char>(arguments, tensor.word) +
            (tensor.offset + corner.batch * tensor.batch_stride) * Tile::element_bytes;
    lines_left_ = tensor.outer;
    elements_left_ = tensor.inner;
    move(corner.outer + own_line(), corner.inner + own_vector() * vector_length);
  }

  RABBET_FUNCTION void move(int lines, int elements) {
    from_ += lines * stride_ + i64{elements} * Tile::element_bytes;
    lines_left_ -= lines;
    elements_left_ -= elements;
  }

  // Starts the `number`th of this thread's copies.
  RABBET_FUNCTION void start(int number, u32 tile) const {
    const int line = number % passes * lines_at_once;
    const int piece = number / passes;
    if (line + lines_at_once > Tile::lines && line + own_line() >= Tile::lines) {
      return;
    }
    const u32 to = tile + Tile::offset(own_line(), own_vector()) + piece * Tile::piece_bytes +
                   line * epilogue::line_bytes;
    const char* from = from_ + line * stride_ + piece * epilogue::line_bytes;
    const int element = piece * Tile::piece_length;
    if constexpr (ragged_vectors) {
      const int inside = ::min(::max(elements_left_ - element, 0), vector_length);
      cp_async_first(line < lines_left_ ? inside * Tile::element_bytes : 0, to, from);
    } else {
      cp_async_ahead(to, from, (line < lines_left_) & (element < elements_left_));
    }
  }

  RABBET_FUNCTION void start_all(u32 tile) const {
#pragma unroll
    for (int number = 0; number < count; ++number) {
      start(number, tile);
    }
  }

 private:
  RABBET_FUNCTION static int own_line() {
    return threadIdx.x % threads / 8;
  }
  RABBET_FUNCTION static int own_vector() {
    return threadIdx.x % 8;
  }

  const char* from_;
  i64 stride_;  // in bytes
  int lines_left_, elements_left_;
};

}  // namespace rabbet::multistage
