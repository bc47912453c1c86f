// Tasks: the units of fusion, which a graph is cut into and which are then gathered into kernels.
//
// A task computes one value exactly once. Values that belong to no task are computed again inside
// each task that reads them, and views are never more than a change of index.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/region.h"

namespace rabbet::fusion {

struct Task {
  enum class Kind {
    compute,  // a pointwise value, a reduction, a scan, a sort or one result of a product
    copy,     // writes a value that another task provides, or that has no need of one
    scatter,  // into a placement that already holds the base
    call,
  };
  Kind kind;
  ir::NodeId node;
  ir::ValueId value = -1;
  Placement placement;      // where the value goes if it is stored; a call has none
  bool must_store = false;  // it is stored even if only its own group reads it
  std::string copy_reason;

  std::vector<Placement> operands;   // of a product (left, right, ends of segments) or a call
  std::vector<ir::ValueId> sources;  // the provided values that it reads
  std::vector<int> reads;            // the tasks that provide those and the operands
  std::vector<int> after;  // tasks that must be over first, though it reads nothing of theirs
};

// Which operand of a product.
enum class Side { left, right };

// How a value comes to be in memory.
struct Provider {
  Placement placement;
  std::vector<int> tasks;  // once these are over, all of it is written; none for an input
  int computed_by = -1;    // the one task that computes it, which fused readers need not wait for
};

// A copy into an updated input, made when all else is over.
struct WriteBack {
  Placement from, to;
  std::string reason;
};

struct TaskGraph {
  const ir::Graph* graph;
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<std::optional<Provider>> providers;  // for each value
  std::vector<Placement> outputs;
  std::vector<WriteBack> write_backs;
  // For each value, a dense layout in the order that follows its operands' memory.
  std::vector<ir::Layout> natural_layouts;

  // Whether pointwise readers get the value from a task or from memory rather than computing it.
  // They look through a store, to the value that it holds.
  bool is_provided(ir::ValueId value) const {
    return providers[value] && graph->producer(value).as<ir::Store>() == nullptr;
  }

  const ir::Node& node_of(int task) const { return graph->node(tasks[task].node); }

  // Whether the task computes a node of this kind.
  template <class Operation>
  const Operation* computes(int task) const {
    return tasks[task].kind == Task::Kind::compute ? node_of(task).as<Operation>() : nullptr;
  }

  // Whether the task gives a matrix's column sums over each block of its rows.
  bool sums_row_blocks(int task) const;

  // The values that a task evaluates element by element. Of a product, only any scales: the left
  // operand's, then the right one's. None for a call.
  std::vector<ir::ValueId> evaluated_by(int task) const;

  // For the task of a product: the operand's value, its place, and the tasks that put it there.
  ir::ValueId operand_value(int product, Side side) const;
  const Placement& operand_placement(int product, Side side) const;
  std::vector<int> operand_writers(int product, Side side) const;
  bool are_siblings(int product, int other) const {
    return tasks[product].node == tasks[other].node;
  }

  int add_scratch(ir::ValueId value, const ir::Layout& layout);
  // Makes the value a task of its own, to be stored at `placement` if anything needs that.
  int add_compute_task(ir::ValueId value, const Placement& placement);

  // Fills in `sources` and `reads`, and orders readers of an input before those that update it.
  void link();

  // These say why `task` has `earlier` in its `after`, where the two may share a kernel all the
  // same. Both write pieces of one concatenation, whose readers wait only for `task`.
  bool stands_for_piece(int task, int earlier) const;
  // `task` updates an input from its first element on, and `earlier` reads the old value. One loop
  // may do both if it reads each element where it writes it.
  bool overwrites_source(int task, int earlier) const;

  int alignment_of(const Placement& placement) const;
};

// Whether the node is a view that keeps every element, each once: a reshape or a permute.
bool is_rearrangement(const ir::Node& node);

// The axis that a scan or a sort goes along; none for any other node.
std::optional<int> ordered_axis(const ir::Node& node);

std::vector<ir::Layout> natural_layouts(const ir::Graph& graph);

}  // namespace rabbet::fusion
