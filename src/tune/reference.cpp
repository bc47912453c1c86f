#include "tune/reference.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/builder.h"
#include "ir/products.h"
#include "ir/view_chain.h"
#include "ir/widen_products.h"
#include "support/fail.h"
#include "support/overloaded.h"
#include "tune/intervals.h"
#include "tune/scatter_bounds.h"

namespace rabbet::tune {
namespace {

using ir::ValueId;

// Kernels may approximate a function to the precision of the narrowest type that they work in.
double function_error_of(const ir::Graph& region) {
  double error = 0;
  for (ValueId value = 0; value < region.value_count(); ++value) {
    const DType dtype = region.dtype(value);
    const double roundoff = unit_roundoff(dtype);
    error =
        std::max(error, byte_size(dtype) > 2 ? 64 * roundoff
                                             : std::min(roundoff, unit_roundoff(DType::bf16)) / 2);
  }
  return error;
}

// How far two right kernels may differ in a product's result, relative to its typical size.
double product_error(DType operands, std::int64_t k, bool allow_tf32) {
  const double summing = unit_roundoff(compute_type(operands)) * static_cast<double>(256 + k);
  // Matrix units truncate as they accumulate, so there the errors do not cancel.
  if (operands == DType::f32 && allow_tf32) {
    return 4 * summing + 16 * unit_roundoff(DType::f16);
  }
  return byte_size(operands) == 2 ? 4 * summing : summing;
}

// Matrix units cut each fp8 term and sum to 13 bits after the largest one's first.
double fp8_product_error(const ir::Contract& contract, std::int64_t k) {
  const auto run = static_cast<double>(
      contract.fast_accumulation && !contract.scaled ? k : std::min(k, ir::scale_block));
  return 0x1p-13 * (8 * std::sqrt(run) + run / 32);
}

// Another order of summing or multiplying `count` terms is as if each were off by this much.
double reordering_error(DType dtype, double count) {
  // In steps, so that neighbouring sizes share a kernel.
  const double root = std::exp2(std::ceil(std::log2(count) / 4) * 2);
  return unit_roundoff(compute_type(dtype)) * (16 + 8 * root);
}

// Whether a 16-bit constant is the same rounded or not.
bool fits_sixteen_bits(double value) {
  int exponent = 0;
  const double digits = std::ldexp(std::frexp(value, &exponent), 8);
  return digits == std::trunc(digits) && std::abs(exponent) < 14;
}

class ReferenceWriter {
 public:
  ReferenceWriter(const ir::Graph& region, bool allow_tf32)
      : region_(region), allow_tf32_(allow_tf32), intervals_(write_, function_error_of(region)) {}

  ir::Graph write() && {
    for (const ir::Node& node : region_.nodes()) {
      if (node.as<ir::Contract>()) {
        for (std::size_t member = 0; member < node.results.size(); ++member) {
          bounds_.push_back(product(ir::member_of(node, member)));
        }
      } else {
        bounds_.push_back(bounds_of(node));
      }
    }
    for (const ValueId output : region_.outputs) {
      const ir::Node& store = region_.producer(output);
      add_outputs(store.operands.front(), *store.as<ir::Store>());
    }
    for (const ir::Update& update : region_.updates) {
      add_outputs(update.value, {region_.producer(update.input).as<ir::Input>()->tensor.strides});
    }
    return std::move(graph_);
  }

 private:
  void add_outputs(ValueId value, const ir::Store& store) {
    for (const ValueId end : {bounds_[value].low, bounds_[value].high}) {
      graph_.outputs.push_back(graph_.add_value(store, {write_.cast(end, region_.dtype(value))}));
    }
  }

  Interval bounds_of(const ir::Node& node) {
    return std::visit(
        Overloaded{
            [&](const ir::Constant& constant) { return bounds_of(constant); },
            [&](const ir::Map& map) { return intervals_.apply(map, widened_operands(node)); },
            [&](const ir::Concat& concat) { return at_both_ends(concat, widened_operands(node)); },
            [&](const ir::Reduce& reduce) { return reduction(node, reduce); },
            [&](const ir::Scan& scan) { return running_totals(node, scan); },
            [&](const ir::Argsort& sort) { return order(node, sort); },
            [&](const ir::Gather&) { return gather(node); },
            [&](const ir::Scatter& scatter) {
              const DType dtype = region_.dtype(node.results.front());
              return scatter_bounds(scatter, dtype, operands(node), write_, intervals_);
            },
            // Inputs, iotas, views and stores only say where values are.
            [&](const auto& other) { return at_both_ends(other, operands(node)); }},
        node.operation);
  }

