#include "passes/block_bounds.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "ir/block_masks.h"
#include "ir/scalar_operations.h"
#include "ir/value_range.h"
#include "ir/view_chain.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;
using Axes = std::vector<int>;  // those of a value that are cut into blocks
using Found = std::optional<BlockBounds>;

constexpr std::int64_t block = ir::mask_block;
// Bounds the depth of the recursion, and the size of the summary's program.
constexpr int most_values_followed = 200;

Shape in_blocks(Shape shape, const Axes& axes) {
  for (const int axis : axes) {
    shape[axis] = ceil_div(shape[axis], block);
  }
  return shape;
}

// The axis of `to` that a reshape from `from` leaves as it is.
std::optional<int> same_axis(const Shape& from, int axis, const Shape& to) {
  const auto inner = [](const Shape& shape, int outer) {
    return element_count(Shape(shape.begin() + outer + 1, shape.end()));
  };
  for (int other = 0; other < std::ssize(to); ++other) {
    if (to[other] == from[axis] && inner(to, other) == inner(from, axis)) {
      return other;
    }
  }
  return std::nullopt;
}

class Bounder {
 public:
  explicit Bounder(Editor& editor) : editor_(editor) {}

  // Only the outermost vector that has data in it is reduced, which is exact.
  Found of(ValueId value, Axes axes, bool may_reduce) {
    std::erase_if(axes, [&](int axis) { return graph().shape(value)[axis] == 1; });
    const bool is_real = is_float(graph().dtype(value));
    if (axes.empty() && (!is_real || is_number(value))) {
      return BlockBounds{value, value};
    }
    const auto key = std::pair(value, axes);
    if (const auto known = known_.find(key); known != known_.end()) {
      return known->second;
    }
    const bool is_broadcast = graph().producer(value).as_view<ir::Expand>() != nullptr;
    Found found = derive(value, axes, may_reduce && (axes.size() > 1 || is_broadcast || is_real));
    if (!found && may_reduce && axes.size() == 1 && !is_real) {
      found = {editor_.add(ir::Reduce{ReduceKind::min, axes, block}, {value}),
               editor_.add(ir::Reduce{ReduceKind::max, axes, block}, {value})};
    }
    if (found) {
      known_.emplace(key, *found);
    }
    return found;
  }

 private:
  const ir::Graph& graph() const { return editor_.graph(); }

  // A NaN has no place in an interval, so the only floats that are bounded are such constants.
  bool is_number(ValueId value) const {
    const ir::Constant* constant = ir::constant_of(graph(), value);
    const double* number = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
    return number != nullptr && !std::isnan(*number);
  }

  ValueId apply(MapOp op, std::vector<ValueId> operands) {
    const DType dtype = is_comparison(op) ? DType::boolean : graph().dtype(operands.back());
    return editor_.map(op, dtype, std::move(operands));
  }

  ValueId filled_like(ValueId value, const Size& number) {
    const ir::Type type = graph().type(value);
    return editor_.constant(type.dtype, number, type.shape);
  }

  Found derive(ValueId value, const Axes& axes, bool may_reduce) {
    const ir::Node node = graph().producer(value);
    const Shape shape = graph().shape(value);
    if (++followed_ > most_values_followed) {
      return std::nullopt;
    }
    if (node.as<ir::Iota>() != nullptr) {
      return of_positions(shape[0]);
    }
    if (node.as<ir::View>() != nullptr) {
      return of_view(node, shape, axes, may_reduce);
    }
    if (node.as<ir::Map>() == nullptr || may_overflow(value)) {
      return std::nullopt;
    }
    std::vector<BlockBounds> operands;
    for (const ValueId operand : node.operands) {
      const Found found = of(operand, axes, may_reduce);
      if (!found) {
        return std::nullopt;
      }
      operands.push_back(*found);
    }
    return of_map(node, operands);
  }

  BlockBounds of_positions(const Size& extent) {
    const ValueId numbers = editor_.add(ir::Iota{ceil_div(extent, block)}, {});
    const ValueId first = apply(MapOp::mul, {numbers, filled_like(numbers, block)});
    const ValueId last = apply(MapOp::add, {first, filled_like(numbers, block - 1)});
    return {first, apply(MapOp::min, {last, filled_like(numbers, extent - 1)})};
  }

  Found of_view(const ir::Node& node, const Shape& shape, const Axes& axes, bool may_reduce) {
    const auto* permute = node.as_view<ir::Permute>();
    const bool reshapes = node.as_view<ir::Reshape>() != nullptr;
    if (permute == nullptr && !reshapes && node.as_view<ir::Expand>() == nullptr) {
      return std::nullopt;
    }
    Axes sources;
    for (const int axis : axes) {
      const std::optional<int> source =
          reshapes ? same_axis(shape, axis, graph().shape(node.operands[0]))
                   : (permute != nullptr ? permute->axes[axis] : axis);
      if (!source) {
        return std::nullopt;
      }
      sources.push_back(*source);
    }
    const auto viewed = [&](ValueId bound) {
      if (permute != nullptr) {
        return editor_.permute(bound, permute->axes);
      }
      return reshapes ? editor_.reshape(bound, in_blocks(shape, axes))
                      : editor_.expand(bound, in_blocks(shape, axes));
    };
    const Found found = of(node.operands[0], sources, may_reduce);
    return found ? Found({viewed(found->low), viewed(found->high)}) : std::nullopt;
  }

