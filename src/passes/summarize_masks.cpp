#include "passes/summarize_masks.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "ir/applies.h"
#include "ir/block_masks.h"
#include "ir/scalar_operations.h"
#include "ir/segments.h"
#include "ir/view_chain.h"
#include "passes/block_bounds.h"
#include "passes/editor.h"
#include "passes/recomputed_weights.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr std::int64_t block = ir::mask_block;
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
// fp16's lowest number. A score that is so far below another has no weight.
constexpr double lowered = -65504;
// A stored bias is summarised only if the scores read each element this often.
constexpr std::int64_t least_reuse = 4;

// A step on the way to the scores that can make them minus infinity, or lower them.
struct Masking {
  enum class Kind { shows, hides, adds } kind;
  ValueId step;
  std::size_t mask;  // among the step's operands
  bool may_be_infinite = true;
  bool may_lower = false;
};

class MaskFinder {
 public:
  explicit MaskFinder(const ir::Graph& graph)
      : graph_(graph), users_(ir::users_of_values(graph)), follows_product_(graph.value_count()) {
    for (ValueId value = 0; value < graph.value_count(); ++value) {
      const ir::Node& node = graph.producer(value);
      const bool passes_on =
          node.as<ir::Map>() != nullptr || node.as_view<ir::Reshape>() != nullptr;
      follows_product_[value] =
          ir::is_plain_product(node) ||
          (passes_on && std::ranges::any_of(node.operands, [&](ValueId operand) -> bool {
             return follows_product_[operand];
           }));
    }
  }

  // The maskings of the softmax that gives these weights, the last first. All have one shape.
  std::vector<Masking> maskings_of(ValueId weights) const {
    return maskings_before(scores_of(weights), weights);
  }

  // Those that lead to `scores`, and have the matrices of `weights`.
  std::vector<Masking> maskings_before(std::optional<ValueId> scores, ValueId weights) const {
    std::vector<Masking> found;
    if (!scores) {
      return found;
    }
    for (std::optional<ValueId> step = scores; step; step = hiding_operand(*step)) {
      const Shape& shape = graph_.shape(*step);
      if ((step != scores && users_[*step].size() != 1) || shape.size() < 2 ||
          !std::equal(shape.end() - 2, shape.end(), graph_.shape(weights).end() - 2)) {
        break;
      }
      const std::optional<Masking> masking = as_masking(*step);
      if (masking && (found.empty() || graph_.shape(found.front().step) == shape)) {
        found.push_back(*masking);
      }
    }
    if (!is_only_weighed(*scores) || !has_only_these_biases(*scores, found)) {
      std::erase_if(found, [](const Masking& masking) { return !masking.may_be_infinite; });
      for (Masking& masking : found) {
        masking.may_lower = false;
      }
    }
    return found;
  }

  // Whether the masking hides whole blocks already, as the lists of FlexAttention do.
  bool is_by_blocks(const Masking& masking) const {
    const ValueId mask = graph_.producer(masking.step).operands[masking.mask];
    return masking.kind == Masking::Kind::shows && ir::is_spread_over_blocks(graph_, mask);
  }

 private:
  bool keeps_values(ValueId value) const {
    const ir::Node& node = graph_.producer(value);
    return node.as_view<ir::Reshape>() != nullptr ||
           ((applies(graph_, value, MapOp::cast) || applies(graph_, value, MapOp::convert)) &&
            is_float(graph_.dtype(node.operands[0])) && byte_size(graph_.dtype(value)) >= 2);
  }

  // What the value is a view of, in any precision.
  ValueId source_of(ValueId value) const {
    ValueId source = ir::base_of(graph_, value);
    while (keeps_values(source)) {
      source = ir::base_of(graph_, graph_.producer(source).operands[0]);
    }
    return source;
  }

  std::optional<double> number_of(ValueId value) const {
    const ir::Constant* constant = ir::constant_of(graph_, value);
    const double* number = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
    return number != nullptr ? std::optional(*number) : std::nullopt;
  }