  Interval bounds_of(const ir::Constant& constant) {
    const ValueId value =
        graph_.add_value(ir::Constant{compute_type(constant.dtype), constant.value}, {});
    const double* real = std::get_if<double>(&constant.value);
    return real == nullptr || fits_sixteen_bits(*real)
               ? Interval{value, value}
               : intervals_.maybe_rounded({value, value}, constant.dtype);
  }

  std::vector<Interval> operands(const ir::Node& node) const {
    std::vector<Interval> intervals;
    for (const ValueId operand : node.operands) {
      intervals.push_back(bounds_[operand]);
    }
    return intervals;
  }

  // Only what is read straight from an input is still narrow, and that is exact.
  std::vector<Interval> widened_operands(const ir::Node& node) {
    std::vector<Interval> intervals = operands(node);
    for (Interval& interval : intervals) {
      if (interval.exact()) {
        interval.low = interval.high = write_.widened(interval.low);
      }
    }
    return intervals;
  }

  // For an operation whose result never falls when an operand rises.
  Interval at_both_ends(const ir::Operation& operation, const std::vector<Interval>& intervals) {
    return from_both_ends(intervals, [&](const std::vector<ValueId>& values) {
      return graph_.add_value(operation, values);
    });
  }

  Interval gather(const ir::Node& node) {
    std::vector<Interval> intervals = operands(node);
    std::vector<ValueId> conditions;
    for (Interval& index : std::span(intervals).subspan(1)) {
      if (!index.exact()) {
        conditions.push_back(intervals_.is_certain(index));
        index.high = index.low;
      }
    }
    Interval result = at_both_ends(node.operation, intervals);
    for (const ValueId certain : conditions) {
      result = intervals_.known_where(certain,
                                      {write_.widened(result.low), write_.widened(result.high)});
    }
    return result;
  }

  // Whether each element is an input's or 0, as in gathered rows.
  bool is_read_from_inputs(ValueId value) const {
    const ValueId base = ir::base_of(region_, value);
    const ir::Node& node = region_.producer(base);
    if (const auto* constant = node.as<ir::Constant>()) {
      return constant->value == ir::Scalar(0.0);
    }
    if (const auto* map = node.as<ir::Map>()) {
      return map->op == MapOp::select && bounds_[base].exact() &&
             is_read_from_inputs(node.operands[1]) && is_read_from_inputs(node.operands[2]);
    }
    const bool picks = node.as<ir::Gather>() != nullptr || node.as<ir::Windows>() != nullptr;
    return node.as<ir::Input>() != nullptr ||
           (picks && bounds_[base].exact() && is_read_from_inputs(node.operands[0]));
  }

  // Multiplies these operands as the region's `product` does its own.
  ValueId multiply(const ir::Node& product, ValueId left, ValueId right) {
    const ir::Contract contract{.dtypes = {compute_type(graph_.dtype(left))},
                                .segmented = product.as<ir::Contract>()->segmented};
    std::vector<ValueId> operands{left, right};
    if (contract.segmented != Segmented::none) {
      operands.push_back(bounds_[product.operands.back()].low);
    }
    return graph_.add_value(contract, operands);
  }

  // An interval as its middle and half its width. An exact value has no radius.
  struct Ball {
    ValueId centre;
    std::optional<ValueId> radius;
  };

  Ball ball_around(Interval bounds) {
    if (bounds.exact()) {
      return {write_.widened(bounds.low)};
    }
    const ValueId radius = write_.scaled(write_.map(MapOp::sub, {bounds.high, bounds.low}), 0.5);
    return {write_.map(MapOp::add, {bounds.low, radius}), radius};
  }

  // Computed operands are not exact, and their products are not known to be near 1 in size. That
  // size is taken to be the sum of the terms' magnitudes over the root of K, as for random signs.
  Interval product_of_computed(const ir::Node& node, const Ball& left, const Ball& right,
                               double error) {
    const auto plus = [&](ValueId value, std::optional<ValueId> radius) {
      return radius ? write_.map(MapOp::add, {value, *radius}) : value;
    };
    const auto k = static_cast<double>(graph_.shape(left.centre).back().value());
    const double term_error = 2 * error / std::sqrt(k);
    const ValueId left_size = write_.map(MapOp::abs, {left.centre});
    const ValueId right_size = write_.map(MapOp::abs, {right.centre});
    ValueId radius = multiply(node, plus(left_size, left.radius),
                              plus(write_.scaled(right_size, term_error), right.radius));
    if (left.radius) {
      radius = plus(radius, multiply(node, *left.radius, right_size));
    }
    const ValueId result = multiply(node, left.centre, right.centre);
    return intervals_.loosened_by(intervals_.loosened({result, result}, error), radius);
  }

