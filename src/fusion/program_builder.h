// Appends instructions to a scalar program, each only once, and applies the rules of precision.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/kernel.h"

namespace rabbet::fusion {

class ProgramBuilder {
 public:
  explicit ProgramBuilder(ir::Program& program) : program_(program) {}

  int constant(DType dtype, const ir::Scalar& value);
  int position(const ir::Index& index);
  int load(int buffer, DType dtype, const ir::Index& offset);
  int accumulator(int member, DType dtype);
  int partner(int operand, std::int64_t distance);
  int reduce(ReduceKind kind, std::vector<int> operands);
  int scan(ScanKind kind, int operand);
  int argsort(int operand, DType key, bool descending);  // rounds the operand to `key`
  void store(int buffer, DType dtype, const ir::Index& offset, int value, ir::scalar::Store how);
  void yield(int value, DType dtype);

  // Until the matching `pop_mask`, loads read and faults are raised only where the position is at
  // least `start` and, if there is an `end`, below that.
  struct Mask {
    ir::Index position;
    Size start;
    std::optional<Size> end;
  };
  void push_mask(Mask mask) { masks_.push_back(std::move(mask)); }
  void pop_mask() { masks_.pop_back(); }

  // A graph's `Map`, with its rounding and its faults. `operand_dtype` is the graph's dtype of the
  // last operand.
  int map(MapOp op, DType dtype, DType operand_dtype, std::vector<int> operands);
  int cast(int operand, DType dtype);
  int less_than(const ir::Index& index, const Size& limit);
  int select(int condition, int if_true, int if_false);

  // The i64 `index` as a coordinate: outside [0, extent) it is a fault, and reads element 0.
  ir::Index coordinate(int index, const Size& extent);

  DType type_of(int instruction) const;

 private:
  int append(ir::Instruction instruction);
  int apply(MapOp op, DType dtype, std::vector<int> operands);
  // Where all the masks hold. Nothing if there is none.
  std::optional<int> inside_masks();
  void require(ir::Fault fault, int condition);
  int checked_index(int index, int extent);
  int compare(MapOp op, DType operand_dtype, std::vector<int> operands);
  bool is_constant(int instruction, bool (*test)(double)) const;

  ir::Program& program_;
  std::vector<Mask> masks_;
};

}  // namespace rabbet::fusion
