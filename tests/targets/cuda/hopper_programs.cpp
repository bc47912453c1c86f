#include "targets/cuda/hopper_programs.h"

namespace rabbet::cuda::testing {
namespace {

using ir::Builder;
using Value = ir::ValueId;
using Values = std::vector<Value>;

Value input(Builder& b, Shape shape, DType dtype = DType::bf16) {
  return b.input("x" + std::to_string(b.graph().inputs().size()), dtype, std::move(shape));
}

Value left(Builder& b, const Extents& e) {
  return input(b, {e.rows, e.k});
}

Value project(Builder& b, Value x, const Size& columns) {
  return b.linear(x, input(b, {columns, b.extent(x, -1)}));
}

Value product(Builder& b, const Extents& e) {
  return project(b, left(b, e), e.columns);
}

Value biased(Builder& b, const Extents& e) {
  const Value h = product(b, e);
  return b.add(h, input(b, {e.columns}));
}

Value is_positive(Builder& b, Value x) {
  return b.map(MapOp::lt, {b.constant_like(x, 0.0), x});
}

Value heads(Builder& b, Value x, const Size& size) {
  Shape shape = b.shape(x);
  shape.back() = shape.back() / size;
  shape.push_back(size);
  return b.reshape(x, shape);
}

Value rotate(Builder& b, Value x, Value cos, Value sin) {
  const Size half = b.extent(x, -1) / 2;
  const Value high = b.map(MapOp::neg, {b.slice(x, -1, half, half)});
  return b.add(b.mul(x, cos), b.mul(b.concat({high, b.slice(x, -1, 0, half)}, -1), sin));
}

auto laid_out(bool left_transposed, bool right_transposed, DType dtype) {
  return [=](Builder& b, const Extents& e) -> Values {
    const auto operand = [&](const Size& rows, const Size& columns, bool transposed) {
      return transposed ? b.transpose(input(b, {columns, rows}, dtype))
                        : input(b, {rows, columns}, dtype);
    };
    const Value x = operand(e.rows, e.k, left_transposed);
    return {b.matmul(x, operand(e.k, e.columns, right_transposed))};
  };
}

Values batched(Builder& b, const Extents& e) {
  const Value x = input(b, {3, e.rows, e.k});
  const Value h = b.matmul(x, input(b, {3, e.k, e.columns}));
  return {b.add(h, input(b, {3, 1, e.columns}))};
}

Values shared_left(Builder& b, const Extents& e) {
  const Value x = b.expand(left(b, e), {3, e.rows, e.k});
  return {b.contract(x, b.transpose(input(b, {3, e.columns, e.k})))};
}

Values bias_gelu(Builder& b, const Extents& e) {
  return {b.gelu(biased(b, e))};
}

Values relu_and_mask(Builder& b, const Extents& e) {
  const Value h = biased(b, e);
  return {b.relu(h), is_positive(b, h)};
}

Values gelu_and_input(Builder& b, const Extents& e) {
  const Value h = biased(b, e);
  return {b.gelu(h, Gelu::tanh), h};
}

Values residual(Builder& b, const Extents& e) {
  const Value h = biased(b, e);
  return {b.add(h, input(b, {e.rows, e.columns}))};
}

Values every_operand(Builder& b, const Extents& e) {
  Value h = b.widen(product(b, e));
  h = b.mul(h, input(b, {e.rows, 1}, DType::f32));
  h = b.add(h, input(b, {}, DType::f32));
  h = b.add(h, input(b, {e.rows, e.columns}, DType::f32));
  h = b.add(h, b.widen(b.transpose(input(b, {e.columns, e.rows}))));
  h = b.select(input(b, {e.rows, e.columns}, DType::boolean), h, b.constant_like(h, 0.5));
  return {b.store(b.transpose(h)), b.cast(h, DType::i64), b.cast(h, DType::f8e5m2)};
}

// The sine is a call, and the sums with 1 have short forms.
Values curves(Builder& b, const Extents& e) {
  const Value h = b.widen(product(b, e));
  const Value one = b.constant_like(h, 1.0);
  return {b.add(b.map(MapOp::erf, {h}), one), b.add(one, b.map(MapOp::tanh, {h})),
          b.map(MapOp::sin, {h})};
}

Values scattered(Builder& b, const Extents& e) {
  const Value h = product(b, e);
  return {b.store(b.permute(heads(b, h, 2), {2, 1, 0}))};
}

Values gathered(Builder& b, const Extents& e) {
  const Value h = product(b, e);
  const Value table = input(b, {e.columns, e.columns});
  return {b.add(h, b.take(table, 0, input(b, {e.rows}, DType::i64)))};
}

Values siblings(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  return {project(b, x, e.columns), project(b, x, e.columns / 4), project(b, x, e.columns / 4)};
}

Values permuted_heads(Builder& b, const Extents& e) {
  const Value x = input(b, {2, e.rows / 2, e.k});
  const auto head = [&](const Builder::Axes& axes) {
    return b.store(b.permute(heads(b, project(b, x, e.columns), 64), axes));
  };
  return {head({0, 2, 1, 3}), head({0, 2, 1, 3}), head({0, 2, 3, 1})};
}

Values gated(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value gate = b.silu(project(b, x, e.columns));
  return {b.mul(gate, project(b, x, e.columns))};
}

auto rotary(int size, bool normalizes) {
  return [=](Builder& b, const Extents& e) -> Values {
    const Value x = left(b, e);
    const Value cos = input(b, {e.rows, 1, size});
    const Value sin = input(b, {e.rows, 1, size});
    const auto rotated = [&](const Size& columns) {
      const Value h = heads(b, project(b, x, columns), size);
      return rotate(b, normalizes ? b.rms_norm(h, 1, input(b, {size})).result : h, cos, sin);
    };
    return {rotated(e.columns), rotated(e.columns / 2), project(b, x, e.columns / 2)};
  };
}

Values swapped_pairs(Builder& b, const Extents& e) {
  const Value h = heads(b, product(b, e), 2);
  const Value cos = heads(b, input(b, {e.columns}), 2);
  return {rotate(b, h, cos, heads(b, input(b, {e.columns}), 2))};
}

Values quantized(Builder& b, const Extents& e) {
  const Value h = heads(b, b.widen(product(b, e)), 128);
  const Value largest = b.reduce(ReduceKind::max, b.map(MapOp::abs, {h}), {-1}, true);
  const Value scale = b.div(b.map(MapOp::max, {largest, b.constant_like(largest, 1e-4)}),
                            b.constant_like(largest, 448.0));
  return {b.cast(b.div(h, scale), DType::f8e4m3), scale};
}

auto column_groups(int size) {
  return [=](Builder& b, const Extents& e) -> Values {
    const Value h = heads(b, b.widen(product(b, e)), size);
    return {b.softmax(h), b.reduce(ReduceKind::argmin, h, {-1})};
  };
}

// A block that is wider than the row, and than a tile that holds the row.
Values short_block(Builder& b, const Extents& e) {
  return {b.node(ir::Reduce{ReduceKind::max, {1}, 256}, {b.widen(product(b, e))})};
}

auto row_groups(int size, bool feeds_back) {
  return [=](Builder& b, const Extents& e) -> Values {
    const Value h = b.reshape(b.widen(product(b, e)), {e.rows / size, size, e.columns});
    const Value top = b.reduce(ReduceKind::max, h, {1}, true);
    return {feeds_back ? b.sub(h, b.mean(h, {1}, true)) : b.reduce(ReduceKind::argmax, h, {1}),
            top};
  };
}

Values layer_norm(Builder& b, const Extents& e) {
  const Value h = residual(b, e).front();
  const Value gain = input(b, {e.columns});
  return {b.layer_norm(h, 1, gain, input(b, {e.columns})).result};
}

// Full-size operands and outputs both before and after the reduction.
Values gated_norm(Builder& b, const Extents& e) {
  const Value h = b.cast(b.widen(residual(b, e).front()), DType::bf16);
  const Value normalized = b.rms_norm(h).result;
  return {h, b.mul(normalized, input(b, {e.rows, e.columns}))};
}

// Every score is far below zero, so a padded zero would win the maximum and spoil the variance.
Values far_from_zero(Builder& b, const Extents& e) {
  const Value h = b.widen(product(b, e));
  const Value low = b.sub(h, b.constant_like(h, 1024.0));
  return {b.reduce(ReduceKind::max, low, {-1}), b.variance(low, {-1})};
}

Values softmax(Builder& b, const Extents& e) {
  return {b.softmax(product(b, e))};
}

Values bias_gradient(Builder& b, const Extents& e) {
  const Value upstream = laid_out(false, false, DType::bf16)(b, e).front();
  const Value mask = b.convert(is_positive(b, input(b, {e.rows, e.columns})), DType::bf16);
  const Value gradient = b.cast(b.widen(b.mul(upstream, mask)), DType::bf16);
  return {gradient, b.sum(gradient, {0})};
}

Values cross_entropy(Builder& b, const Extents& e) {
  const Value scores = b.log_softmax(b.widen(product(b, e)));
  return {b.map(MapOp::neg, {b.take_along(scores, 1, input(b, {e.rows, 1}, DType::i64))})};
}

Values nearest(Builder& b, const Extents& e) {
  const Value h = product(b, e);
  const Value distance = b.sub(input(b, {e.columns}), b.mul(b.constant_like(h, 2.0), h));
  return {b.reduce(ReduceKind::min, distance, {-1})};
}

// Lines that start on 16 bytes whatever K is, and go on past it.
Value lines_of_bytes(Builder& b, const Size& lines, const Size& k, DType dtype) {
  return b.slice(input(b, {1, lines, ceil_div(k, 16) * 16}, dtype), 2, 0, k);
}

Values int8_gelu(Builder& b, const Extents& e) {
  const Value x = lines_of_bytes(b, e.rows, e.k, DType::i8);
  const Value sums = b.contract(x, b.transpose(lines_of_bytes(b, e.columns, e.k, DType::i8)));
  const Value scaled = b.mul(b.cast(sums, DType::f32), input(b, {e.rows, 1}, DType::f32));
  return {sums, b.cast(b.gelu(scaled), DType::bf16)};
}

auto fp8_row_scales(DType left_dtype, DType right_dtype, bool fast_accumulation) {
  return [=](Builder& b, const Extents& e) -> Values {
    const Value x = lines_of_bytes(b, e.rows, e.k, left_dtype);
    const Value w = b.transpose(lines_of_bytes(b, e.columns, e.k, right_dtype));
    const Value h =
        b.mul(b.contract_fp8(x, w, fast_accumulation), input(b, {e.columns}, DType::f32));
    return {b.cast(b.mul(h, input(b, {e.rows, 1}, DType::f32)), DType::bf16)};
  };
}

// Two joined products, in which this many columns share each scale.
auto fp8_block_scales(std::int64_t sharing) {
  return [=](Builder& b, const Extents& e) -> Values {
    const Size blocks = ceil_div(e.k, 128);
    const Size across = ceil_div(e.columns, sharing);
    const Value x = lines_of_bytes(b, e.rows, e.k, DType::f8e4m3);
    const Value x_scales = b.transpose(input(b, {1, blocks, e.rows}, DType::f32));
    const auto scaled = [&] {
      const Value w = b.transpose(lines_of_bytes(b, e.columns, e.k, DType::f8e4m3));
      const Value spread =
          b.expand(input(b, {blocks, across, 1}, DType::f32), {blocks, across, sharing});
      const Value scales = b.slice(b.reshape(spread, {1, blocks, -1}), 2, 0, e.columns);
      return b.contract_fp8(x, w, false, {x_scales, scales});
    };
    const Value gate = scaled();
    return {b.cast(b.mul(b.silu(gate), scaled()), DType::bf16)};
  };
}

Values tf32_gated_residual(Builder& b, const Extents& e) {
  const Value x = input(b, {e.rows, e.k}, DType::f32);
  const auto projected = [&] { return b.linear(x, input(b, {e.columns, e.k}, DType::f32)); };
  const Value gate = b.relu(b.add(projected(), input(b, {e.columns}, DType::f32)));
  const Value gated = b.mul(gate, projected());
  return {b.add(gated, input(b, {e.rows, e.columns}, DType::f32))};
}

}  // namespace

const std::vector<HopperProgram>& hopper_programs() {
  static const std::vector<HopperProgram> programs{
      {"plain", laid_out(false, true, DType::bf16), {601, 520, 456}},
      {"one_row", bias_gelu, {1, 264, 8}},
      {"one_column", bias_gelu, {304, 1, 72}},
      {"plain_odd", laid_out(false, true, DType::bf16), {300, 517, 72}},
      {"right_by_columns", laid_out(false, false, DType::f16), {601, 520, 136}},
      {"left_by_rows", laid_out(true, true, DType::f16), {600, 522, 136}},
      {"both_across", laid_out(true, false, DType::bf16), {600, 520, 77}},
      {"varying", residual, {Size::varying(333), Size::varying(264), Size::varying(40)}},
      {"batched", batched, {200, 264, 72}},
      {"shared_left", shared_left, {200, 264, 72}},
      {"bias_gelu", bias_gelu, {601, 520, 72}},
      {"relu_and_mask", relu_and_mask, {601, 528, 72}},
      {"gelu_and_input", gelu_and_input, {601, 520, 72}},
      {"residual", residual, {601, 520, 328}},
      {"residual_odd", residual, {301, 263, 72}},
      {"every_operand", every_operand, {301, 268, 72}},
      {"curves", curves, {301, 264, 72}},
      {"scattered", scattered, {301, 264, 72}},
      {"gathered", gathered, {301, 264, 72}},
      {"siblings", siblings, {301, 544, 72}},
      {"permuted_heads", permuted_heads, {400, 320, 72}},
      {"gated", gated, {601, 328, 72}},
      {"rotary", rotary(64, false), {301, 384, 72}},
      {"norm_rotary", rotary(128, true), {301, 768, 72}},
      {"swapped_pairs", swapped_pairs, {301, 264, 72}},
      {"quantized", quantized, {601, 640, 72}},
      {"columns_2", column_groups(2), {301, 262, 72}},
      {"columns_4", column_groups(4), {301, 260, 72}},
      {"columns_32", column_groups(32), {301, 288, 72}},
      {"columns_96", column_groups(96), {301, 480, 72}},
      {"short_block", short_block, {301, 40, 72}},
      {"rows_4", row_groups(4, true), {300, 264, 72}},
      {"rows_16", row_groups(16, false), {304, 264, 72}},
      {"rows_32", row_groups(32, true), {608, 264, 72}},
      {"rows_96", row_groups(96, true), {480, 264, 72}},
      {"rows_128", row_groups(128, false), {640, 264, 72}},
      {"short_softmax", softmax, {601, 101, 72}},
      {"far_from_zero", far_from_zero, {601, 301, 72}},
      {"softmax", softmax, {601, 1000, 72}},
      {"layer_norm", layer_norm, {901, 768, 72}},
      {"gated_norm", gated_norm, {901, 360, 264}},
      {"bias_gradient", bias_gradient, {601, 520, 72}, 64},
      {"cross_entropy", cross_entropy, {301, 1001, 72}, 128},
      {"nearest", nearest, {601, 1000, 72}, 128},
      {"int8_gelu", int8_gelu, {601, 520, 328}},
      {"fp8_promoted", fp8_row_scales(DType::f8e4m3, DType::f8e5m2, false), {601, 520, 328}},
      {"fp8_fast", fp8_row_scales(DType::f8e5m2, DType::f8e4m3, true), {301, 264, 200}},
      {"fp8_blocks", fp8_block_scales(128), {601, 328, 328}},
      {"fp8_column_blocks", fp8_block_scales(1), {301, 136, 328}},
      {"tf32_plain", laid_out(false, true, DType::f32), {601, 517, 332}},
      {"tf32_gated_residual", tf32_gated_residual, {301, 264, 44}},
  };
  return programs;
}

const std::vector<HopperProgram>& transposed_tf32_programs() {
  static const std::vector<HopperProgram> programs{
      {"tf32_right_by_columns", laid_out(false, false, DType::f32), {301, 268, 140}},
      {"tf32_both_across", laid_out(true, false, DType::f32), {300, 268, 177}},
  };
  return programs;
}

}  // namespace rabbet::cuda::testing
