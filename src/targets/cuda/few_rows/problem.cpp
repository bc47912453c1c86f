#include "targets/cuda/few_rows/problem.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/few_rows/config.h"
#include "emit/emit.h"
#include "support/size_trace.h"
#include "targets/cuda/skeleton.h"

namespace rabbet::cuda {
namespace {

using few_rows::vector_length;

constexpr int most_rows = 64;
constexpr std::int64_t longest_extent = 1 << 30;

// Whether each line of the matrix is contiguous and starts on a multiple of 16 bytes.
bool has_aligned_lines(const ir::Kernel& kernel, const ir::Matrix& matrix, bool lines_are_rows,
                       const Size& lines) {
  const Size& along = lines_are_rows ? matrix.column_stride : matrix.row_stride;
  const Size& between = lines_are_rows ? matrix.row_stride : matrix.column_stride;
  const ir::KernelBuffer& buffer = kernel.buffers[matrix.buffer];
  const auto is_aligned = [&](const Size& size) {
    return size * byte_size(buffer.dtype) % 16 == 0;
  };
  return !buffer.by_value && buffer.alignment == 16 && along == 1 && is_aligned(matrix.offset) &&
         (lines == 1 || is_aligned(between)) &&
         (kernel.parts.front().program.batch == 1 || is_aligned(matrix.batch_stride));
}

bool rights_have_aligned_lines(const ir::Kernel& kernel, bool right_k_major) {
  return std::ranges::all_of(kernel.parts, [&](const ir::Part& part) {
    const Size& lines = right_k_major ? part.program.columns : kernel.product->k;
    return std::ranges::all_of(ir::right_matrices(part), [&](const ir::Matrix& right) {
      return has_aligned_lines(kernel, right, !right_k_major, lines);
    });
  });
}

// The span of columns that must lie in one tile, and the multiple at which such spans start.
std::int64_t whole_span(const ir::Program& program) {
  const std::int64_t group = program.grouping ? program.grouping->size.value() : 1;
  return std::lcm(group, std::max<std::int64_t>(2 * ir::partner_distance(program), 1));
}

// Elements of the product's operands, in the kernel's units.
Size in_halfwords(const ir::Kernel& kernel, const Size& elements) {
  return byte_size(kernel.product->dtype) == 1 ? elements / 2 : elements;
}

// The words of a few_rows::Operand.
void append_operand(std::vector<Size>& words, const ir::Kernel& kernel, const ir::Matrix& matrix,
                    bool lines_are_rows) {
  words.emplace_back(1 + matrix.buffer);
  for (const Size& elements : {matrix.offset, matrix.batch_stride,
                               lines_are_rows ? matrix.row_stride : matrix.column_stride}) {
    words.push_back(in_halfwords(kernel, elements));
  }
}

constexpr std::size_t words_of_operand = 4;
static_assert(sizeof(few_rows::Operand) == 8 * words_of_operand &&
              sizeof(few_rows::CommonOperands) == 8 * (4 + words_of_operand) &&
              sizeof(few_rows::PartColumns) == 16);

}  // namespace

Size few_rows_k(const ir::Kernel& kernel) {
  return in_halfwords(kernel, kernel.product->k);
}

Refusable<FewRowsProblem> few_rows_problem(const ir::Kernel& kernel) {
  const ir::Product& product = *kernel.product;
  const Size& rows = kernel.parts.front().program.rows;
  if (rows > most_rows) {
    return refuse("{} rows are more than the {} of a few-rows product", SizeTrace::peek(rows),
                  most_rows);
  }
  if (!kernel.parts.front().side_products.empty()) {
    return refuse("a few-rows product has one left operand");
  }
  if (std::ranges::any_of(kernel.parts,
                          [](const ir::Part& part) { return part.operand_loop.has_value(); })) {
    return refuse("a few-rows product sums no operand");
  }
  if (byte_size(product.dtype) > 2) {
    return refuse("a few-rows product takes operands of 8 or 16 bits, not {}",
                  name_of(product.dtype));
  }
  if (product.left.as<ir::Matrix>() == nullptr) {
    return refuse("a few-rows product does not compute its left operand");
  }
  if (!has_aligned_lines(kernel, product.left.matrix(), true, rows)) {
    return refuse("the rows of the left operand are not contiguous and aligned to 16 bytes");
  }
  FewRowsProblem problem{.members = 1, .computed = find_computed_operands(kernel)};
  const std::optional<ComputedSide>& computed = problem.computed.right;
  problem.right_k_major = computed ? computed->k_major : rights_have_aligned_lines(kernel, true);
  if (byte_size(product.dtype) == 1 && (!problem.right_k_major || product.k % 2 != 0)) {
    return refuse("operands of 8 bits must have aligned lines along K, of an even length");
  }
  if (!computed && !problem.right_k_major && !rights_have_aligned_lines(kernel, false)) {
    return refuse("the right operands are not contiguous along one axis and aligned to 16 bytes");
  }
  for (const ir::Part& part : kernel.parts) {
    problem.members = std::max(problem.members, static_cast<int>(part.rights.size()));
    if (max(part.program.columns, product.k) > longest_extent) {
      return refuse("a few-rows product has at most 2^30 columns, and as long a K");
    }
  }
  return problem;
}

Refusable<TileFit> fit_tile(const ir::Kernel& kernel, int columns) {
  std::int64_t span = 1;
  for (const ir::Part& part : kernel.parts) {
    const ir::Program& program = part.program;
    if (program.grouping && program.grouping->axis == ir::Axis::row) {
      return refuse("a few-rows product does not reduce over its rows");
    }
    span = program.columns <= columns ? span : std::lcm(span, whole_span(program));
  }
  if (span > columns) {
    return refuse("groups of {} columns do not fit a tile of {}", span, columns);
  }
  const int used = columns % span == 0 ? columns : static_cast<int>(span);
  TileFit fit{.used_columns = used, .width = std::max(columns / epilogue::warp_threads, 4)};
  const auto suits = [&](const ir::Part& part) {
    return emit::is_legal_width(part.program, fit.width);
  };
  while (fit.width > 1 && !std::ranges::all_of(kernel.parts, suits)) {
    fit.width /= 2;
  }
  if (fit.width * epilogue::warp_threads < columns || used % vector_length != 0) {
    return refuse("groups of {} columns do not suit a tile of {}", span, columns);
  }
  for (const ir::Part& part : kernel.parts) {
    const ir::Program& program = part.program;
    const std::int64_t group = program.grouping ? program.grouping->size.value() : fit.width;
    const bool fills_tile = group == used || (group >= program.columns && program.columns <= used);
    if ((!fills_tile && !std::has_single_bit(static_cast<std::uint64_t>(group))) ||
        (program.columns > used && used % whole_span(program) != 0)) {
      return refuse("groups of {} columns do not divide a tile of {}", group, used);
    }
    fit.group_columns.push_back(static_cast<int>(fills_tile ? columns : group));
  }
  return fit;
}

std::vector<Size> operand_words(const ir::Kernel& kernel, const FewRowsProblem& problem,
                                int used_columns, int prefetched_k_blocks) {
  std::vector<Size> parts;
  Size tiles = 0;
  for (const ir::Part& part : kernel.parts) {
    parts.insert(parts.end(), {tiles, part.program.columns});
    tiles = tiles + ceil_div(part.program.columns, used_columns);
    const auto stored =
        problem.computed.right ? std::vector<ir::Matrix>() : ir::right_matrices(part);
    for (const ir::Matrix& right : stored) {
      append_operand(parts, kernel, right, !problem.right_k_major);
    }
    parts.resize(parts.size() + (problem.members - stored.size()) * words_of_operand);
  }
  std::vector<Size> words{kernel.parts.front().program.rows, few_rows_k(kernel), tiles,
                          prefetched_k_blocks};
  append_operand(words, kernel, kernel.product->left.matrix(), true);
  words.insert(words.end(), parts.begin(), parts.end());
  return words;
}

}  // namespace rabbet::cuda
