// Lets a pass change a graph in place, in time proportional to the change and not to the graph.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace rabbet::passes {

// New nodes go at the end of the graph, and old ones keep their numbers, until `finish`.
// Adding a node invalidates references to nodes and types.
class Editor {
 public:
  explicit Editor(ir::Graph& graph);

  const ir::Graph& graph() const { return graph_; }

  // New nodes take the origin of this value's node.
  void take_origin_of(ir::ValueId value) { origin_ = graph_.producer(value).origin; }

  // The simplest value known to equal this one: what the first rule that fits makes of it, or else
  // the first equal node that this editor has seen. A rule may be left out, by its name.
  ir::ValueId simplest(ir::ValueId value, std::string_view without_rule = {});

  // A rule that adds a node starts the rules on that node. This counts how deep they are nested.
  int rules_in_progress() const { return rules_in_progress_; }

  // These add a node and return its simplest form.
  ir::ValueId add(ir::Operation operation, std::vector<ir::ValueId> operands);
  ir::ValueId map(MapOp op, DType dtype, std::vector<ir::ValueId> operands);
  ir::ValueId constant(DType dtype, ir::Scalar value, Shape shape);
  ir::ValueId reshape(ir::ValueId x, Shape shape);
  ir::ValueId permute(ir::ValueId x, std::vector<int> axes);
  ir::ValueId expand(ir::ValueId x, Shape shape);
  ir::ValueId slice(ir::ValueId x, int axis, Size start, Size extent);

  // Adds a node exactly as given, and returns its results.
  std::vector<ir::ValueId> add_verbatim(ir::Operation operation, std::vector<ir::ValueId> operands);

  // Whatever reads `old` will read `replacement`, which is computed no later than `old` was.
  void replace(ir::ValueId old, ir::ValueId replacement);

  // Places a new value, after what it needs, ahead of an old one and of values placed there later.
  void compute_before(ir::ValueId old, ir::ValueId value);

  // Applies the replacements, drops dead nodes and puts operands first. Nodes otherwise keep their
  // order; inputs and ordered calls always do. The editor is then spent.
  void finish();

 private:
  ir::ValueId current(ir::ValueId value) const;
  void apply_replacements();

  ir::Graph& graph_;
  int origin_ = ir::no_origin;
  int old_node_count_;
  int rules_in_progress_ = 0;
  std::vector<ir::ValueId> replacements_;  // of the old values; most name themselves
  std::unordered_map<std::string, ir::ValueId> seen_;
  std::multimap<ir::NodeId, ir::NodeId> computed_before_;
};

}  // namespace rabbet::passes
