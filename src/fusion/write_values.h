// Makes the tasks that put a value in a given place, with no copy where its producers can write
// there.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "fusion/tasks.h"

namespace rabbet::fusion {

class ValueWriter {
 public:
  ValueWriter(TaskGraph& tasks, bool assemble_concats);

  // Returns the tasks that write there. `reason` is what the report says if that takes a copy.
  std::vector<int> write(ir::ValueId value, const Placement& placement, const std::string& reason);

  // A dense scratch buffer for the value.
  Placement new_scratch(ir::ValueId value);

  // The place of a provided value, or of views of one that strides can describe.
  std::optional<Placement> locate(ir::ValueId value) const;

  bool has_one_user(ir::ValueId value) const { return use_counts_[value] == 1; }

  // Whether the value is a concatenation that no kernel should compute by picking among its pieces.
  bool has_many_pieces(ir::ValueId value) const;

 private:
  // How long a value stays in its placement. A scatter overwrites its base, so only a value that
  // nothing else reads may be computed straight into the scatter's placement.
  enum class Lifetime { lasting, overwritten };

  struct Request {
    ir::ValueId value;
    Placement placement;
    Lifetime lifetime;
  };

  // A scatter whose base, or a concatenation whose pieces, are being written into its placement.
  struct Assembly {
    Request whole;
    std::size_t next_operand = 0;
    Size next_start = 0;  // on a concatenation's axis
    std::vector<int> writers;
  };

  // These return the tasks that they have completed a value with. They return none if they have
  // only opened an assembly.
  std::vector<int> start(const Request& request, const std::string& reason);
  std::vector<int> continue_scatter();
  std::vector<int> continue_concat();

  // The same request for the value under any reshapes and permutes, if that can take the placement.
  std::optional<Request> before_rearrangements(Request request) const;
  // Makes one of the tasks wait for all the others, and returns it.
  int order_last(const std::vector<int>& writers);

  bool is_in_place(ir::ValueId value, const Placement& placement) const;
  bool is_worth_assembling(ir::ValueId concat, const Placement& placement) const;

  TaskGraph& tasks_;
  const ir::Graph& graph_;
  bool assemble_concats_;
  // For each value.
  std::vector<int> use_counts_;
  std::vector<int> nested_pieces_;  // through concatenations of concatenations; it saturates
  // From a product or a reduction, in maps and rearrangements; it saturates.
  std::vector<int> kernel_distance_;
  // The open assemblies, innermost last. They nest as deep as the graph is long, so recursion would
  // not do.
  std::vector<Assembly> assemblies_;
  mutable std::unordered_map<ir::ValueId, Placement> located_;  // views, whose places never change
};

// Whether a BLAS can take these [batch, rows, columns] strides as they are.
bool is_dense_matrix(const ir::Layout& layout);

}  // namespace rabbet::fusion