  // The left (0) or right (1) operand of a product with one result. One of 8 bits becomes f32, and
  // takes in its scales.
  Interval factor(const ir::Node& product, int side) {
    const Interval bounds = bounds_[product.operands[side]];
    if (!ir::is_eight_bit_product(region_, product)) {
      return bounds;
    }
    const Interval wide = at_both_ends(ir::Map{MapOp::cast, DType::f32}, {bounds});
    if (!product.as<ir::Contract>()->scaled) {
      return wide;
    }
    ir::Builder build(graph_);
    const Interval scales = bounds_[ir::scales_of(product, 0)[side]];
    const ValueId low = ir::spread_scales(build, scales.low, wide.low, 2 - side);
    const ValueId high =
        scales.exact() ? low : ir::spread_scales(build, scales.high, wide.low, 2 - side);
    return intervals_.apply({MapOp::mul, DType::f32}, std::vector<Interval>{wide, {low, high}});
  }

  Interval product(ir::Node node) {
    const ValueId left = node.operands[0];
    const ValueId right = node.operands[1];
    const ir::Contract& contract = *node.as<ir::Contract>();
    const DType dtype = region_.dtype(left);
    if (dtype == DType::i8 && bounds_[left].exact() && bounds_[right].exact()) {
      ir::Builder build(graph_);
      node.operands = {bounds_[left].low, bounds_[right].low};
      node.origin = ir::no_origin;
      const ValueId result = ir::multiply_widened(build, node, DType::f32).front();
      return {result, result};
    }
    const std::int64_t k = region_.shape(left).back().value();
    const bool is_of_inputs =
        !contract.scaled && is_read_from_inputs(left) && is_read_from_inputs(right);
    // The reference multiplies 8 bits in f32, which TF32 changes only after a scale or a bound.
    const bool may_round = allow_tf32_ && (dtype == DType::f32 || !is_of_inputs);
    const double error = product_error(byte_size(dtype) == 1 ? DType::f32 : dtype, k, may_round) +
                         (ir::is_fp8(dtype) ? fp8_product_error(contract, k) : 0);
    const Interval lefts = factor(node, 0);
    const Interval rights = factor(node, 1);
    Interval interval{};
    if (is_of_inputs) {
      const DType exact = byte_size(dtype) == 1 ? DType::f32 : dtype;
      const ValueId result =
          multiply(node, write_.cast(lefts.low, exact), write_.cast(rights.low, exact));
      interval = intervals_.loosened({result, result}, error, error);
    } else {
      interval = product_of_computed(node, ball_around(lefts), ball_around(rights), error);
    }
    const DType stored = contract.dtypes.front();
    const ValueId low = write_.cast(interval.low, compute_type(stored));
    return intervals_.maybe_rounded({low, write_.cast(interval.high, compute_type(stored))},
                                    stored);
  }

  Interval reduction(const ir::Node& node, const ir::Reduce& reduce) {
    expect(reduce.block == 0 || !gives_index(reduce.kind), "a region's indices are of whole axes");
    const Interval terms = widened_operands(node).front();
    if (gives_index(reduce.kind)) {
      return terms.exact() ? at_both_ends(reduce, {terms}) : winners(reduce, terms);
    }
    const DType dtype = region_.dtype(node.results.front());
    if (reduce.kind == ReduceKind::max || reduce.kind == ReduceKind::min) {
      return at_both_ends(reduce, {terms});
    }

    double count = 1;
    for (const int axis : reduce.axes) {
      count *= static_cast<double>(region_.shape(node.operands.front())[axis].value());
    }
    count = reduce.block > 0 ? static_cast<double>(reduce.block) : count;
    const Interval loose = intervals_.loosened(terms, reordering_error(dtype, count));
    const bool increases = reduce.kind == ReduceKind::sum || loose.exact();
    return intervals_.maybe_rounded(
        increases ? at_both_ends(reduce, {loose}) : product_of_terms(reduce, loose), dtype);
  }

  // No product of terms from these intervals is further from another than twice the distance
  // between the least and the greatest magnitude.
  Interval product_of_terms(const ir::Operation& reduce, Interval terms) {
    const ValueId one_product = graph_.add_value(reduce, {terms.low});
    const Interval magnitude = at_both_ends(reduce, {intervals_.magnitude(terms)});
    const ValueId distance = write_.map(MapOp::sub, {magnitude.high, magnitude.low});
    const ValueId radius = write_.map(MapOp::add, {distance, distance});
    // What underflows on the way depends on the order.
    return intervals_.loosened(intervals_.loosened_by({one_product, one_product}, radius), 0,
                               1e-20);
  }

