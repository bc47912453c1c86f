#include "passes/move_factors.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "ir/segments.h"
#include "ir/view_chain.h"
#include "passes/editor.h"
#include "passes/sums_of_products.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

// A larger or smaller factor might be all that keeps a value within range.
constexpr double largest_factor = 0x1p16;

struct Scaled {
  ValueId value;
  double factor;
};

std::optional<Scaled> as_scaled(const ir::Graph& graph, ValueId value) {
  const ir::Node& node = graph.producer(value);
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || map->op != MapOp::mul || map->dtype != DType::bf16) {
    return std::nullopt;
  }
  for (const int side : {0, 1}) {
    if (const ir::Constant* constant = ir::constant_of(graph, node.operands[side])) {
      const double factor = std::get<double>(constant->value);
      if (std::abs(factor) <= largest_factor && std::abs(factor) >= 1 / largest_factor) {
        return Scaled{node.operands[1 - side], factor};
      }
    }
  }
  return std::nullopt;
}

class FactorMover {
 public:
  explicit FactorMover(ir::Graph& graph)
      : graph_(graph), editor_(graph), users_(ir::users_of_values(graph)) {}

  void move_to_results() && {
    for_each_value([&](ValueId result) {
      ir::Node product = graph_.producer(result);
      if (!ir::is_plain_product(product) || product.results.size() != 1) {
        return;
      }
      double factor = 1;
      for (ValueId& operand : product.operands) {
        const ValueId base = ir::base_of(graph_, operand);
        const std::optional<Scaled> scaled = as_scaled(graph_, base);
        if (scaled && is_in_memory(scaled->value) && feeds_only_products(base)) {
          operand = viewed_like(operand, base, scaled->value);
          factor *= scaled->factor;
        }
      }
      if (factor != 1) {
        editor_.replace(result, times(editor_.add(product.operation, product.operands), factor));
      }
    });
  }

  void move_out_of_sums() && {
    const ProductTerms terms(graph_);
    for_each_value([&](ValueId value) {
      const std::optional<Scaled> scaled = as_scaled(graph_, value);
      if (!scaled || terms.of(scaled->value).size() != 1 || !is_added_to_product(value, terms)) {
        return;
      }
      const ValueId result = ir::base_of(graph_, scaled->value);
      ir::Node product = graph_.producer(result);
      if (ir::is_plain_product(product) && product.results.size() == 1 &&
          graph_.dtype(product.operands[0]) == DType::bf16 && is_product(product.operands[0])) {
        product.operands[0] = times(product.operands[0], scaled->factor);
        const ValueId moved = editor_.add(product.operation, product.operands);
        editor_.replace(value, viewed_like(scaled->value, result, moved));
      }
    });
  }

 private:
  template <class Visit>
  void for_each_value(Visit visit) {
    const int count = graph_.value_count();
    for (ValueId value = 0; value < count; ++value) {
      editor_.take_origin_of(value);
      visit(value);
    }
    if (graph_.value_count() > count) {
      editor_.finish();
    }
  }

  ValueId times(ValueId value, double factor) {
    const ir::Type type = graph_.type(value);
    return editor_.map(MapOp::mul, type.dtype,
                       {value, editor_.constant(type.dtype, factor, type.shape)});
  }

  // The views that lead from `base` to `view`, taken of `other`.
  ValueId viewed_like(ValueId view, ValueId base, ValueId other) {
    if (view == base) {
      return other;
    }
    const ir::Node node = graph_.producer(view);
    return editor_.add(node.operation, {viewed_like(node.operands[0], base, other)});
  }

  bool is_product(ValueId value) const {
    const ir::Node& node = graph_.producer(ir::base_of(graph_, value));
    return ir::is_plain_product(node) ||
           (node.as<ir::Store>() != nullptr && is_product(node.operands[0]));
  }

  bool reaches_product(ValueId value) const {
    return std::ranges::any_of(users_[value], [&](ir::NodeId user) {
      const ir::Node& node = graph_.node(user);
      return ir::is_plain_product(node) ||
             (node.as<ir::View>() != nullptr && reaches_product(node.results[0]));
    });
  }

  bool is_in_memory(ValueId value) const {
    const ValueId base = ir::base_of(graph_, value);
    return ir::has_own_memory(graph_.producer(base)) || reaches_product(base);
  }

  bool feeds_only_products(ValueId value) const {
    return std::ranges::all_of(users_[value], [&](ir::NodeId user) {
      const ir::Node& node = graph_.node(user);
      return ir::is_plain_product(node) ||
             (node.as<ir::View>() != nullptr && feeds_only_products(node.results[0]));
    });
  }

  bool is_added_to_product(ValueId value, const ProductTerms& terms) const {
    if (users_[value].size() != 1) {
      return false;
    }
    const ir::Node& user = graph_.node(users_[value].front());
    const auto* map = user.as<ir::Map>();
    return map != nullptr && map->op == MapOp::add &&
           std::ranges::any_of(user.operands,
                               [&](ValueId term) { return !terms.of(term).empty(); });
  }

  ir::Graph& graph_;
  Editor editor_;
  std::vector<std::vector<ir::NodeId>> users_;
};

}  // namespace

ir::Graph move_factors(ir::Graph graph) {
  FactorMover(graph).move_to_results();
  FactorMover(graph).move_out_of_sums();
  return graph;
}

}  // namespace rabbet::passes
