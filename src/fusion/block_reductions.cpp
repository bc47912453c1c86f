#include "fusion/block_reductions.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

#include "ir/applies.h"
#include "ir/builder.h"

namespace rabbet::fusion {
namespace {

using ir::ValueId;

// A value less a centre that is the same all along the reduced axes.
struct Difference {
  ValueId value, centre;
};

class Blocker {
 public:
  Blocker(const ir::Graph& graph, std::int64_t block) : old_(graph), block_(block), build_(new_) {}

  Refusable<ir::Graph> rewrite() && {
    for (const ValueId input : old_.inputs()) {
      copy(input);
    }
    for (const ValueId output : old_.outputs) {
      new_.outputs.push_back(copy(output));
    }
    for (const auto& [input, value] : old_.updates) {
      new_.updates.push_back({copy(input), copy(value)});
    }
    if (partials_.empty()) {
      return refuse("no reduction is wider than {}", block_);
    }
    return std::move(new_);
  }

 private:
  // Copies a value into the new graph on first use, so only what the outputs still need is copied.
  ValueId copy(ValueId value) {
    if (const auto known = copies_.find(value); known != copies_.end()) {
      return known->second;
    }
    const ir::Node& node = old_.producer(value);
    if (const auto* reduce = node.as<ir::Reduce>();
        reduce != nullptr && reduce->block == 0 && is_wide(node)) {
      const ValueId total = reduce_in_blocks(*reduce, node);
      return copies_[value] =
                 build_.convert(build_.reshape(total, old_.shape(value)), old_.dtype(value));
    }
    if (const auto* scan = node.as<ir::Scan>();
        scan != nullptr && scan->block == 0 && old_.shape(value)[scan->axis] > block_) {
      const ValueId totals = scan_in_blocks(*scan, node);
      return copies_[value] = build_.convert(totals, old_.dtype(value));
    }
    std::vector<ValueId> operands;
    for (const ValueId operand : node.operands) {
      operands.push_back(copy(operand));
    }
    const ir::NodeId id = new_.add(node.operation, operands, node.origin);
    for (std::size_t i = 0; i < node.results.size(); ++i) {
      copies_[node.results[i]] = new_.node(id).results[i];
    }
    return copies_[value];
  }

  bool is_wide(const ir::Node& node) const {
    const Size count = element_count(old_.shape(node.operands[0]));
    return count / element_count(old_.shape(node.results[0])) > block_;
  }

  // The copy of a value, widened, with the reduced axes made into one in the place of the first.
  ValueId along_one_axis(ValueId value, const std::vector<int>& axes) {
    const ValueId copied = copy(value);
    const auto [known, is_new] = flattened_.try_emplace({value, axes});
    if (!is_new) {
      return known->second;
    }
    const Shape& shape = old_.shape(value);
    std::vector<int> order;
    Shape merged;
    for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
      if (axis == axes.front()) {
        order.insert(order.end(), axes.begin(), axes.end());
        merged.push_back(
            std::accumulate(axes.begin(), axes.end(), Size(1),
                            [&](const Size& count, int a) { return count * shape[a]; }));
      } else if (!std::binary_search(axes.begin(), axes.end(), axis)) {
        order.push_back(axis);
        merged.push_back(shape[axis]);
      }
    }
    const ValueId wide = build_.widen(copied);
    return known->second =
               axes.size() == 1 ? wide : build_.reshape(build_.permute(wide, order), merged);
  }

  ValueId partial(ReduceKind kind, ValueId value, int axis) {
    const auto [known, is_new] = partials_.try_emplace({kind, value, axis});
    if (is_new) {
      known->second = build_.node(ir::Reduce{kind, {axis}, block_}, {value});
    }
    return known->second;
  }

  ValueId finish(ReduceKind kind, ValueId partials, int axis) {
    return build_.reduce(kind, partials, {axis}, true);
  }

  // An i64 vector laid along one axis of a tensor of this rank.
  ValueId along(ValueId vector, int axis, int rank) {
    Shape shape(rank, 1);
    shape[axis] = build_.extent(vector, 0);
    return build_.reshape(vector, shape);
  }

  ValueId integer(const Size& value) { return build_.constant(DType::i64, value); }

  // Gives each element of `like` the result of its block.
  ValueId spread(ValueId per_block, ValueId like, int axis) {
    const ValueId blocks = build_.div(build_.iota(build_.extent(like, axis)), integer(block_));
    return build_.take_along(
        per_block, axis, build_.expand(along(blocks, axis, build_.rank(like)), build_.shape(like)));
  }

