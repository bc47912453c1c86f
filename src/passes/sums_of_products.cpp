#include "passes/sums_of_products.h"

#include "ir/segments.h"
#include "ir/summed_products.h"

namespace rabbet::passes {
namespace {

bool passes_terms_on(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr) {
    return node.as_view<ir::Reshape>() != nullptr;
  }
  return map->op == MapOp::add || map->op == MapOp::convert ||
         (map->op == MapOp::cast && map->dtype == DType::f32);
}

}  // namespace

ProductTerms::ProductTerms(const ir::Graph& graph)
    : terms_(graph.value_count()), summed_(graph.node_count()) {
  const std::vector<std::vector<ir::NodeId>> users = ir::users_of_values(graph);
  for (ir::ValueId value = 0; value < graph.value_count(); ++value) {
    const ir::Node& node = graph.producer(value);
    std::vector<ir::NodeId>& terms = terms_[value];
    if (ir::is_plain_product(node) && ir::can_be_summed(graph.type(node.operands[0]))) {
      terms = {graph.producer_id(value)};
    } else if (passes_terms_on(node)) {
      for (const ir::ValueId operand : node.operands) {
        terms.insert(terms.end(), terms_[operand].begin(), terms_[operand].end());
      }
    }
    if (terms.size() > 1 && terms.size() <= 1 + ir::most_side_products) {
      for (const ir::NodeId product : terms) {
        summed_[product] = true;
      }
    }
    if (users[value].size() != 1 || terms.size() > ir::most_side_products) {
      terms.clear();
    }
  }
}

}  // namespace rabbet::passes
