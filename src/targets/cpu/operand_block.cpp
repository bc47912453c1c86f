#include "targets/cpu/operand_block.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace rabbet::cpu {
namespace {

// A block whose program runs along its rows passes through the first-level cache in pieces of this
// size. Both are whole vectors on every machine.
constexpr Count piece_rows = 256;
constexpr Count piece_columns = 16;

}  // namespace

Block transposed(const Block& block) {
  return {block.data, block.columns, block.rows, block.column_stride, block.row_stride};
}

OperandBlock::OperandBlock(const OperandParameters& operand, std::span<void* const> buffers,
                           Count batch, Range rows, Range columns)
    : memory_{nullptr, rows.size(), columns.size(), 0, 0},
      element_bytes_(operand.element_bytes),
      program_(operand.program),
      runs_along_rows_(operand.vectors_along_rows),
      batch_(batch),
      first_row_(rows.begin),
      first_column_(columns.begin) {
  if (const std::optional<MatrixParameters>& matrix = operand.memory) {
    memory_.row_stride = matrix->row_stride;
    memory_.column_stride = matrix->column_stride;
    Count offset =
        matrix->offset + rows.begin * memory_.row_stride + columns.begin * memory_.column_stride;
    for (const BatchDigit& digit : matrix->batch_digits) {
      offset += digit.stride * (batch / digit.divisor % digit.extent);
    }
    memory_.data = static_cast<const std::byte*>(buffers[matrix->buffer]) + offset * element_bytes_;
  }
}

Tile OperandBlock::tile() const {
  const Range own_rows{first_row_, first_row_ + rows()};
  const Range own_columns{first_column_, first_column_ + columns()};
  return {program_,
          {batch_, batch_ + 1},
          runs_along_rows_ ? own_columns : own_rows,
          runs_along_rows_ ? own_rows : own_columns};
}

OperandBlock OperandBlock::slice(Range rows, Range columns) const {
  OperandBlock result = *this;
  Block& memory = result.memory_;
  memory.rows = std::min(rows.end, memory.rows) - rows.begin;
  memory.columns = std::min(columns.end, memory.columns) - columns.begin;
  if (memory.rows <= 0 || memory.columns <= 0) {
    memory.rows = memory.columns = 0;
    return result;
  }
  const Count offset = rows.begin * memory.row_stride + columns.begin * memory.column_stride;
  memory.data = static_cast<const std::byte*>(memory.data) + offset * element_bytes_;
  result.first_row_ += rows.begin;
  result.first_column_ += columns.begin;
  return result;
}

OperandBlock OperandBlock::transposed() const {
  OperandBlock result = *this;
  result.memory_ = cpu::transposed(memory_);
  result.runs_along_rows_ = !runs_along_rows_;
  std::swap(result.first_row_, result.first_column_);
  return result;
}

Lookahead OperandBlock::lookahead() const {
  const Block lines = memory_.column_stride == 1 ? memory_ : cpu::transposed(memory_);
  return {static_cast<const char*>(lines.data), lines.column_stride == 1 ? lines.rows : 0,
          lines.columns * element_bytes_, lines.row_stride * element_bytes_};
}

void Packer::pack(const OperandBlock& block, std::byte* to, Count stride) const {
  if (!block.is_computed()) {
    const bool converts = block.element_bytes() != element_bytes_;
    (converts ? routines_.copy_operand : routines_.copy_computed)(block.memory(), to, stride);
  } else if (block.has_vectors_along_columns()) {
    compute(block, to, stride);
    pad_rows(to, block.rows(), block.columns(), stride);
  } else {
    compute_and_transpose(block, to, stride);
  }
}

void Packer::pad_rows(std::byte* to, Count rows, Count columns, Count stride) const {
  const Count padding = round_up(columns, lanes_) - columns;
  for (Count row = 0; padding > 0 && row < rows; ++row) {
    std::memset(to + (row * stride + columns) * element_bytes_, 0, padding * element_bytes_);
  }
}

void Packer::compute(const OperandBlock& block, void* to, Count stride) const {
  Tile tile = block.tile();
  tile.results = to;
  tile.result_stride = stride;
  programs_.run(tile);
}

void Packer::compute_and_transpose(const OperandBlock& block, std::byte* to, Count stride) const {
  constexpr Count piece_stride = piece_rows + piece_columns;  // so that lines share no cache set
  alignas(64) std::byte buffer[piece_columns * piece_stride * sizeof(double)];
  for (Count column = 0; column < block.columns(); column += piece_columns) {
    for (Count row = 0; row < block.rows(); row += piece_rows) {
      const OperandBlock piece =
          block.slice({row, row + piece_rows}, {column, column + piece_columns});
      compute(piece, buffer, piece_stride);
      routines_.copy_computed({buffer, piece.rows(), piece.columns(), 1, piece_stride},
                              to + (row * stride + column) * element_bytes_, stride);
    }
  }
}

}  // namespace rabbet::cpu
