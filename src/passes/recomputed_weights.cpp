#include "passes/recomputed_weights.h"

#include <algorithm>
#include <optional>
#include <set>

#include "ir/block_masks.h"
#include "ir/products.h"
#include "ir/segments.h"

namespace rabbet::passes {
namespace {

using ir::ValueId;

constexpr std::size_t most_products = 2;

// How a value follows from scores, element for element.
struct Lineage {
  std::set<ValueId> products;  // empty if it does not
  bool is_transposed = false;
  bool is_difference = false;  // of such a value and another
  std::optional<ValueId> exponential;
};

bool has_same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

bool swaps_last_axes(const ir::Permute& permute) {
  std::vector<int> axes = permute.axes;
  std::swap(axes[axes.size() - 1], axes[axes.size() - 2]);
  return std::ranges::is_sorted(axes);
}

// For each value, whether it comes out of a reduction of a product's results, as a maximum does.
std::vector<bool> statistics_of_products(const ir::Graph& graph) {
  std::vector<bool> follows_product(graph.value_count());
  std::vector<bool> found(graph.value_count());
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    const ir::Node& node = graph.producer(value);
    const bool passes_on = node.as<ir::Map>() != nullptr || node.as<ir::View>() != nullptr;
    follows_product[value] = ir::is_plain_product(node);
    for (const ValueId operand : node.operands) {
      follows_product[value] = follows_product[value] || (passes_on && follows_product[operand]);
      found[value] = found[value] || (passes_on && found[operand]) ||
                     (node.as<ir::Reduce>() != nullptr && follows_product[operand]);
    }
  }
  return found;
}

class LineageTracer {
 public:
  explicit LineageTracer(const ir::Graph& graph)
      : graph_(graph), is_statistic_(statistics_of_products(graph)) {
    lineages_.reserve(graph.value_count());
    for (ValueId value = 0; value < graph.value_count(); ++value) {
      lineages_.push_back(trace(value));
    }
  }

  const Lineage& of(ValueId value) const { return lineages_[value]; }

 private:
  Lineage trace(ValueId value) const {
    const ir::Node& node = graph_.producer(value);
    if (ir::is_plain_product(node)) {
      const ir::Type& left = graph_.type(node.operands[0]);
      const bool fits =
          node.results.size() == 1 && byte_size(left.dtype) == 2 && ir::is_head_size(left.shape[2]);
      return fits ? Lineage{{value}} : Lineage();
    }
    if (const auto* map = node.as<ir::Map>()) {
      return through_map(value, map->op);
    }
    if (node.as<ir::View>() == nullptr || of(node.operands[0]).products.empty()) {
      return {};
    }
    Lineage lineage = of(node.operands[0]);
    const Shape& before = graph_.shape(node.operands[0]);
    if (const auto* permute = node.as_view<ir::Permute>()) {
      lineage.is_transposed = !lineage.is_transposed;
      return swaps_last_axes(*permute) ? lineage : Lineage();
    }
    const bool reshapes = node.as_view<ir::Reshape>() != nullptr || before == graph_.shape(value);
    return reshapes && has_same_matrices(before, graph_.shape(value)) ? lineage : Lineage();
  }

  Lineage through_map(ValueId value, MapOp op) const {
    const std::vector<ValueId>& operands = graph_.producer(value).operands;
    Lineage all;
    for (const ValueId operand : operands) {
      const Lineage& one = of(operand);
      if (one.products.empty()) {
        continue;
      }
      if (!all.products.empty() && one.is_transposed != all.is_transposed) {
        return {};
      }
      all.products.insert(one.products.begin(), one.products.end());
      all.is_transposed = one.is_transposed;
      all.exponential = std::max(all.exponential, one.exponential);
    }
    if (all.products.empty() || all.products.size() > most_products) {
      return {};
    }
    all.is_difference =
        op == MapOp::sub && of(operands[1]).products.empty() && !is_statistic_[operands[1]];
    if (op == MapOp::exp && of(operands[0]).is_difference) {
      all.exponential = value;
    }
    return all;
  }

  const ir::Graph& graph_;
  std::vector<bool> is_statistic_;
  std::vector<Lineage> lineages_;
};

}  // namespace

RecomputedWeights::RecomputedWeights(const ir::Graph& graph) : gives_scores_(graph.value_count()) {
  const LineageTracer tracer(graph);
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    const ir::Node& node = graph.node(id);
    if (!ir::is_plain_product(node) || node.results.size() != 1 ||
        ir::is_eight_bit_product(graph, node)) {
      continue;
    }
    for (const bool is_right : {false, true}) {
      const Lineage& lineage = tracer.of(node.operands[is_right ? 1 : 0]);
      const Size& width = graph.shape(node.results.front())[is_right ? 1 : 2];
      if (lineage.exponential && ir::is_head_size(width)) {
        readers_.push_back(
            {id, is_right, lineage.is_transposed != is_right, *lineage.exponential, width});
        for (const ValueId product : lineage.products) {
          gives_scores_[product] = true;
        }
        break;
      }
    }
  }
}

}  // namespace rabbet::passes
