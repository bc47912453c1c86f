// The kernel form: what one launch computes, as every target receives it.
//
// A kernel is a scalar program over a [batch, rows, columns] space, with or without a matrix
// product in front. Each operand of the product is a stored matrix or a scalar program of its own,
// and the left one may instead come from an earlier product, which makes the kernel a chain.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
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

// A program's *reduction groups*, which all its reductions, scans and sorts run over: `size`
// consecutive columns of one row, or `size` consecutive rows of one column. Groups start at
// multiples of `size`; the last may be short.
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

// The value of an `Index` at this point of the space, as an i64. A target may make it an i32.
struct Position {
  Index index;
};

// A masked load takes a boolean as its first operand. Where that is false the result is 0, no
// memory is read, and the offset may lie past the buffer's end. Only operand programs have these.
struct Load {
  int access;
  bool masked = false;
};

// This element of a product of the part. `member` counts its right operands, then its side
// products.
struct Accumulator {
  int member;
};

// A scalar operation, never `convert` or `checked_index`. A `cast` rounds to the instruction's
// dtype.
struct Apply {
  MapOp op;
};

// Reduces its operand over the element's reduction group. An argmax or argmin takes the element's
// position as a second operand.
struct Reduce {
  ReduceKind kind;
};

// The running total of its operand over the element's reduction group, from the group's first
// element up to this one. Only loop kernels have these.
struct Scan {
  ScanKind kind;
};

// The column of the element that comes to this column when the row is sorted by the operand, as a
// graph's `Argsort` orders it. The operand holds values of the dtype `key` exactly. Only a loop
// kernel whose groups are whole rows may sort, and only once.
struct Argsort {
  DType key;
  bool descending;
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
  bool accumulate = false;  // combines with what is there; several elements may share an offset
  ReduceKind kind = ReduceKind::sum;  // of the accumulation; none that gives an index
  // If positive, it stores *column sums*: once for each block of this many rows, the sum of their
  // elements in the column. Only a loop kernel whose groups are whole rows has these, all with one
  // size of block, and it has no scan or sort.
  std::int64_t summed_rows = 0;
};

// Hands its operand, rounded to the instruction's dtype, to whatever the program is computed for.
// It is the last instruction of an operand program, of a link's program and of a block mask's, and
// appears nowhere else, but a link ends in one more for each side product after it. Its dtype is
// that of the product that it feeds, or boolean in a block mask.
struct Yield {};

// The online softmax, in a link's program that has no reduction groups. A target walks each row's
// columns in blocks of any size, and carries these totals from block to block.
//
// `max` gives m, the maximum of its operand over this block and those before, or 0 while that is
// -inf. A program has at most one. `sum` adds its operand up over the row, and is read only through
// `Carried`. What the program yields and what it sums must be proportional to exp(-m), and nothing
// that it stores may depend on m. When the maximum grows from a to b, the target multiplies the
// sums and the next product's accumulators by exp(a - b), which is 0 if a is -inf.
struct Running {
  ReduceKind kind;  // max or sum
};

// This row's final total of the `Running` at `instruction` in the program of the link just before
// this product. The maximum of a row with nothing but -inf is -inf here.
struct Carried {
  int instruction;
};

}  // namespace scalar

// Results have the compute type of `dtype`, which is narrower only on loads, stores, yields and
// casts.
struct Instruction {
  std::variant<scalar::Constant, scalar::Position, scalar::Load, scalar::Accumulator, scalar::Apply,
               scalar::Reduce, scalar::Partner, scalar::Require, scalar::Store, scalar::Yield,
               scalar::Running, scalar::Carried, scalar::Scan, scalar::Argsort>
      operation;
  DType dtype;
  std::vector<int> operands;  // earlier instructions; for an access, its data variables come last

  template <class T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
};

// Whether the instruction applies this scalar operation.
bool applies(const Instruction& instruction, MapOp op);

// The value of a float constant; nothing for any other instruction.
std::optional<double> number_of(const Instruction& instruction);

