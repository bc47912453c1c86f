#include "random/quantized.h"

#include <cmath>
#include <functional>
#include <string>

#include "ir/products.h"
#include "random/input_data.h"

namespace rabbet::random {
namespace {

using ir::ValueId;

struct Extents {
  Size batch, rows, k;
};

// [batch, lines, k] with no NaN, and as an integer with any value. Its lines most often run along K
// and start on 16 bytes, as matrix units need.
ValueId lines_of_bytes(Draft& d, DType dtype, const Shape& shape) {
  const Size line = ceil_div(shape[2], 16) * 16;
  const Strides strides = d.one_in(4) ? d.strides(shape) : Strides{shape[1] * line, line, 1};
  const std::string name = std::string(any_byte_prefix) + std::to_string(d.graph.inputs().size());
  return d.b.node(ir::Input{name, {{dtype, shape}, strides}}, {});
}

// The left operand is at times quantized by the program.
ValueId left_operand(Draft& d, DType dtype, const Extents& e) {
  const Shape shape{e.batch, e.rows, e.k};
  if (d.wild || d.one_in(2)) {
    return lines_of_bytes(d, dtype, shape);
  }
  ValueId x = d.input(d.dtype, shape).id;
  if (d.one_in(2)) {
    x = d.b.map(MapOp::min, {x, d.b.reduce(ReduceKind::max, x, {2}, true)});
  }
  return d.b.cast(x, dtype);
}

// f32 scales of small integers, each shared by some lines, as [batch, lines, count].
ValueId scales(Draft& d, const Size& batch, const Size& lines, const Size& count) {
  const std::int64_t sharing = d.one_of({1, 1, 32, 128});
  const Size distinct = ceil_div(lines, sharing);
  const ValueId stored = lines_of_bytes(d, DType::f32, {batch, distinct, count});
  const ValueId spread = d.b.expand(d.b.unsqueeze(stored, 2), {batch, distinct, sharing, count});
  return d.b.slice(d.b.reshape(spread, {batch, distinct * sharing, count}), 1, 0, lines);
}

// Ten standard deviations of a sum with random signs.
double sum_bound(const Extents& e, double term) {
  return term * std::min(static_cast<double>(e.k.value()), 10 * std::sqrt(e.k.value()));
}

using Multiplier = std::function<Value(const Size& columns)>;

Multiplier integer_products(Draft& d, const Extents& e) {
  const ValueId x = left_operand(d, DType::i8, e);
  return [&d, e, x](const Size& columns) -> Value {
    const ValueId w = lines_of_bytes(d, DType::i8, {e.batch, columns, e.k});
    const ValueId sums = d.b.contract(x, d.b.transpose(w));
    if (d.one_in(3)) {
      d.graph.outputs.push_back(sums);
    }
    const ValueId digits = d.b.map(MapOp::rem, {sums, d.b.constant_like(sums, Size(101))});
    return {d.b.cast(digits, d.dtype), 100, true};
  };
}

// The sums are integers of less than 14 bits, and so exact in any matrix unit.
Multiplier fp8_products(Draft& d, const Extents& e) {
  const auto any_fp8 = [&d] { return d.one_of({DType::f8e4m3, DType::f8e4m3, DType::f8e5m2}); };
  const ValueId x = left_operand(d, any_fp8(), e);
  const Size blocks = ceil_div(e.k, ir::scale_block);
  const std::vector<ValueId> left_scales =
      d.one_in(2) ? std::vector{scales(d, e.batch, e.rows, blocks)} : std::vector<ValueId>();
  return [=, &d](const Size& columns) {
    const ValueId w = d.b.transpose(lines_of_bytes(d, any_fp8(), {e.batch, columns, e.k}));
    std::vector<ValueId> both = left_scales;
    if (!both.empty()) {
      both.push_back(d.b.transpose(scales(d, e.batch, columns, blocks)));
    }
    ValueId sums = d.b.contract_fp8(x, w, d.one_in(6), both);
    if (both.empty() && d.one_in(2)) {
      sums = d.b.mul(sums, d.b.transpose(scales(d, e.batch, columns, 1)));
      sums = d.b.mul(sums, scales(d, e.batch, e.rows, 1));
    }
    return d.describe(sums, sum_bound(e, std::pow(largest_input, 4)), true);
  };
}

// Fields of 2 or 4 bits, whose neighbours in a byte are neighbours along K or far apart.
ValueId unpacked(Draft& d, const Shape& shape) {
  const std::int64_t bits = d.one_of({2, 4, 4});
  const Size bytes = ceil_div(shape[2], 8 / bits);
  const ValueId packed = lines_of_bytes(d, DType::u8, {shape[0], shape[1], bytes});
  const int axis = d.one_of({2, 3});
  std::vector<ValueId> fields;
  for (std::int64_t shift = 0; shift < 8; shift += bits) {
    const ValueId moved =
        d.b.map(MapOp::shift_right, {packed, d.b.constant_like(packed, Size(shift))});
    const ValueId mask = d.b.constant_like(packed, Size((1 << bits) - 1));
    fields.push_back(d.b.unsqueeze(d.b.map(MapOp::bit_and, {moved, mask}), axis));
  }
  const Shape whole{shape[0], shape[1], bytes * (8 / bits)};
  return d.b.slice(d.b.reshape(d.b.concat(fields, axis), whole), 2, 0, shape[2]);
}

// Weights of fp8, i8 or packed fields, with a zero point and a scale for each group along K.
Multiplier dequantized_products(Draft& d, const Extents& e) {
  const Value x = d.input(d.dtype, {e.batch, e.rows, e.k});
  const std::int64_t kind = d.between(0, 3);
  const std::int64_t group = d.one_of({8, 32, 128, 1 << 12});
  return [=, &d](const Size& columns) {
    const Shape shape{e.batch, columns, e.k};
    const auto for_each_group = [&] {
      const Size groups = ceil_div(e.k, group);
      const ValueId stored = lines_of_bytes(d, d.dtype, {e.batch, columns, groups});
      const ValueId spread = d.b.expand(d.b.unsqueeze(stored, 3), {-1, -1, -1, min(e.k, group)});
      return d.b.slice(d.b.reshape(spread, {e.batch, columns, -1}), 2, 0, e.k);
    };
    const DType stored = kind == 0 ? DType::f8e4m3 : DType::i8;
    ValueId w = d.b.cast(kind < 2 ? lines_of_bytes(d, stored, shape) : unpacked(d, shape), d.dtype);
    if (kind != 1 && d.one_in(2)) {
      w = d.b.sub(w, for_each_group());
    }
    w = d.b.mul(w, for_each_group());
    const double term = x.bound * largest_input * (kind == 1 ? 128 : 17);
    const ValueId sums = d.b.contract(x.id, d.b.transpose(w), compute_type(d.dtype));
    return d.describe(sums, sum_bound(e, term), true);
  };
}

}  // namespace

void quantized_products(Draft& d) {
  Extents e;
  e.batch = d.one_in(5) ? 2 : 1;
  e.rows = d.one_in(4) ? Size::varying(d.extent()) : Size(d.extent());
  e.k = d.one_in(3) ? d.long_extent() : d.extent();
  const Multiplier multiply =
      d.one_of({integer_products, fp8_products, fp8_products, dequantized_products})(d, e);
  const std::int64_t columns = d.extent();
  const Value first = multiply(columns);
  const std::int64_t siblings = d.between(0, 3);
  if (siblings == 0) {
    const Value second = multiply(columns);
    return d.keep(d.describe(d.b.sub(first.id, second.id), first.bound + second.bound, true));
  }
  d.keep(first);
  if (siblings == 1) {
    d.keep(multiply(d.extent()));
  }
}

}  // namespace rabbet::random