  // The first and the last position whose term could be the largest, or the smallest.
  Interval winners(const ir::Reduce& reduce, Interval terms) {
    const bool largest = reduce.kind == ReduceKind::argmax;
    const Shape shape = graph_.shape(terms.low);
    const ValueId assured = write_.expand(
        graph_.add_value(ir::Reduce{largest ? ReduceKind::max : ReduceKind::min, reduce.axes},
                         {largest ? terms.low : terms.high}),
        shape);
    const ValueId loses = largest ? write_.map(MapOp::lt, {terms.high, assured})
                                  : write_.map(MapOp::lt, {assured, terms.low});
    const ValueId position = write_.position(shape, reduce.axes);
    const auto outermost = [&](ReduceKind kind, double for_losers) {
      const ValueId marked = write_.select(loses, write_.constant(position, for_losers), position);
      return graph_.add_value(ir::Reduce{kind, reduce.axes}, {marked});
    };
    return {outermost(ReduceKind::min, 0x1p62), outermost(ReduceKind::max, 0)};
  }

  Interval running_totals(const ir::Node& node, const ir::Scan& scan) {
    const Interval terms = widened_operands(node).front();
    const auto& [dtype, shape] = region_.type(node.results.front());
    if (scan.kind == ScanKind::cummax || scan.kind == ScanKind::cummin) {
      return intervals_.maybe_rounded(at_both_ends(scan, {terms}), dtype);
    }
    const double error = reordering_error(dtype, static_cast<double>(shape[scan.axis].value()));
    if (scan.kind == ScanKind::logcumsumexp) {
      return intervals_.maybe_rounded(
          intervals_.loosened(at_both_ends(scan, {terms}), 4 * error, 4 * error), dtype);
    }
    const Interval loose = intervals_.loosened(terms, error);
    const bool increases = scan.kind == ScanKind::cumsum || loose.exact();
    return intervals_.maybe_rounded(
        increases ? at_both_ends(scan, {loose}) : product_of_terms(scan, loose), dtype);
  }

  // An element's place is certain if its interval meets no other's. In the order of the bounds that
  // come first, that is if it starts after all those before it end, and ends before the next
  // starts.
  Interval order(const ir::Node& node, const ir::Argsort& sort) {
    const DType dtype = region_.dtype(node.operands.front());
    Interval keys = widened_operands(node).front();
    if (keys.exact()) {
      const ValueId indices = graph_.add_value(sort, {write_.cast(keys.low, dtype)});
      return {indices, indices};
    }
    const auto as_stored = [&](ValueId end) { return write_.widened(write_.cast(end, dtype)); };
    keys = {as_stored(sort.descending ? keys.high : keys.low),
            as_stored(sort.descending ? keys.low : keys.high)};
    const auto precedes = [&](ValueId a, ValueId b) {
      return sort.descending ? write_.map(MapOp::lt, {b, a}) : write_.map(MapOp::lt, {a, b});
    };
    ir::Builder build(graph_);
    const int axis = sort.axis;
    const ValueId indices = graph_.add_value(sort, {keys.low});
    const ValueId starts = build.take_along(keys.low, axis, indices);
    const ValueId ends = build.scan(sort.descending ? ScanKind::cummin : ScanKind::cummax,
                                    build.take_along(keys.high, axis, indices), axis);
    const Size gaps = build.extent(indices, axis) - 1;
    const ValueId apart =
        precedes(build.slice(ends, axis, 0, gaps), build.slice(starts, axis, 1, gaps));
    // Nothing is known of an element with a NaN bound, so it may displace any other.
    const ValueId unknown = build.reduce(
        ReduceKind::max, write_.either(write_.is_nan(keys.low), write_.is_nan(keys.high)), {axis},
        true);
    const ValueId certain =
        build.map(MapOp::bit_and,
                  {write_.both(build.pad(apart, axis, 1, 0, 1), build.pad(apart, axis, 0, 1, 1)),
                   write_.negation(unknown)});
    return {write_.select(certain, indices, write_.constant(indices, 0)),
            write_.select(certain, indices, write_.constant(graph_.type(indices), gaps))};
  }

  const ir::Graph& region_;
  bool allow_tf32_;
  ir::Graph graph_;
  GraphWriter write_{graph_};
  Intervals intervals_;
  std::vector<Interval> bounds_;  // for each value of the region
};

}  // namespace

ir::Graph reference_graph(const ir::Graph& region, bool allow_tf32) {
  return ReferenceWriter(region, allow_tf32).write();
}

}  // namespace rabbet::tune
