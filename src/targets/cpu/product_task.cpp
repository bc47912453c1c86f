#include "targets/cpu/product_task.h"

#include <algorithm>

namespace rabbet::cpu {
namespace {

Block transposed(const Block& block) {
  return {block.data, block.columns, block.rows, block.column_stride, block.row_stride};
}

const std::byte* bytes_of(const Block& block) {
  return static_cast<const std::byte*>(block.data);
}

}  // namespace

BlockMultiplier::BlockMultiplier(const ProductPlan& plan, const ProductRoutines& routines,
                                 int operand_bytes, std::byte* workspace)
    : plan_(plan),
      routines_(routines),
      operand_bytes_(operand_bytes),
      packed_left_(workspace),
      packed_right_(packed_left_ + plan.left_size * plan.element_bytes),
      transposed_(packed_right_ + plan.right_size * plan.element_bytes),
      accumulators_(transposed_ + plan.transposed_size * plan.element_bytes) {}

Block BlockMultiplier::slice(const Block& block, Range rows, Range columns) const {
  const Count height = std::min(rows.end, block.rows) - rows.begin;
  const Count width = std::min(columns.end, block.columns) - columns.begin;
  if (height <= 0 || width <= 0) {
    return {block.data, 0, 0, block.row_stride, block.column_stride};
  }
  const Count offset = rows.begin * block.row_stride + columns.begin * block.column_stride;
  return {bytes_of(block) + offset * operand_bytes_, height, width, block.row_stride,
          block.column_stride};
}

Lookahead BlockMultiplier::lookahead(const Block& block) const {
  const Block lines = block.column_stride == 1 ? block : transposed(block);
  const Count row_bytes = lines.column_stride == 1 ? lines.columns * operand_bytes_ : 0;
  return {static_cast<const char*>(lines.data), row_bytes, lines.row_stride * operand_bytes_,
          row_bytes * lines.rows};
}

Count BlockMultiplier::pack_panels(const Block& block, std::byte* to) const {
  const Count stride = plan_.panel_stride(block.columns);
  for (Count column = 0; column < block.columns; column += stride) {
    routines_.copy_operand(slice(block, {0, block.rows}, {column, column + stride}),
                           to + column * block.rows * plan_.element_bytes, stride);
  }
  return stride;
}

void BlockMultiplier::set_left(const Block& left) {
  if (left.data == given_left_.data && left.rows == given_left_.rows) {
    return;
  }
  given_left_ = left;
  if (plan_.form == Form::swapped) {
    left_ = {packed_left_, left.rows, left.columns, 1, pack_panels(transposed(left), packed_left_)};
  } else if (plan_.packs_left) {
    left_ = {packed_left_, left.rows, left.columns, plan_.padded(left.columns), 1};
    routines_.copy_operand(left, packed_left_, left_.row_stride);
  } else {
    left_ = left;
  }
}

void BlockMultiplier::multiply(const Block& right, int member) {
  std::byte* out = accumulators_ + member * plan_.member_stride * plan_.element_bytes;
  if (plan_.form == Form::dot) {
    routines_.dot(left_, transposed(right), out, plan_.accumulator_stride);
  } else if (plan_.form == Form::swapped) {
    multiply_swapped(right, out);
  } else {
    multiply_along_columns(right, out);
  }
}

void BlockMultiplier::multiply_along_columns(const Block& right, std::byte* out) const {
  const Count step = plan_.step_depth;
  const bool may_stream = plan_.form == Form::streamed && !plan_.converts;
  for (Count column = 0; column < right.columns;) {
    // Reading a part of a vector in place could run past the operand's end.
    const Count whole = (right.columns - column) / plan_.lanes * plan_.lanes;
    const bool in_place = may_stream && whole > 0;
    const Range columns{
        column,
        column + std::min<Count>(plan_.step_columns, in_place ? whole : right.columns - column)};
    for (Count k = 0; k < right.rows; k += step) {
      const Block block = slice(right, {k, k + step}, columns);
      const Block next = k + step < right.rows
                             ? slice(right, {k + step, k + 2 * step}, columns)
                             : slice(right, {0, step}, {columns.end, columns.end + columns.size()});
      const Count stride = in_place ? block.row_stride : pack_panels(block, packed_right_);
      routines_.multiply({.rows = left_.rows,
                          .columns = block.columns,
                          .depth = block.rows,
                          .scalars = bytes_of(left_) + k * plan_.element_bytes,
                          .scalar_stride = left_.row_stride,
                          .vectors = in_place ? block.data : packed_right_,
                          .vector_stride = stride,
                          .panel_stride = in_place ? plan_.panel_width : stride * block.rows,
                          .out = out + column * plan_.element_bytes,
                          .out_stride = plan_.accumulator_stride,
                          .add = k > 0,
                          .lookahead = lookahead(next)});
    }
    column = columns.end;
  }
}

void BlockMultiplier::multiply_swapped(const Block& right, std::byte* out) const {
  const Count step = plan_.step_depth;
  const Count out_stride = plan_.padded(left_.rows);
  for (Count column = 0; column < right.columns; column += plan_.step_columns) {
    const Range columns{column, std::min<Count>(column + plan_.step_columns, right.columns)};
    for (Count k = 0; k < right.rows; k += step) {
      Block weights = transposed(slice(right, {k, k + step}, columns));
      Lookahead ahead = lookahead(weights);
      if (plan_.converts) {
        routines_.copy_operand(weights, packed_right_, plan_.padded(step));
        weights = {packed_right_, weights.rows, weights.columns, plan_.padded(step), 1};
        ahead = lookahead(slice(right, {k + step, k + 2 * step}, columns));
      } else {
        ahead.row += tile_rows * ahead.row_stride;
      }
      routines_.multiply(
          {.rows = weights.rows,
           .columns = left_.rows,
           .depth = weights.columns,
           .scalars = weights.data,
           .scalar_stride = weights.row_stride,
           .vectors = bytes_of(left_) + k * left_.column_stride * plan_.element_bytes,
           .vector_stride = left_.column_stride,
           .panel_stride = left_.column_stride * left_.columns,
           .out = transposed_,
           .out_stride = out_stride,
           .add = k > 0,
           .lookahead = ahead});
    }
    routines_.copy_accumulators({transposed_, left_.rows, columns.size(), 1, out_stride},
                                out + column * plan_.element_bytes, plan_.accumulator_stride);
  }
}

}  // namespace rabbet::cpu
