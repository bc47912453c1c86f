#include "targets/cuda/computed_programs.h"

// Every operand here is exact in 16 bits, so it does not matter where it is rounded.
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

Value field(Builder& b, Value word, std::int64_t shift) {
  const Value shifted = b.map(MapOp::shift_right, {word, b.constant_like(word, Size(shift))});
  return b.map(MapOp::bit_and, {shifted, b.constant_like(word, Size(15))});
}

// Two codes in each byte, along the last axis.
Value nibbles(Builder& b, const Size& lines, const Size& length) {
  const Value bytes = input(b, {lines, length / 2, 1}, DType::u8);
  return b.reshape(b.concat({field(b, bytes, 0), field(b, bytes, 4)}, -1), {lines, length});
}

Value int4_weight(Builder& b, const Size& columns, const Size& k, const Size& group) {
  const Value codes = b.reshape(nibbles(b, columns, k), {columns, k / group, group});
  const Value zero = input(b, {columns, k / group, 1});
  return b.reshape(b.sub(b.cast(codes, DType::bf16), zero), {columns, k});
}

Value int8_weight(Builder& b, Shape shape, DType dtype = DType::bf16) {
  return b.cast(input(b, std::move(shape), DType::i8), dtype);
}

Values int8_by_rows(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value h = b.linear(x, int8_weight(b, {e.columns, e.k}));
  return {b.add(h, input(b, {e.rows, e.columns}))};
}

Values int8_by_columns(Builder& b, const Extents& e) {
  const Value x = input(b, {e.rows, e.k}, DType::f16);
  return {b.matmul(x, int8_weight(b, {e.k, e.columns}, DType::f16))};
}

Values int4_in_groups(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  return {b.linear(x, int4_weight(b, e.columns, e.k, 32))};
}

Values int4_by_columns(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  return {b.matmul(x, b.cast(nibbles(b, e.k, e.columns), DType::bf16))};
}

// Each word has codes for one column and four values of K.
Values int4_in_words(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value words = input(b, {e.k / 4, 1, e.columns}, DType::i32);
  Values fields;
  for (const int shift : {0, 1, 3, 4}) {
    fields.push_back(field(b, words, shift));
  }
  return {b.matmul(x, b.cast(b.reshape(b.concat(fields, 1), {e.k, e.columns}), DType::bf16))};
}

Values codebook(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value codes = b.cast(nibbles(b, e.columns, e.k), DType::i64);
  return {b.linear(x, b.take(input(b, {16}), 0, codes))};
}

// Unequal pieces are read with masked loads.
Values two_pieces(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value first = int8_weight(b, {e.columns, 24});
  return {b.linear(x, b.concat({first, int8_weight(b, {e.columns, e.k - 24})}, 1))};
}

Values joined(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value gate = b.linear(x, int4_weight(b, e.columns, e.k, 32));
  return {b.map(MapOp::max, {gate, b.linear(x, int8_weight(b, {e.columns, e.k}))})};
}

Values side_by_side(Builder& b, const Extents& e) {
  const Value x = left(b, e);
  const Value queries = b.linear(x, int4_weight(b, e.columns, e.k, 32));
  const Value keys = b.linear(x, int8_weight(b, {72, e.k}));
  return {queries, keys, b.linear(x, input(b, {40, e.k}))};
}

Values batched(Builder& b, const Extents& e) {
  const Value x = input(b, {3, e.rows, e.k});
  return {b.matmul(x, b.transpose(int8_weight(b, {3, e.columns, e.k})))};
}

// Padding would become 1, and so would a wrong lane.
Value marked(Builder& b, const Size& lines, const Size& length) {
  const Value values = input(b, {lines, length});
  const Value is_marked = b.map(MapOp::eq, {b.iota(length), input(b, {lines, 1}, DType::i64)});
  return b.select(is_marked, input(b, {lines, 1}), b.add(values, b.constant_like(values, 1.0)));
}

Values left_by_rows(Builder& b, const Extents& e) {
  const Value x = marked(b, e.rows, e.k);
  return {b.matmul(x, input(b, {e.k, e.columns}))};
}

Values left_by_columns(Builder& b, const Extents& e) {
  const Value x = b.transpose(marked(b, e.k, e.rows));
  return {b.matmul(x, input(b, {e.k, e.columns}))};
}

Values left_and_right(Builder& b, const Extents& e) {
  const Value x = b.relu(left(b, e));
  return {b.linear(x, int8_weight(b, {e.columns, e.k}))};
}

}  // namespace

const std::vector<HopperProgram>& computed_programs() {
  static const std::vector<HopperProgram> programs{
      {"int8_by_rows", int8_by_rows, {301, 264, 328}},
      {"int8_by_columns", int8_by_columns, {301, 267, 200}},
      {"varying", int8_by_rows, {Size::varying(133), Size::varying(264), Size::varying(40)}},
      {"int4_in_groups", int4_in_groups, {301, 517, 352}},
      {"int4_by_columns", int4_by_columns, {130, 544, 72}},
      {"int4_in_words", int4_in_words, {130, 261, 200}},
      {"codebook", codebook, {130, 264, 96}},
      {"two_pieces", two_pieces, {130, 264, 88}},
      {"joined", joined, {301, 200, 96}},
      {"side_by_side", side_by_side, {130, 264, 96}},
      {"batched", batched, {70, 136, 80}},
      {"left_by_rows", left_by_rows, {601, 264, 333}},
      {"left_by_columns", left_by_columns, {301, 264, 77}},
      {"left_and_right", left_and_right, {301, 264, 80}},
  };
  return programs;
}

}  // namespace rabbet::cuda::testing
