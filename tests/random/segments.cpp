#include "random/segments.h"

#include <algorithm>
#include <cmath>

namespace rabbet::random {
namespace {

using ir::ValueId;

constexpr std::int64_t most_elements = 100'000;  // keeps the interpreter quick

ValueId ends_of_segments(Draft& d, std::int64_t count, std::int64_t extent) {
  const auto number = [&](std::int64_t value) { return d.b.constant(DType::i64, Size(value)); };
  // Even steps, each moved by up to a step and a half.
  const std::int64_t step = (extent + count - 1) / count;
  const ValueId moved = d.b.sub(d.indices({count}, 3 * step + 1), number(step / 2));
  return d.b.cast(d.b.add(d.b.mul(d.b.iota(count), number(step)), moved), DType::i32);
}

// Stored, or gathered from a table, and then at times with some rows masked.
Value rows_of(Draft& d, std::int64_t rows, std::int64_t length) {
  if (d.one_in(2)) {
    return d.input(d.dtype, {rows, length});
  }
  const std::int64_t tokens = d.between(1, 40);
  Value x = d.input(d.dtype, {tokens, length});
  x.id = d.b.take(x.id, 0, d.indices({rows}, tokens));
  if (d.one_in(2)) {
    const ValueId is_masked = d.b.cast(d.indices({rows, 1}, 2), DType::boolean);
    x.id = d.b.select(is_masked, d.b.constant_like(x.id, 0.0), x.id);
  }
  return x;
}

}  // namespace

void segmented_product(Draft& d) {
  const Segmented along = d.one_in(3) ? Segmented::k : Segmented::rows;
  const bool cuts_rows = along == Segmented::rows;
  const std::int64_t extent = d.one_in(4) ? d.long_extent() : d.extent();
  const std::int64_t length = d.extent();
  const std::int64_t width = d.extent();
  const std::int64_t count =
      std::min<std::int64_t>(d.one_of({1, 2, 3, 8, 33}), most_elements / (length * width) + 1);
  const ValueId ends = ends_of_segments(d, count, extent);
  const Value x = rows_of(d, extent, length);
  const DType result = d.one_in(3) ? compute_type(d.dtype) : d.dtype;

  const auto multiply = [&](std::int64_t columns) {
    const Value w =
        d.input(d.dtype, cuts_rows ? Shape{count, length, columns} : Shape{extent, columns});
    const ValueId left = cuts_rows ? x.id : d.b.transpose(x.id);
    // Seven standard deviations of a sum with random signs.
    const auto k = static_cast<double>(cuts_rows ? length : extent);
    return d.describe(d.b.segmented_matmul(along, left, w.id, ends, result),
                      x.bound * std::min(w.bound * k, 10 * std::sqrt(k)), x.exact);
  };
  if (d.one_in(2)) {
    return d.keep(multiply(width));
  }
  const Value both = multiply(2 * width);
  const ValueId larger =
      d.b.map(MapOp::max, {d.b.slice(both.id, -1, 0, width), d.b.slice(both.id, -1, width, width)});
  d.keep({larger, both.bound, both.exact});
}

}  // namespace rabbet::random