  // The node's one operand that comes from a product.
  std::optional<ValueId> operand_from_product(ValueId value) const {
    std::vector<ValueId> operands = graph_.producer(value).operands;
    std::erase_if(operands, [&](ValueId operand) { return !follows_product_[operand]; });
    return operands.size() == 1 ? std::optional(operands.front()) : std::nullopt;
  }

  // The x of exp(x - c), if only the product reads the weights that are made of it.
  std::optional<ValueId> scores_of(ValueId weights) const {
    std::optional<ValueId> value = weights;
    while (value && !applies(graph_, *value, MapOp::exp)) {
      value = users_[*value].size() <= (keeps_values(*value) ? 2 : 1) ? operand_from_product(*value)
                                                                      : std::nullopt;
    }
    do {
      value = value ? operand_from_product(*value) : std::nullopt;
    } while (value && keeps_values(*value));
    return value && applies(graph_, *value, MapOp::sub) && users_[weights].size() == 1
               ? operand_from_product(*value)
               : std::nullopt;
  }

  // Whether the scores' only reader, besides the difference that gives the weights, is a maximum.
  bool is_only_weighed(ValueId scores) const {
    const auto takes_maximum = [&](ir::NodeId id) {
      const std::vector<ValueId>& results = graph_.node(id).results;
      const bool widens =
          results.size() == 1 && keeps_values(results[0]) && users_[results[0]].size() == 1;
      const auto* reduce = graph_.node(widens ? users_[results[0]][0] : id).as<ir::Reduce>();
      return reduce != nullptr && reduce->kind == ReduceKind::max && reduce->block == 0 &&
             reduce->axes == std::vector{static_cast<int>(graph_.shape(scores).size()) - 1};
    };
    return users_[scores].size() == 2 && std::ranges::any_of(users_[scores], takes_maximum);
  }

  // Whether a score that the maskings leave alone is a product's, scaled or capped, and one that
  // they lower is changed no further. Any other bias might lower the first kind too.
  bool has_only_these_biases(ValueId scores, const std::vector<Masking>& maskings) const {
    std::size_t passed = 0;
    std::optional<ValueId> step = scores;
    for (; step && !ir::is_plain_product(graph_.producer(*step));
         step = operand_from_product(*step)) {
      const bool is_unmasked = passed == maskings.size();
      if (!is_unmasked && maskings[passed].step == *step) {
        ++passed;
      } else if (!keeps_values(*step) &&
                 !(is_unmasked && (scales(*step) || applies(graph_, *step, MapOp::tanh)))) {
        return false;
      }
    }
    return step.has_value();
  }

  bool scales(ValueId value) const {
    const std::vector<ValueId>& operands = graph_.producer(value).operands;
    const auto is_positive = [&](ValueId operand) { return number_of(operand) > 0; };
    return (applies(graph_, value, MapOp::mul) && std::ranges::any_of(operands, is_positive)) ||
           (applies(graph_, value, MapOp::div) && is_positive(operands[1]));
  }

  // The operand that makes the value minus infinity by being that.
  std::optional<ValueId> hiding_operand(ValueId value) const {
    const bool subtracts =
        applies(graph_, value, MapOp::sub) && follows_product_[graph_.producer(value).operands[0]];
    const bool keeps_infinity = subtracts || keeps_values(value) || scales(value) ||
                                applies(graph_, value, MapOp::add) || selects_infinity(value);
    return keeps_infinity ? operand_from_product(value) : std::nullopt;
  }

  bool selects_infinity(ValueId value) const {
    const std::vector<ValueId>& operands = graph_.producer(value).operands;
    return applies(graph_, value, MapOp::select) &&
           (number_of(operands[1]) == minus_infinity || number_of(operands[2]) == minus_infinity);
  }

  // Whether the value selects, or multiplies by, a finite number that lowers a score.
  bool lowers(ValueId value) const {
    const auto is_low = [&](ValueId operand) {
      const double number = number_of(source_of(operand)).value_or(0);
      return number <= lowered && number != minus_infinity;
    };
    return (applies(graph_, value, MapOp::select) || applies(graph_, value, MapOp::mul)) &&
           std::ranges::any_of(graph_.producer(value).operands, is_low);
  }

