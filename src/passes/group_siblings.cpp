#include "passes/group_siblings.h"

#include <algorithm>
#include <utility>

#include "ir/dependencies.h"
#include "ir/products.h"
#include "passes/attention_products.h"
#include "passes/editor.h"
#include "passes/node_order.h"
#include "passes/shared_operand.h"
#include "passes/sums_of_products.h"
#include "support/interrupt.h"

namespace rabbet::passes {
namespace {

using ir::NodeId;
using ir::ValueId;
using Siblings = std::vector<Sibling>;

// A product tries to join only this many of the latest groups over its operand. That keeps the time
// linear where each product depends on the last, as the steps of a recurrent network do.
constexpr std::size_t groups_tried = 4;

constexpr int no_unit = -1;

// The graph with only its products and the nodes where paths from them meet.
struct Units {
  std::vector<int> of_node;  // the node's own, or the only one that it depends on, if any
  std::vector<std::vector<int>> predecessors;

  int add(const std::vector<int>& after) {
    predecessors.push_back(after);
    return static_cast<int>(predecessors.size()) - 1;
  }
};

Units units_of(const ir::Graph& graph) {
  const std::vector<NodeId> fixed = fixed_predecessors(graph);
  Units units;
  std::vector<int> after;
  const auto follow = [&](NodeId id) {
    const int unit = id == no_node ? no_unit : units.of_node[id];
    if (unit != no_unit && (after.empty() || after.back() != unit)) {
      after.push_back(unit);
    }
  };
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    after.clear();
    follow(fixed[id]);
    for (ValueId operand : graph.node(id).operands) {
      follow(graph.producer_id(operand));
    }
    if (graph.node(id).as<ir::Contract>()) {
      // A product is two units: the reading of its operands, then the product itself. So even when
      // one product reads another directly, the path between them passes through a third unit.
      units.of_node.push_back(units.add({units.add(after)}));
    } else if (after.size() > 1) {
      units.of_node.push_back(units.add(after));
    } else {
      units.of_node.push_back(after.empty() ? no_unit : after.front());
    }
  }
  return units;
}

// Scores and the terms of a sum stay out of memory only if their product stands alone.
std::vector<bool> lone_products(const ir::Graph& graph, bool sums_products) {
  std::vector<bool> found =
      sums_products ? ProductTerms(graph).summed() : std::vector<bool>(graph.node_count());
  const std::vector<AttentionRole> roles = attention_products(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    found[id] =
        found[id] || roles[id] == AttentionRole::scores || roles[id] == AttentionRole::recomputed;
  }
  return found;
}

// For each node, how many calls before it may go on working on their operands, as a collective
// does. A group across such a call would put its start off, and leave less work to overlap with it.
std::vector<int> transfers_before(const ir::Graph& graph) {
  std::vector<int> counts;
  int count = 0;
  for (const ir::Node& node : graph.nodes()) {
    counts.push_back(count);
    const auto* call = node.as<ir::Call>();
    count += call != nullptr && call->ordered && call->aliases ? 1 : 0;
  }
  return counts;
}

class Grouper {
 public:
  Grouper(const ir::Graph& graph, int limit, bool sums_products)
      : units_(units_of(graph)),
        dependencies_(units_.predecessors),
        limit_(limit),
        transfers_(transfers_before(graph)),
        grouped_(lone_products(graph, sums_products)) {}

  // Forms groups of two or more from those of the set that are in no earlier group.
  std::vector<Siblings> group(const Siblings& set) {
    std::vector<Siblings> groups;
    NodeId previous = no_node;
    for (const Sibling& sibling : set) {
      check_interrupt();
      // A product such as x times its own transpose is in the set twice.
      if (grouped_[sibling.product] ||
          std::exchange(previous, sibling.product) == sibling.product) {
        continue;
      }
      auto group = groups.end() - std::min(groups.size(), groups_tried);
      while (group != groups.end() && !try_to_join(*group, sibling)) {
        ++group;
      }
      if (group == groups.end()) {
        groups.push_back({sibling});
      }
    }
    std::erase_if(groups, [](const Siblings& group) { return group.size() == 1; });
    return groups;
  }

 private:
  bool try_to_join(Siblings& group, const Sibling& sibling) {
    const int units[] = {units_.of_node[group.front().product], units_.of_node[sibling.product]};
    if (std::ssize(group) >= limit_ ||
        transfers_[group.front().product] != transfers_[sibling.product] ||
        dependencies_.path_returns(units)) {
      return false;
    }
    dependencies_.merge(units);
    group.push_back(sibling);
    grouped_[group.front().product] = true;
    grouped_[sibling.product] = true;
    return true;
  }

  Units units_;
  ir::Dependencies dependencies_;
  int limit_;
  std::vector<int> transfers_;
  std::vector<bool> grouped_;  // or bound to stay alone
};

void merge(Editor& editor, const Siblings& group) {
  const ir::Graph& graph = editor.graph();
  const auto old_result = [&](const Sibling& sibling) {
    return graph.node(sibling.product).results.front();
  };
  // Each sibling's shared operand would do. The one with the fewest views is the likeliest to be
  // read in place.
  const auto plainest =
      std::min_element(group.begin(), group.end(), [](const Sibling& a, const Sibling& b) {
        return a.views_of_result.size() < b.views_of_result.size();
      });
  std::vector<ir::Node> members;
  for (const Sibling& sibling : group) {
    ir::Node& member = members.emplace_back(graph.node(sibling.product));
    member.operands[0] = plainest->shared;
    member.operands[1] = sibling.own;
  }
  ir::Node joined = ir::join_members(members);
  editor.take_origin_of(old_result(group.front()));
  const std::vector<ValueId> results =
      editor.add_verbatim(std::move(joined.operation), std::move(joined.operands));

  for (std::size_t i = 0; i < group.size(); ++i) {
    editor.take_origin_of(old_result(group[i]));
    ValueId result = results[i];
    for (const ir::View& view : group[i].views_of_result) {
      result = editor.add(view, {result});
    }
    editor.replace(old_result(group[i]), result);
  }
}

}  // namespace

ir::Graph group_siblings(ir::Graph graph, int limit, bool sums_products) {
  if (limit < 2) {
    return graph;
  }
  const int old_node_count = graph.node_count();
  Editor editor(graph);
  std::vector<Siblings> sets = find_sibling_sets(editor);
  // A product that could join two sets goes where it need not be transposed.
  std::stable_partition(sets.begin(), sets.end(), [](const Siblings& set) {
    return std::any_of(set.begin(), set.end(),
                       [](const Sibling& sibling) { return !sibling.transposed; });
  });
  if (!sets.empty()) {
    Grouper grouper(graph, limit, sums_products);
    for (const Siblings& set : sets) {
      for (const Siblings& group : grouper.group(set)) {
        merge(editor, group);
      }
    }
  }
  if (graph.node_count() > old_node_count) {
    editor.finish();
  }
  return graph;
}

std::vector<int> sibling_groups(const ir::Graph& graph) {
  std::vector<int> sizes;
  for (const ir::Node& node : graph.nodes()) {
    if (node.as<ir::Contract>() && node.results.size() > 1) {
      sizes.push_back(static_cast<int>(node.results.size()));
    }
  }
  return sizes;
}

}  // namespace rabbet::passes