  const ir::Node* map_node(ValueId value, MapOp op) const {
    return applies(old_, value, op) ? &old_.producer(value) : nullptr;
  }

  ValueId without_converts(ValueId value) const {
    while (map_node(value, MapOp::convert) != nullptr &&
           compute_type(old_.dtype(old_.producer(value).operands[0])) ==
               compute_type(old_.dtype(value))) {
      value = old_.producer(value).operands[0];
    }
    return value;
  }

  // A narrowing stays, since that is the value to store if it has to reach memory.
  ValueId without_widening(ValueId value) const {
    const ir::Node* convert = map_node(value, MapOp::convert);
    const bool widens = convert != nullptr &&
                        old_.dtype(convert->operands[0]) != old_.dtype(value) &&
                        compute_type(old_.dtype(convert->operands[0])) == old_.dtype(value);
    return widens ? convert->operands[0] : value;
  }

  bool waits_for(ReduceKind kind, ValueId value) const {
    std::vector<bool> seen(old_.value_count());
    for (std::vector<ValueId> pending{value}; !pending.empty();) {
      const ValueId next = pending.back();
      pending.pop_back();
      const ir::Node& node = old_.producer(next);
      const auto* reduce = node.as<ir::Reduce>();
      if (reduce != nullptr && reduce->kind == kind) {
        return true;
      }
      if (reduce == nullptr && !seen[next]) {
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
      }
      seen[next] = true;
    }
    return false;
  }

  // Matches `x - centre` only if the centre comes from a reduction of this kind. With any other,
  // plain partial sums need no second pass, and are the more exact.
  std::optional<Difference> as_difference(ValueId value, const std::vector<int>& axes,
                                          ReduceKind kind) const {
    const ir::Node* sub = map_node(without_converts(value), MapOp::sub);
    if (sub == nullptr || !is_float(old_.dtype(value))) {
      return std::nullopt;
    }
    const ir::Node& broadcast = old_.producer(without_converts(sub->operands[1]));
    if (broadcast.as_view<ir::Expand>() == nullptr) {
      return std::nullopt;
    }
    const ValueId centre = broadcast.operands[0];
    const bool is_fixed = std::all_of(axes.begin(), axes.end(),
                                      [&](int axis) { return old_.shape(centre)[axis] == 1; });
    return is_fixed && waits_for(kind, centre) ? std::optional(Difference{sub->operands[0], centre})
                                               : std::nullopt;
  }

  // For each block, the sum of exp(x - m), where m is the block's maximum or 0 if that is infinite.
  ValueId partial_exponentials(ValueId x, int axis) {
    const ValueId highest = partial(ReduceKind::max, x, axis);
    const ValueId infinity = build_.constant_like(highest, std::numeric_limits<double>::infinity());
    const ValueId is_infinite =
        build_.map(MapOp::eq, {build_.map(MapOp::abs, {highest}), infinity});
    const ValueId shift = build_.select(is_infinite, build_.constant_like(highest, 0.0), highest);
    const ValueId terms = build_.map(MapOp::exp, {build_.sub(x, spread(shift, x, axis))});
    return partial(ReduceKind::sum, terms, axis);
  }

  ValueId sum_of_exponentials(ValueId x, ValueId centre, int axis) {
    const ValueId sums = partial_exponentials(x, axis);
    const ValueId highest = partial(ReduceKind::max, x, axis);
    const ValueId scale = build_.map(MapOp::exp, {build_.sub(highest, centre)});
    return finish(ReduceKind::sum, build_.mul(sums, scale), axis);
  }

  ValueId sum_of_squares(ValueId x, ValueId centre, int axis) {
    const ValueId sums = partial(ReduceKind::sum, x, axis);
    const ValueId starts = build_.mul(build_.iota(build_.extent(sums, axis)), integer(block_));
    const ValueId left = build_.sub(integer(build_.extent(x, axis)), starts);
    const ValueId counts =
        build_.cast(along(build_.map(MapOp::min, {left, integer(block_)}), axis, build_.rank(x)),
                    build_.dtype(x));
    const ValueId means = build_.div(sums, counts);
    const ValueId inner = build_.sub(x, spread(means, x, axis));
    const ValueId outer = build_.sub(means, centre);
    const ValueId within = partial(ReduceKind::sum, build_.mul(inner, inner), axis);
    return finish(ReduceKind::sum, build_.add(within, build_.mul(counts, build_.mul(outer, outer))),
                  axis);
  }