  // The step, if its bias is likely to hide something and is cheap to summarise.
  std::optional<Masking> as_added_mask(ValueId step, std::size_t position) const {
    const ValueId bias = graph_.producer(step).operands[position];
    const ValueId source = source_of(bias);
    const bool is_stored =
        ir::has_own_memory(graph_.producer(source)) && graph_.shape(source).size() > 1 &&
        element_count(graph_.shape(source)) * least_reuse <= element_count(graph_.shape(bias));
    const Masking masking{Masking::Kind::adds, step, position,
                          is_stored || selects_infinity(source), is_stored || lowers(source)};
    return masking.may_be_infinite || masking.may_lower ? std::optional(masking) : std::nullopt;
  }

  std::optional<Masking> as_masking(ValueId step) const {
    const std::vector<ValueId>& operands = graph_.producer(step).operands;
    if (!operand_from_product(step)) {
      return std::nullopt;
    }
    if (applies(graph_, step, MapOp::select) && (selects_infinity(step) || lowers(step)) &&
        !follows_product_[operands[0]]) {
      const bool shows = follows_product_[operands[1]];
      return Masking{shows ? Masking::Kind::shows : Masking::Kind::hides, step, 0,
                     selects_infinity(step), lowers(step)};
    }
    return applies(graph_, step, MapOp::add)
               ? as_added_mask(step, follows_product_[operands[0]] ? 1 : 0)
               : std::nullopt;
  }

  const ir::Graph& graph_;
  std::vector<std::vector<ir::NodeId>> users_;
  std::vector<bool> follows_product_;  // element for element
};

class SummaryWriter {
 public:
  SummaryWriter(Editor& editor, const std::vector<Masking>& maskings)
      : editor_(editor), maskings_(maskings), type_(editor.graph().type(maskings.front().step)) {}

  void rewrite() {
    editor_.take_origin_of(maskings_.front().step);
    Levels levels{truth(true), truth(true), truth(true)};
    for (const Masking& masking : maskings_) {
      if (masking.may_be_infinite) {
        levels.shown = binary(MapOp::bit_and, levels.shown, shows(masking));
      }
      levels.weighty = binary(MapOp::bit_and, levels.weighty, keeps_weight(masking));
      levels.unchanged = binary(MapOp::bit_and, levels.unchanged, leaves_alone(masking));
    }
    // The editor has moved the work before the broadcasts, so the summary is no larger than needed.
    const ir::Node& node = editor_.graph().producer(levels.unchanged);
    const Shape shape = editor_.graph().shape(
        node.as_view<ir::Expand>() != nullptr ? node.operands[0] : levels.unchanged);
    if (shape.back() == 1) {
      return;
    }
    summarize({without_broadcast(levels.shown, shape), without_broadcast(levels.weighty, shape),
               without_broadcast(levels.unchanged, shape)});
    for (const Masking& masking : maskings_) {
      rewrite(masking);
    }
  }

 private:
  // Booleans for each score, or for several at once. Each implies the one before.
  struct Levels {
    ValueId shown;    // not made minus infinity
    ValueId weighty;  // not lowered either
    ValueId unchanged;
  };

  bool may_lower() const { return std::ranges::any_of(maskings_, &Masking::may_lower); }

  int column_axis() const { return static_cast<int>(type_.shape.size()) - 1; }

  ValueId truth(bool value) { return editor_.constant(DType::boolean, Size(value), type_.shape); }

  ValueId binary(MapOp op, ValueId a, ValueId b) {
    return editor_.map(op, is_comparison(op) ? DType::boolean : editor_.graph().dtype(a), {a, b});
  }

  ValueId mask_of(const Masking& masking) const {
    return editor_.graph().producer(masking.step).operands[masking.mask];
  }

  ValueId filled_like(ValueId value, const ir::Scalar& number) {
    const ir::Type type = editor_.graph().type(value);
    return editor_.constant(type.dtype, number, type.shape);
  }

  ValueId shows(const Masking& masking) {
    const ValueId mask = mask_of(masking);
    if (masking.kind == Masking::Kind::adds) {
      return binary(MapOp::ne, mask, filled_like(mask, minus_infinity));
    }
    return masking.kind == Masking::Kind::shows
               ? mask
               : editor_.map(MapOp::bit_not, DType::boolean, {mask});
  }

