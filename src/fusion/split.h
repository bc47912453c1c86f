// Splits one region into kernels, by a rule that says how much may be fused.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fusion/region.h"
#include "ir/kernel.h"
#include "support/refusable.h"

namespace rabbet::fusion {

// How much of what follows a product goes into its kernel. Each takes in those before it.
enum class Epilogue { none, bias, pointwise, reductions };

// What a product reads in place. Any other operand is copied first.
enum class Operands {
  strided,
  dense,    // as a BLAS takes them
  aligned,  // dense, with long 16-bit lines starting on 16 bytes, and 8-bit ones too, along K
  k_major,  // aligned, short lines too, and with f32 lines along K, as a GPU's tiled GEMM needs
};

struct SplitRule {
  Epilogue epilogue = Epilogue::reductions;
  bool siblings_apart = false;
  Operands operands = Operands::strided;
  // The forms that kernels may have. With none, a computed operand is stored before its product,
  // and segments are padded (pad_segments.h).
  std::vector<ir::Form> forms;
  // If positive, reductions wider than this leave one partial result for each block of this many
  // elements, and a second kernel finishes them.
  std::int64_t block = 0;
  // If more than 1, the product's K is cut into this many pieces (split_k.h). Not with a `block`.
  std::int64_t k_pieces = 1;
  // Whether products of 8 bits are multiplied in wider floats (ir/widen_products.h).
  bool widened = false;
  // Whether loop kernels run the products (ir/products_as_sums.h).
  bool as_sums = false;
  // Whether a product reads what it adds before it writes, so that both may lie in one place.
  bool adds_in_place = true;
};

// Names the first of the `needed` forms that is not among those that a target `runs`.
std::optional<Refused> check_forms(const std::vector<ir::Form>& needed,
                                   const std::vector<ir::Form>& runs);

// Whether a library has an epilogue for the kernel's program. It must accept a product that is just
// stored in a dense matrix.
using LibraryAccepts = std::function<bool(const ir::Kernel&)>;

struct SplitKernel {
  ir::Kernel kernel;
  // For each buffer of the kernel: the region's inputs count first, then its outputs, then the
  // split's temporaries.
  std::vector<int> buffers;
  std::vector<int> origins;
  std::string copy_reason;  // set if the kernel only copies
};

struct Split {
  std::vector<SplitKernel> kernels;  // in the order in which they run
  std::vector<Size> temporary_bytes;
};

// Refuses only a `block` or `k_pieces` that does not apply to the region. If `accepts` is set, a
// product's kernel grows only into kernels that it accepts.
Refusable<Split> split_region(const Region& region, const SplitRule& rule,
                              const LibraryAccepts& accepts = {});

}  // namespace rabbet::fusion
