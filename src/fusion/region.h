// Cuts a graph into regions and host calls, and gives every stored value a place in a buffer.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/kernel.h"
#include "ir/layout.h"

namespace rabbet::fusion {

struct Buffer {
  enum class Kind {
    input,        // `value` is the graph's input
    allocation,   // from the host's allocator, since it outlives the run or a call may alias it
    scratch,      // lives in the arena
    call_result,  // `value` is the call's result
  };
  Kind kind;
  ir::ValueId value;  // the value that fills it
  DType dtype;
  ir::Layout layout;  // of that value, at offset 0
  int alignment = 16;
  bool on_host = false;
};

// Where a value lies.
struct Placement {
  int buffer;
  ir::Layout layout;
};

struct Refusal {
  std::vector<int> origins;  // in the whole graph's table
  std::string reason;
};

// An output of a region that is written over one of its inputs. Both start at the same address.
struct Overwrite {
  int output, input;
};

// A piece of the graph as a graph of its own. Its inputs carry their layouts, and its outputs are
// stores, which are the output spec. It updates an input only by scattering into it.
// Names and origins aside, equal regions print as equal text; nodes keep their origin numbers, but
// the table stays with the whole graph.
struct Region {
  ir::Graph graph;
  std::vector<int> output_alignments;  // in bytes, counted up to 16
  // Those whose input is read for other outputs too, so that the order of kernels matters.
  std::vector<Overwrite> overwrites;
  // Whether it is many independent loops (bundle_loops.h). Any other region is connected.
  bool is_bundle = false;
};

struct RegionStep {
  Region region;
  // The region's buffers: its inputs, then its outputs. Each starts at its layout's offset.
  std::vector<Placement> bindings;
  std::string copy_reason;  // set if the region only copies
};

struct CallStep {
  ir::NodeId node;
  std::vector<Placement> operands;
  std::vector<int> results;  // buffers
};

struct Schedule {
  std::vector<Buffer> buffers;  // the graph's inputs come first, in order
  std::vector<std::variant<RegionStep, CallStep>> steps;
  std::vector<Placement> outputs;
  std::vector<Refusal> refusals;
};

// The graph has concrete sizes, stored outputs and no dead nodes, and nothing computes with an
// empty tensor. `inputs_overlap` says that an updated input may share memory with another input.
// A region takes in what computes its product's operands only through the given `forms`.
Schedule form_regions(const ir::Graph& graph, bool inputs_overlap = false,
                      const std::vector<ir::Form>& forms = {});

// The two halves of `form_regions`, for a caller that wants to see the tasks. The partition, which
// partition.h defines, refers to the graph.
struct Partition;
Partition partition_graph(const ir::Graph& graph, bool inputs_overlap = false,
                          const std::vector<ir::Form>& forms = {});
Schedule extract_regions(const Partition& cut);

}  // namespace rabbet::fusion