  ValueId keeps_weight(const Masking& masking) {
    if (masking.kind != Masking::Kind::adds || !masking.may_lower) {
      return shows(masking);
    }
    const ValueId mask = mask_of(masking);
    const ValueId is_low = binary(MapOp::le, mask, filled_like(mask, lowered));
    return editor_.map(MapOp::bit_not, DType::boolean, {is_low});
  }

  ValueId leaves_alone(const Masking& masking) {
    const ValueId mask = mask_of(masking);
    return masking.kind == Masking::Kind::adds ? binary(MapOp::eq, mask, filled_like(mask, 0.0))
                                               : shows(masking);
  }

  ValueId without_broadcast(ValueId value, const Shape& shape) {
    const ir::Node& node = editor_.graph().producer(value);
    return editor_.expand(node.as_view<ir::Expand>() != nullptr ? node.operands[0] : value, shape);
  }

  ValueId in_blocks(ReduceKind kind, ValueId value, int axis) {
    return editor_.add(ir::Reduce{kind, {axis}, block}, {value});
  }

  void summarize(const Levels& levels) {
    has_rows_ = editor_.graph().shape(levels.shown)[column_axis() - 1] != 1;
    if (has_rows_ && summarize_by_bounds(levels)) {
      return;
    }
    if (may_lower()) {
      summarize_three_levels(levels);
    } else {
      summarize_two_levels(levels.shown, levels.unchanged);
    }
  }

  bool summarize_by_bounds(const Levels& levels) {
    const std::vector<int> both_axes{column_axis() - 1, column_axis()};
    const auto shown = bound_by_blocks(editor_, levels.shown, both_axes);
    const auto weighty = bound_by_blocks(editor_, levels.weighty, both_axes);
    const auto unchanged = bound_by_blocks(editor_, levels.unchanged, both_axes);
    if (!shown || !weighty || !unchanged) {
      return false;
    }
    const auto of_keys = may_lower()
                             ? bound_by_blocks(editor_, levels.unchanged, {column_axis() - 1})
                             : std::nullopt;
    some_ = spread(needed(shown->high, weighty->high, of_keys.value_or(*unchanged).low));
    all_ = spread(unchanged->low);
    return true;
  }

  // 0 or 1 for each key and block of rows. Levels are added up, so that one kernel finishes all.
  ValueId count(ReduceKind kind, ValueId value) {
    return editor_.map(MapOp::cast, DType::u8,
                       {has_rows_ ? in_blocks(kind, value, column_axis() - 1) : value});
  }

  void summarize_two_levels(ValueId some, ValueId all) {
    if (has_rows_) {
      const ValueId shown = count(ReduceKind::max, some);
      const ValueId both = binary(MapOp::add, shown, count(ReduceKind::min, all));
      some = binary(MapOp::ne, both, filled_like(both, Size(0)));
      all = binary(MapOp::eq, both, filled_like(both, Size(2)));
    }
    some_ = spread(in_blocks(ReduceKind::max, some, column_axis()));
    all_ = spread(in_blocks(ReduceKind::min, all, column_axis()));
  }

  void summarize_three_levels(const Levels& levels) {
    const auto exceeds = [&](ValueId level, int number) {
      return binary(MapOp::lt, filled_like(level, Size(number)), level);
    };
    ValueId level = count(ReduceKind::max, levels.shown);
    level = binary(MapOp::add, level, count(ReduceKind::max, levels.weighty));
    level = binary(MapOp::add, level, count(ReduceKind::min, levels.unchanged));
    const ValueId highest = in_blocks(ReduceKind::max, level, column_axis());
    const ValueId shown = exceeds(highest, 0);
    const ValueId weighty = exceeds(highest, 1);
    some_ = spread(needed(shown, weighty, exceeds(highest, 2)));
    all_ = spread(exceeds(in_blocks(ReduceKind::min, level, column_axis()), 2));
  }

