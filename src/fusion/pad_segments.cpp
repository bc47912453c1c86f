#include "fusion/pad_segments.h"

#include <cmath>
#include <vector>

#include "ir/replace_products.h"
#include "ir/segments.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

using ir::ValueId;

constexpr std::int64_t block_multiple = 8;  // so that lines along a block start on 16 bytes

// All its index arithmetic is reductions and gathers, which every target has.
class SegmentPadder {
 public:
  SegmentPadder(ir::Builder& build, const ir::Node& product)
      : build_(build),
        product_(product),
        extent_(ir::segmented_extent(build.graph(), product)),
        count_(build.extent(product.operands.back(), 0)),
        length_(ceil_div(extent_, count_ * block_multiple) * block_multiple),
        blocks_(min(extent_, extent_ / length_ + count_)) {
    const ValueId given = build.convert(product.operands.back(), DType::i64);
    const ValueId clamped = at_most(given, extent_);
    starts_ = total_before(ReduceKind::max, clamped);
    ends_ = build.map(MapOp::max, {starts_, clamped});
    const ValueId padded = build.add(build.sub(ends_, starts_), number(length_ - 1));
    const ValueId sizes = build.div(padded, number(length_));
    first_blocks_ = total_before(ReduceKind::sum, sizes);
    end_blocks_ = build.add(first_blocks_, sizes);

    const ValueId block = build.iota(blocks_);
    owners_ = at_most(count_reached(end_blocks_, block), count_ - 1);
    const ValueId within = build.sub(block, build.take(first_blocks_, 0, owners_));
    const ValueId first =
        build.add(build.take(starts_, 0, owners_), build.mul(within, number(length_)));
    const ValueId places = build.add(build.unsqueeze(first, 1), build.iota(length_));
    is_inside_ = build.map(MapOp::lt, {places, build.unsqueeze(build.take(ends_, 0, owners_), 1)});
    places_ = at_most(places, extent_ - 1);
  }

  std::vector<ValueId> multiply_rows() {
    std::vector<ValueId> operands{build_.take(matrix(0), 0, places_)};
    for (std::size_t i = 1; i <= product_.results.size(); ++i) {
      operands.push_back(build_.take(product_.operands[i], 0, owners_));
    }
    const ValueId row = build_.iota(extent_);
    const ValueId reached = count_reached(ends_, row);
    const ValueId has_segment = build_.map(MapOp::lt, {reached, number(count_)});
    const ValueId segment = at_most(reached, count_ - 1);
    const ValueId first = build_.mul(build_.take(first_blocks_, 0, segment), number(length_));
    const ValueId place = build_.add(first, build_.sub(row, build_.take(starts_, 0, segment)));

    std::vector<ValueId> results = multiply(dtypes(), operands);
    for (ValueId& result : results) {
      const ValueId lines = build_.reshape(result, {blocks_ * length_, build_.extent(result, 2)});
      const ValueId rows = build_.take(lines, 0, zero_unless(has_segment, place));
      result = build_.unsqueeze(zero_unless(build_.unsqueeze(has_segment, 1), rows), 0);
    }
    return results;
  }

  std::vector<ValueId> multiply_k() {
    const auto in_blocks = [&](ValueId lines) {
      return zero_unless(build_.unsqueeze(is_inside_, 2), build_.take(lines, 0, places_));
    };
    std::vector<ValueId> operands{build_.transpose(in_blocks(build_.transpose(matrix(0))))};
    for (std::size_t i = 1; i <= product_.results.size(); ++i) {
      operands.push_back(in_blocks(matrix(i)));
    }
    const DType wide = compute_type(build_.dtype(operands.front()));
    std::vector<ValueId> results = multiply(std::vector(dtypes().size(), wide), operands);
    // A segment has at most as many blocks as there are segments. Two rounds of short sums add them
    // in a fixed order, and read each far less often than one round would.
    const auto width = static_cast<std::int64_t>(std::ceil(std::sqrt(count_.value())));
    const ValueId owners_end = build_.take(end_blocks_, 0, owners_);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ValueId runs = add_blocks(results[i], build_.iota(blocks_), owners_end, width, 1);
      results[i] =
          build_.convert(add_blocks(runs, first_blocks_, end_blocks_, width, width), dtypes()[i]);
    }
    return results;
  }

 private:
  const std::vector<DType>& dtypes() const { return product_.as<ir::Contract>()->dtypes; }
  ValueId matrix(std::size_t operand) { return build_.squeeze(product_.operands[operand], 0); }
  ValueId number(const Size& value) { return build_.constant(DType::i64, value); }
  ValueId at_most(ValueId x, const Size& most) { return build_.map(MapOp::min, {x, number(most)}); }

  ValueId zero_unless(ValueId condition, ValueId x) {
    return build_.select(condition, x, build_.constant_like(x, Size(0)));
  }

  // For each segment, the total of 0 and of `x` for the segments before it.
  ValueId total_before(ReduceKind kind, ValueId x) {
    const ValueId segment = build_.iota(count_);
    const ValueId is_before = build_.map(MapOp::lt, {segment, build_.unsqueeze(segment, 1)});
    return build_.reduce(kind, zero_unless(is_before, x), {1});
  }

  // For each of the positions, how many of the limits it has reached.
  ValueId count_reached(ValueId limits, ValueId positions) {
    const ValueId reached = build_.map(MapOp::le, {limits, build_.unsqueeze(positions, 1)});
    return build_.sum(build_.convert(reached, DType::i64), {1});
  }

  // For each of the `firsts`, adds up to `count` matrices that lie `step` apart, below its end.
  ValueId add_blocks(ValueId matrices, ValueId firsts, ValueId ends, std::int64_t count,
                     std::int64_t step) {
    const ValueId blocks =
        build_.add(build_.unsqueeze(firsts, 1), build_.mul(build_.iota(count), number(step)));
    const ValueId is_own = build_.map(MapOp::lt, {blocks, build_.unsqueeze(ends, 1)});
    const ValueId terms = build_.take(matrices, 0, at_most(blocks, blocks_ - 1));
    return build_.sum(zero_unless(build_.unsqueeze(build_.unsqueeze(is_own, 2), 3), terms), {1});
  }

  std::vector<ValueId> multiply(std::vector<DType> results, const std::vector<ValueId>& operands) {
    ir::Graph& graph = build_.graph();
    return graph.node(graph.add(ir::Contract{std::move(results)}, operands, product_.origin))
        .results;
  }

  ir::Builder& build_;
  const ir::Node& product_;
  Size extent_, count_, length_, blocks_;
  ValueId starts_, ends_, first_blocks_, end_blocks_;  // of each segment
  ValueId owners_;                                     // the segment of each block
  ValueId places_, is_inside_;                         // of each element of each block
};

}  // namespace

ir::Graph pad_segments(const ir::Graph& graph) {
  return ir::replace_products(graph, [](ir::Builder& build, const ir::Node& product) {
    expect(ir::is_segmented(product), "a segmented product is the only one of its region");
    SegmentPadder padder(build, product);
    const bool cuts_rows = product.as<ir::Contract>()->segmented == Segmented::rows;
    return cuts_rows ? padder.multiply_rows() : padder.multiply_k();
  });
}

}  // namespace rabbet::fusion
