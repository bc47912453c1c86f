// Cuts one product's columns and K into blocks, lays out the buffers that those need, and estimates
// their cost. Rows are cut for the whole kernel, in product_plan.cpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "support/refusable.h"
#include "targets/cpu/product_chain.h"

namespace rabbet::cpu {

enum class Method {
  // Vectors run along the columns. The right operand is packed block by block.
  packed,
  // The same, with the right operand read where it lies, a few of its rows at a time.
  streamed,
  // Vectors run along the rows. The left operand is packed once for all parts, the right is
  // broadcast from where it lies, and the results are transposed back.
  swapped,
  // Vectors run along K in both operands.
  dot,
  // As `packed`, but each lane multiplies two values of K, of bf16 or i8.
  paired,
  // Likewise four values of i8.
  quads,
  // As `packed`, for a right operand that lies in panels already.
  prepacked,
};

// The values of K that one lane multiplies at once.
inline std::int64_t k_in_lane(Method method) {
  return method == Method::quads ? 4 : (method == Method::paired ? 2 : 1);
}

struct Blocking {
  std::string_view name;
  Method method;
  std::int64_t rows, columns;  // the most in one block of results, unless its groups are larger
  std::int64_t k;              // the most for one multiplication of four-byte elements
};

// How a thread runs one product.
struct ProductPlan {
  Method method;
  std::int64_t element_bytes, lanes, panel_width;  // in the compute type
  bool packs_left;

  // For each part, the width of a *band*: the columns whose accumulators are held at one time.
  std::vector<std::int64_t> band_columns;
  std::int64_t step_columns, step_k;  // of one multiplication

  // A thread's buffers, in elements. They follow one another in this order. The first is where the
  // link before this product yields its left operand, or an operand program its bytes.
  std::int64_t chained_size, left_size, right_size, transposed_size, accumulators_size;
  std::int64_t accumulator_stride, member_stride;

  std::int64_t thread_bytes() const {
    return (chained_size + left_size + right_size + transposed_size + accumulators_size) *
           element_bytes;
  }

  // Whether a computed right operand is multiplied in registers, and so never packed.
  bool computes_in_registers() const { return method == Method::dot || method == Method::streamed; }

  // The stride of a buffer's rows. The extra vector keeps them from sharing cache sets.
  std::int64_t padded(std::int64_t columns) const { return round_up(columns, lanes) + lanes; }

  // The stride of the rows of each panel, when this many columns are packed.
  std::int64_t panel_stride(std::int64_t columns) const {
    return std::min(panel_width, round_up(columns, lanes));
  }
};

// Why the blocking cannot multiply the product's operands, if it cannot.
std::optional<Refused> check_operands(const ProductChain& chain, const ChainProduct& product,
                                      const Blocking& blocking, const Machine& machine);

// In the functions below, `rows` are those of one work item.
class ProductBlocks {
 public:
  // It refers to its arguments.
  ProductBlocks(const ProductChain& chain, const ChainProduct& product, const Blocking& blocking,
                const Machine& machine);

  // Cuts each part into bands of at most this many columns, or else the fewest that keep groups and
  // vectors whole. Returns the widest band.
  std::int64_t cut_columns(std::int64_t most);
  // Gives the one part a band of just this width.
  void set_band(std::int64_t columns) { plan_.band_columns = {columns}; }
  std::int64_t widest_band() const;
  std::int64_t band_count() const;

  std::int64_t accumulator_bytes(std::int64_t rows, std::int64_t columns) const {
    return rows * columns * members_ * plan_.element_bytes;
  }

  // For the whole product and its programs on one core, if each block of the left operand is packed
  // by this many threads.
  double cycles(std::int64_t rows, std::int64_t left_packings) const;

  ProductPlan plan(std::int64_t rows) const;

 private:
  bool along_columns() const {
    return plan_.method != Method::swapped && plan_.method != Method::dot;
  }
  bool is_shallow() const { return plan_.method == Method::swapped && plan_.step_k >= product_->k; }

  double multiply_cycles(std::int64_t rows) const;
  double right_element_cycles(const ChainOperand& right, std::int64_t rows) const;

  const ProductChain* chain_;
  const ChainProduct* product_;
  const Blocking* blocking_;
  bool converts_;                           // stored operands are narrower than the compute type
  bool computes_right_ = false;             // some right operand has a program
  std::int64_t members_ = 1;                // of the part that has most
  std::vector<std::int64_t> column_units_;  // for each part, what its bands are multiples of
  ProductPlan plan_{};
};

}  // namespace rabbet::cpu