  // Whether a block's scores can have weight. `unchanged_keys` says, for each block of rows, which
  // keys or blocks of keys the masks leave alone.
  ValueId needed(ValueId shown, ValueId weighty, ValueId unchanged_keys) {
    if (!may_lower()) {
      return shown;
    }
    const ValueId any = editor_.add(ir::Reduce{ReduceKind::max, {column_axis()}}, {unchanged_keys});
    const ValueId outweighs = editor_.expand(any, editor_.graph().shape(shown));
    return editor_.map(MapOp::select, DType::boolean, {outweighs, weighty, shown});
  }

  // Nodes that each attention has for itself are never worth storing.
  ValueId unshared(ir::Operation operation, std::vector<ValueId> operands) {
    return editor_.add_verbatim(std::move(operation), std::move(operands)).front();
  }

  // The number of each score's block along an axis.
  ValueId block_numbers(int axis) {
    Shape shape(type_.shape.size(), 1);
    shape[axis] = type_.shape[axis];
    const ValueId positions = editor_.add(ir::Iota{shape[axis]}, {});
    const ValueId numbers = binary(MapOp::div, positions, filled_like(positions, Size(block)));
    return editor_.expand(editor_.reshape(numbers, shape), type_.shape);
  }

  // Gives each score its block's element of the summary.
  ValueId spread(ValueId summary) {
    const int first_blocked = column_axis() - (has_rows_ ? 1 : 0);
    Shape shape = editor_.graph().shape(summary);
    std::copy_n(type_.shape.begin(), first_blocked, shape.begin());
    ir::Gather gather;
    std::vector<ValueId> operands{editor_.expand(summary, shape)};
    for (int axis = 0; axis <= column_axis(); ++axis) {
      gather.follows.push_back(axis < first_blocked ? axis : ir::indexed_axis);
      if (axis >= first_blocked) {
        operands.push_back(block_numbers(axis));
      }
    }
    return unshared(std::move(gather), std::move(operands));
  }

  void rewrite(const Masking& masking) {
    const ValueId mask = mask_of(masking);
    const DType dtype = editor_.graph().dtype(mask);
    const ValueId neutral =
        filled_like(mask, masking.kind == Masking::Kind::adds
                              ? ir::Scalar(-0.0)
                              : ir::Scalar(Size(masking.kind == Masking::Kind::shows)));
    ir::Node step = editor_.graph().producer(masking.step);
    step.operands[masking.mask] = unshared(ir::Map{MapOp::select, dtype}, {all_, neutral, mask});
    ValueId scores = unshared(step.operation, step.operands);
    if (&masking == &maskings_.front()) {
      scores = unshared(ir::Map{MapOp::select, type_.dtype},
                        {some_, scores, filled_like(scores, minus_infinity)});
    }
    editor_.replace(masking.step, scores);
  }

  Editor& editor_;
  const std::vector<Masking>& maskings_;
  ir::Type type_;  // of the scores
  bool has_rows_ = false;
  ValueId some_ = 0, all_ = 0;
};

}  // namespace

ir::Graph summarize_masks(ir::Graph graph, bool wide, bool recomputed) {
  const MaskFinder finder(graph);
  std::vector<std::vector<Masking>> attentions;
  const auto add = [&](std::vector<Masking> maskings) {
    if (!maskings.empty() && !finder.is_by_blocks(maskings.front()) &&
        graph.shape(maskings.front().step).back() > block) {
      attentions.push_back(std::move(maskings));
    }
  };
  std::set<ValueId> exponentials;
  std::set<ir::NodeId> readers;
  if (recomputed) {
    const RecomputedWeights found(graph);
    for (const WeightsReader& reader : found.readers()) {
      exponentials.insert(reader.exponential);
      readers.insert(reader.product);
    }
  }
  for (const ValueId exponential : exponentials) {
    add(finder.maskings_before(graph.producer(exponential).operands[0], exponential));
  }
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    const ir::Node& node = graph.node(id);
    if (ir::is_plain_product(node) && !readers.contains(id) &&
        (wide || byte_size(graph.dtype(node.operands[0])) == 2)) {
      add(finder.maskings_of(node.operands[0]));
    }
  }
  if (attentions.empty()) {
    return graph;
  }
  Editor editor(graph);
  for (const std::vector<Masking>& maskings : attentions) {
    SummaryWriter(editor, maskings).rewrite();
  }
  editor.finish();
  return graph;
}

}  // namespace rabbet::passes
