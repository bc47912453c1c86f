// What one launch computes, in the form that every target receives.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/index.h"

namespace rabbet::ir {

struct KernelBuffer {
  DType dtype;
  Size elements;          // how far the kernel may reach from the buffer's address
  int alignment = 16;     // of that address in bytes, counted up to 16
  bool by_value = false;  // one element in CPU memory, passed as an argument
};

// One load or store. A kernel reads what it also writes only at the element being written.
struct Access {
  int buffer;
  Index offset;  // in elements
  bool is_store = false;
};

enum class Axis { row, column };

// A program's reductions all run over the same groups: `size` consecutive columns of one row, or
// `size` consecutive rows of one column. Groups start at multiples of `size`; the last may be
// short.
struct Grouping {
  Axis axis;
  Size size;
  bool operator==(const Grouping&) const = default;
};

enum class Fault { none, index_out_of_range, division_by_zero };

namespace scalar {

struct Constant {
  Scalar value;
};

// The value of an index.
struct Position {
  Index index;
};

struct Load {
  int access;
};

// This element of the product with right operand `member` of the part.
struct Accumulator {
  int member;
};

// Never `convert` or `checked_index`. A `cast` rounds to the instruction's dtype.
struct Apply {
  MapOp op;
};

// Over the element's group. An argmax or argmin takes the element's position as a second operand.
struct Reduce {
  ReduceKind kind;
};

// The operand at the element `distance` columns away, in the other half of the aligned block of
// 2 * distance columns. Only programs with a product have these, all with one distance.
struct Partner {
  std::int64_t distance;
};

// Raises the fault where the operand is false.
struct Require {
  Fault fault;
};

struct Store {
  int access;
  bool per_group = false;   // once for each group, not for each element
  bool accumulate = false;  // adds to what is there; several elements may share an offset
};

}  // namespace scalar

// Results have the compute type of `dtype`, which is narrower only on loads, stores and casts.
struct Instruction {
  std::variant<scalar::Constant, scalar::Position, scalar::Load, scalar::Accumulator, scalar::Apply,
               scalar::Reduce, scalar::Partner, scalar::Require, scalar::Store>
      operation;
  DType dtype;
  std::vector<int> operands;  // earlier instructions; for an access, its data variables come last

  template <class T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
};

// What is computed at each point of a [batch, rows, columns] space. No extent is 0.
//
// Without a product, reductions along columns have batch 1, and a group is the whole row (or
// column) unless another kernel finishes the reduction. Columns follow memory where they can, and
// in a transposing pointwise program the transposed accesses are contiguous along rows.
struct Program {
  Size batch = 1, rows = 1, columns = 1;
  std::optional<Grouping> grouping;
  std::vector<Access> accesses;
  std::vector<Instruction> instructions;
};

// An operand of a product, in elements: [batch, rows, depth] on the left and
// [batch, depth, columns] on the right. Any stride is possible, 0 included.
struct Matrix {
  int buffer;
  Size offset, batch_stride, row_stride, column_stride;
};

struct Product {
  Matrix left;
  DType dtype;  // of all operands; accumulators have its compute type
  Size depth;
};

// Several right operands in one part are *joined*: its program reads all their accumulators.
struct Part {
  std::vector<Matrix> rights;
  Program program;
};

// A loop kernel has no product and one part. A product's parts stand *side by side*: they share
// the batch and the rows, and each has columns of its own.
struct Kernel {
  std::string name;  // an identifier that tells what it does, such as "product_add_erf"
  std::vector<KernelBuffer> buffers;
  std::optional<Product> product;
  std::vector<Part> parts;
};

// 0 if the program reads no partner.
std::int64_t partner_distance(const Program& program);

// For each instruction, whether it gives every element of a group the same value. All false for a
// program without groups.
std::vector<bool> same_across_group(const Program& program);

// The bytes that the kernel must move at the least: each buffer once.
std::int64_t least_traffic(const Kernel& kernel);

// An access as a strided matrix, if its offset is linear in the three coordinates.
std::optional<Matrix> as_matrix(const Access& access);

}  // namespace rabbet::ir