// What is computed at each point of a [batch, rows, columns] space. No extent is 0.
//
// In a loop kernel, reductions along columns have batch 1, and a group is the whole row (or
// column) unless another kernel finishes the reduction. Columns follow memory where they can, and
// in a transposing pointwise program the transposed accesses are contiguous along rows.
struct Program {
  Size batch = 1, rows = 1, columns = 1;
  std::optional<Grouping> grouping;
  std::vector<Access> accesses;
  std::vector<Instruction> instructions;
};

// A matrix in memory, in elements. Any stride is possible, 0 included.
struct Matrix {
  int buffer;
  Size offset, batch_stride, row_stride, column_stride;
};

// The left operand that the link just before this product yields.
struct Chained {};

// The windows of an image in memory.
struct ImageWindows {
  Windows windows;
  Layout image;  // [N, H, W, C], in the buffer of the operand program's one access
};

// An operand of a product: [batch, rows, K] on the left and [batch, K, columns] on the right.
//
// A stored matrix has the product's dtype. An *operand program* runs over exactly the operand's
// space, so K is its columns on the left and its rows on the right. It holds only `Constant`,
// `Position`, `Load`, `Apply`, `Require` and the final `Yield`. A target may evaluate a point any
// number of times, and pads a partial tile of K with zeros, never with the program's values.
struct Operand {
  std::variant<Matrix, Program, Chained> source;
  // Set if it is a left operand whose program yields just these. A target may read them its own
  // way.
  std::optional<ImageWindows> windows;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&source);
  }
  // Only for an operand that is a stored matrix.
  const Matrix& matrix() const { return std::get<Matrix>(source); }
};

// Chooses on the device which blocks of a [batch, R, C] space are visited. The program runs over
// [batch, ceil(R / rows), ceil(C / columns)], holds what an operand program may, and yields true
// for a block to visit: from its position, or from a small tensor. The choice is exact, so a target
// whose tile covers blocks of both kinds has to mask the elements of those that are not visited.
struct BlockMask {
  Size rows, columns;  // of one block
  Program program;
};

// The segments of a product, as a graph's `Contract` has them. The left operand has one batch.
// Along rows so do the parts, and the right operands have one for each segment. Along K it is the
// other way round. Such a kernel has no links, side products or block masks.
struct Segments {
  Segmented along;
  int buffer;  // holds the i32 ends side by side, from `offset` on
  Size offset, count;
};

// One matrix product (GEMM), apart from its right operands, which belong to the parts.
struct Product {
  Operand left;
  // That both operands are multiplied in, but fp8 right operands may all have the other fp8 dtype.
  // The accumulators have its `accumulator_type` (ir/products.h).
  DType dtype;
  Size k;
  // Over the left operand's [batch, rows, K]: the blocks of K that each row's sums take in. The
  // other terms are left out, whatever the operands hold there, and so are a link's points there:
  // they store nothing, raise no fault and count in no running total.
  std::optional<BlockMask> visited_k;
  // As in a graph's Contract. The scales are operand programs that yield f32: this one over
  // [batch, rows, blocks of K], and the parts' over [batch, blocks of K, columns]. A product of
  // 8 bits is in no chain and has no side products.
  bool fast_accumulation = false;
  std::optional<Program> left_scales;
  std::optional<Segments> segments;
};

// A product that meets a part's others in its program, but has a left operand of its own. It has
// their dtype. After a link it is chained too, and takes the link's next yield.
struct SideProduct {
  Operand left, right;
  Size k;
};

// A loop over a stored operand of a part that has one right operand, which the product's kernel
// runs while it has the operand at hand. Its rows are K, and its columns the operand's other axis,
// whose stride is 1. At each point it only loads that element and sums it down the whole column.
struct OperandLoop {
  bool over_left;
  Program program;
};

// A program with the right operands whose accumulators it reads; after a product it is the
// epilogue. Several right operands in one part are called *joined*.
struct Part {
  std::vector<Operand> rights;
  Program program;
  // Over the program's space: points that are not visited store nothing and raise no fault. Not
  // for a link, and not with reduction groups or partners.
  std::optional<BlockMask> visited_tiles;
  std::vector<SideProduct> side_products;
  std::vector<Program> right_scales;  // one for each right operand, if the product has scales
  std::optional<OperandLoop> operand_loop;
};