  ValueId reduce_in_blocks(const ir::Reduce& reduce, const ir::Node& node) {
    const int axis = reduce.axes.front();
    const ValueId operand = without_converts(node.operands[0]);
    const ir::Node* exponential = map_node(operand, MapOp::exp);
    const ir::Node* product = map_node(operand, MapOp::mul);
    const bool is_square = product != nullptr && product->operands[0] == product->operands[1];
    if (reduce.kind == ReduceKind::sum && (exponential != nullptr || is_square)) {
      if (const auto difference = as_difference(old_.producer(operand).operands[0], reduce.axes,
                                                is_square ? ReduceKind::sum : ReduceKind::max)) {
        const ValueId x = along_one_axis(without_widening(difference->value), reduce.axes);
        const ValueId centre = along_one_axis(difference->centre, reduce.axes);
        build_.set_origin(node.origin);
        return is_square ? sum_of_squares(x, centre, axis) : sum_of_exponentials(x, centre, axis);
      }
    }
    const ValueId x = along_one_axis(without_widening(node.operands[0]), reduce.axes);
    build_.set_origin(node.origin);
    if (!gives_index(reduce.kind)) {
      return finish(reduce.kind, partial(reduce.kind, x, axis), axis);
    }
    const ReduceKind extreme =
        reduce.kind == ReduceKind::argmax ? ReduceKind::max : ReduceKind::min;
    const ValueId best_block = finish(reduce.kind, partial(extreme, x, axis), axis);
    return build_.take_along(partial(reduce.kind, x, axis), axis, best_block);
  }

  ValueId log_add_exp(ValueId a, ValueId b) {
    const ValueId larger = build_.map(MapOp::max, {a, b});
    const ValueId difference = build_.sub(build_.map(MapOp::min, {a, b}), larger);
    // Equal infinities have no difference.
    const ValueId exponent =
        build_.select(build_.map(MapOp::eq, {a, b}), build_.constant_like(a, 0.0), difference);
    return build_.add(larger, build_.map(MapOp::log1p, {build_.map(MapOp::exp, {exponent})}));
  }

  ValueId scan_in_blocks(const ir::Scan& scan, const ir::Node& node) {
    constexpr std::array reductions{ReduceKind::sum, ReduceKind::product, ReduceKind::max,
                                    ReduceKind::min};
    constexpr std::array maps{MapOp::add, MapOp::mul, MapOp::max, MapOp::min};
    const auto kind = static_cast<std::size_t>(scan.kind);
    const bool in_logs = scan.kind == ScanKind::logcumsumexp;
    const int axis = scan.axis;
    const ValueId x = along_one_axis(without_widening(node.operands[0]), {axis});
    build_.set_origin(node.origin);

    ValueId totals = in_logs ? partial_exponentials(x, axis) : partial(reductions[kind], x, axis);
    if (in_logs) {
      totals = build_.add(build_.map(MapOp::log, {totals}), partial(ReduceKind::max, x, axis));
    }
    const ValueId position = along(build_.iota(build_.extent(x, axis)), axis, build_.rank(x));
    // The first block reads the last block's entry, and does not use it.
    const ValueId block = build_.div(position, integer(block_));
    const Size count = build_.extent(totals, axis);
    const ValueId previous =
        build_.map(MapOp::rem, {build_.add(block, integer(count - 1)), integer(count)});
    const ValueId before = build_.take_along(build_.scan(scan.kind, totals, axis), axis,
                                             build_.expand(previous, build_.shape(x)));
    const ValueId continued =
        in_logs ? log_add_exp(before, x) : build_.map(maps[kind], {before, x});
    const ValueId starts_later_block = build_.map(
        MapOp::eq,
        {position, build_.mul(build_.map(MapOp::max, {block, integer(1)}), integer(block_))});
    return build_.node(ir::Scan{scan.kind, axis, block_},
                       {build_.select(starts_later_block, continued, x)});
  }

  const ir::Graph& old_;
  std::int64_t block_;
  ir::Graph new_;
  ir::Builder build_;
  std::map<ValueId, ValueId> copies_;
  std::map<std::pair<ValueId, std::vector<int>>, ValueId> flattened_;
  std::map<std::tuple<ReduceKind, ValueId, int>, ValueId> partials_;
};

}  // namespace

Refusable<ir::Graph> block_reductions(const ir::Graph& graph, std::int64_t block) {
  return Blocker(graph, block).rewrite();
}

}  // namespace rabbet::fusion
