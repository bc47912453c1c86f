// Finds the memory that a product or a call reads an operand from: in place if strides describe it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fusion/split.h"
#include "fusion/write_values.h"

namespace rabbet::fusion {

struct PlacedOperand {
  Placement placement;
  std::optional<ir::ValueId> source;  // the provided value that it is a view of
  std::vector<int> writers;           // or the tasks that made a copy for it
};

class OperandPlacer {
 public:
  OperandPlacer(TaskGraph& tasks, ValueWriter& writer) : tasks_(tasks), writer_(writer) {}

  PlacedOperand for_product(ir::ValueId value, Side side, Operands operands);
  // The ends of a product's segments, side by side in the device's memory.
  PlacedOperand for_ends(ir::ValueId value);
  PlacedOperand for_call(ir::ValueId value, const Strides& strides, const std::string& name);

  // The place of a value that must be a view of a provided one.
  Placement alias(ir::ValueId value) const;

 private:
  using Test = std::function<bool(const ir::Layout&)>;

  // Places the value as a view, storing its source or a view on the way where that is needed. A
  // source that has no place yet is laid out as `start`. Nothing if the layout does not fit.
  // `is_matrix` says that the value is a product's operand.
  std::optional<PlacedOperand> place_as_view(ir::ValueId value, const Test& fits, ir::Layout start,
                                             bool is_matrix);
  // Stores the value in this layout, or finds where it has been stored so before.
  PlacedOperand store(ir::ValueId value, const ir::Layout& layout, const std::string& reason);
  // Nothing if the operand is aligned where it is, or if it is narrow and `always` is not set.
  std::optional<PlacedOperand> aligned_copy(ir::ValueId value, bool always);
  ir::ValueId source_of(ir::ValueId value) const;

  TaskGraph& tasks_;
  ValueWriter& writer_;
  std::multimap<ir::ValueId, PlacedOperand> stored_;
};

}  // namespace rabbet::fusion
