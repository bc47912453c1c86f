// Computes some rows or some columns of a value from just those of a product before it.
#pragma once

#include <map>
#include <optional>

#include "passes/editor.h"

namespace rabbet::passes {

struct Chunk {
  Size start, extent;
};

// The axis of the node's result that its operand's `axis` becomes, if the node is pointwise work, a
// view or a concatenation that keeps that axis whole.
std::optional<int> axis_after(const ir::Graph& graph, const ir::Node& node, int axis);

// A chunk of the value's rows as a matrix. All axes but the last count rows.
ir::ValueId rows_of(Editor& editor, ir::ValueId value, ir::ValueId product, const Chunk& chunk);

// Works on one chunk of a product's columns.
class ColumnSlicer {
 public:
  ColumnSlicer(Editor& editor, ir::ValueId product, Chunk chunk)
      : editor_(editor), product_(product), chunk_(std::move(chunk)) {}

  // The chunk of a value that has the product's columns on this axis.
  ir::ValueId slice(ir::ValueId value, int axis, int depth = 0);

  // The chunk's term, in the accumulator's dtype, of a product whose K is those columns.
  ir::ValueId term(ir::ValueId later_product);

 private:
  std::optional<int> operand_axis(const ir::Node& node, std::size_t operand, int axis) const;

  Editor& editor_;
  ir::ValueId product_;
  Chunk chunk_;
  std::map<std::pair<ir::ValueId, int>, ir::ValueId> slices_;
};

}  // namespace rabbet::passes