// A product of a chain other than the last. Its program runs over the kernel's batch and rows and
// over the next product's K as columns, and yields that product's left operand, which never reaches
// memory. Otherwise it is a program like any that follows a product: it may store (without
// accumulating), read partners and have reduction groups, along columns only. A target may take the
// columns in any blocks that keep groups and partners together, and may evaluate a block again.
struct Link {
  Product product;
  Part part;
};

// A loop kernel has no product. Its parts have spaces of their own and may run in any order, so
// none touches an element that another writes. A product's parts stand *side by side*: they share
// the batch and the rows, and each has columns of its own. No operand program or link reads memory
// that the kernel writes.
struct Kernel {
  std::string name;  // an identifier that tells what it does, such as "product_add_erf"
  std::vector<KernelBuffer> buffers;
  std::optional<Product> product;  // the last of a chain
  std::vector<Part> parts;
  // The products that come before it, first to last. Every product after the first link has a
  // `Chained` left operand, and no other operand is `Chained`.
  std::vector<Link> links;
};

// What a kernel may have beyond one product of stored matrices and the programs that follow it.
enum class Form {
  operand_program,  // masked loads included
  chain,
  reducing_link,   // a link with reduction groups or partners
  online_softmax,  // `Running` and `Carried`
  block_mask,
  scan,
  sort,
  loop_parts,  // a loop kernel with several parts
  side_products,
  // Only the operand programs that save traffic, for a target that reads stored operands in place.
  // `forms_of` does not tell those from others.
  saving_operand_program,
  segments,
  column_sums,
  operand_loop,
  windows,  // such an operand does not count as `operand_program`
  // Beside `chain`, limits it to the chains that a GPU keeps in registers (fusion/narrow_chains.h).
  // `forms_of` does not tell those from others.
  narrow_chain,
};

// The most columns of a program with column sums, which a GPU keeps in registers.
inline constexpr std::int64_t longest_summed_row = 8192;

// The most casts, additions and multiplications after an integer code's cast to 16 bits that a
// target may carry out in 16 bits. For that many, lowering keeps the cast to f32 where eager
// widens.
inline constexpr int most_dequantizing_steps = 4;

// The forms that the kernel has, each once.
std::vector<Form> forms_of(const Kernel& kernel);

// The form's name as a message gives it, such as "a chain of products".
std::string_view name_of(Form form);

// Every program of the kernel. Those of `kernel.parts` come first, in their order. The scales come
// last: the left operand's, then those of each part.
std::vector<const Program*> programs_of(const Kernel& kernel);
std::vector<Program*> programs_of(Kernel& kernel);

// Every operand of the kernel: for each product from first to last, its left, its rights, and those
// of its side products.
std::vector<const Operand*> operands_of(const Kernel& kernel);

// The dtype of the right operands of the kernel's last product.
DType right_dtype(const Kernel& kernel);

// The right operands of a part whose operands are all stored.
std::vector<Matrix> right_matrices(const Part& part);

// The batches of the left and of the right operands of a product whose parts have `batch`.
Size left_batches(const Product& product, const Size& batch);
Size right_batches(const Product& product, const Size& batch);

// Whether the program has an instruction of this kind.
template <class Operation>
bool has(const Program& program) {
  return std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    return instruction.as<Operation>() != nullptr;
  });
}

// The distance of the program's `Partner` reads, or 0 if it has none.
std::int64_t partner_distance(const Program& program);

// The rows in each block of the program's column sums, or 0 if it has none.
std::int64_t summed_rows(const Program& program);

// For each instruction, whether it gives every element of a group the same value. All false for a
// program without groups.
std::vector<bool> same_across_group(const Program& program);

// Whether the program may store where it loads, if both have one offset. It must take one sweep, or
// a later one could load what an earlier one has stored.
bool may_store_over_loads(const Program& program);

// The bytes that the kernel must move at the least: each buffer once. For estimates only.
std::int64_t least_traffic(const Kernel& kernel);

// An access as a strided matrix, if its offset is linear in the three coordinates.
std::optional<Matrix> as_matrix(const Access& access);

}  // namespace rabbet::ir