  bool may_overflow(ValueId value) const {
    const DType dtype = graph().dtype(value);
    return !is_float(dtype) && dtype != DType::boolean &&
           ir::value_range(graph(), value) == ir::whole_range(dtype);
  }

  bool is_positive_constant(ValueId value) const {
    return ir::constant_of(graph(), value) != nullptr && ir::value_range(graph(), value).low > 0;
  }

  // Whether the result never falls when an operand grows.
  bool is_increasing(const ir::Node& node) const {
    const auto [op, dtype] = *node.as<ir::Map>();
    if (ir::changes_dtype(op)) {
      return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16 ||
             (dtype != DType::boolean && !is_float(dtype) &&
              !is_float(graph().dtype(node.operands[0])));
    }
    if (op == MapOp::min || op == MapOp::max) {
      return true;
    }
    if (dtype == DType::boolean) {
      return op == MapOp::bit_and || op == MapOp::bit_or;
    }
    const bool scales = op == MapOp::mul || op == MapOp::div;
    return !is_float(dtype) &&
           (op == MapOp::add || (scales && is_positive_constant(node.operands[1])));
  }

  Found of_map(const ir::Node& node, const std::vector<BlockBounds>& operands) {
    const ir::Map map = *node.as<ir::Map>();
    const BlockBounds a = operands.front();
    const BlockBounds b = operands.back();
    if (is_increasing(node)) {
      const auto at = [&](ValueId BlockBounds::*end) {
        return editor_.add(
            map, operands.size() == 1 ? std::vector{a.*end} : std::vector{a.*end, b.*end});
      };
      return BlockBounds{at(&BlockBounds::low), at(&BlockBounds::high)};
    }
    if (is_comparison(map.op)) {
      return compared(map.op, a, b);
    }
    if (map.op == MapOp::select) {
      return selected(a, operands[1], b);
    }
    if (is_float(map.dtype)) {
      return std::nullopt;
    }
    if (map.op == MapOp::sub) {
      return BlockBounds{apply(map.op, {a.low, b.high}), apply(map.op, {a.high, b.low})};
    }
    if (map.op == MapOp::neg || map.op == MapOp::bit_not) {
      return mirrored(map.op, a);
    }
    return map.op == MapOp::abs && map.dtype != DType::u8 ? Found(absolute(a)) : std::nullopt;
  }

  BlockBounds mirrored(MapOp op, BlockBounds a) {
    return {apply(op, {a.high}), apply(op, {a.low})};
  }

  BlockBounds absolute(BlockBounds a) {
    const BlockBounds negated = mirrored(MapOp::neg, a);
    const ValueId nearest = apply(MapOp::max, {a.low, negated.low});
    return {apply(MapOp::max, {nearest, filled_like(nearest, 0)}),
            apply(MapOp::max, {a.high, negated.high})};
  }

  BlockBounds compared(MapOp op, BlockBounds a, BlockBounds b) {
    if (op == MapOp::lt || op == MapOp::le) {
      return {apply(op, {a.high, b.low}), apply(op, {a.low, b.high})};
    }
    const BlockBounds below = compared(MapOp::le, a, b);
    const BlockBounds above = compared(MapOp::le, b, a);
    const BlockBounds equal{apply(MapOp::bit_and, {below.low, above.low}),
                            apply(MapOp::bit_and, {below.high, above.high})};
    return op == MapOp::eq ? equal : mirrored(MapOp::bit_not, equal);
  }

  BlockBounds selected(BlockBounds condition, BlockBounds a, BlockBounds b) {
    const auto pick = [&](MapOp of_both, ValueId if_true, ValueId if_false) {
      const ValueId both = apply(of_both, {if_true, if_false});
      const ValueId unless_all = apply(MapOp::select, {condition.high, both, if_false});
      return apply(MapOp::select, {condition.low, if_true, unless_all});
    };
    return {pick(MapOp::min, a.low, b.low), pick(MapOp::max, a.high, b.high)};
  }

  Editor& editor_;
  std::map<std::pair<ValueId, Axes>, BlockBounds> known_;
  int followed_ = 0;
};

}  // namespace

std::optional<BlockBounds> bound_by_blocks(Editor& editor, ir::ValueId mask,
                                           std::vector<int> axes) {
  return Bounder(editor).of(mask, std::move(axes), true);
}

}  // namespace rabbet::passes
