#include "targets/cuda/library/call.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include "ir/products.h"
#include "support/size_trace.h"
#include "targets/cuda/library/outer_scales.h"

namespace rabbet::cuda {
namespace {

constexpr std::int64_t longest_extent = std::numeric_limits<int>::max();

// Describes a matrix of `rows` by `columns` to BLAS, or with `flip` its transpose.
std::optional<BlasMatrix> place(const ir::Kernel& kernel, const ir::Matrix& matrix, Size rows,
                                Size columns, bool flip) {
  const ir::KernelBuffer& buffer = kernel.buffers[matrix.buffer];
  Size down = matrix.row_stride;
  Size across = matrix.column_stride;
  const auto transpose = [&] {
    std::swap(rows, columns);
    std::swap(down, across);
  };
  const auto is_column_major = [&] {
    return (rows == 1 || down == 1) && (columns == 1 || across >= rows);
  };
  if (flip) {
    transpose();
  }
  const bool transposed = !is_column_major();
  if (transposed) {
    transpose();
  }
  const Size leading = columns == 1 ? rows : across;
  if (!is_column_major() || buffer.by_value || max(leading, columns) > longest_extent) {
    return std::nullopt;
  }
  const std::int64_t bytes = byte_size(buffer.dtype);
  const bool is_batched = kernel.parts.front().program.batch > 1;
  const Size batch_stride = is_batched ? matrix.batch_stride : Size(0);
  const Size multiple = SizeTrace::gcd(matrix.offset, batch_stride) * bytes;
  return BlasMatrix{
      .buffer = matrix.buffer,
      .dtype = buffer.dtype,
      .offset_bytes = matrix.offset * bytes,
      .alignment = static_cast<int>(SizeTrace::gcd(multiple, buffer.alignment).value()),
      .rows = rows,
      .columns = columns,
      .leading = leading,
      .batch_stride = batch_stride,
      .transposed = transposed};
}

// A matrix of the output's shape, which must also have its dtype and its order in memory.
std::optional<BlasMatrix> place_like_output(const ir::Kernel& kernel, const ir::Matrix& matrix,
                                            const BlasOutputs& outputs) {
  const ir::Program& program = kernel.parts.front().program;
  const auto placed = place(kernel, matrix, program.rows, program.columns, outputs.is_row_major);
  return placed && !placed->transposed && placed->dtype == outputs.d.dtype ? placed : std::nullopt;
}

// The library's bias runs down the columns of D, and is the same for every batch.
std::optional<BlasMatrix> place_bias(const ir::Kernel& kernel, const ir::Matrix& bias,
                                     const BlasOutputs& outputs) {
  const bool by_row = outputs.is_row_major;
  const Size& length = outputs.d.rows.size;
  const auto placed =
      place(kernel, bias, by_row ? Size(1) : length, by_row ? length : Size(1), by_row);
  const bool repeats =
      outputs.d.columns.size == 1 || (by_row ? bias.row_stride : bias.column_stride) == 0;
  const bool fits = placed && repeats && !placed->transposed && placed->batch_stride.size == 0;
  return fits ? placed : std::nullopt;
}

// A GELU's argument. Its leading dimension and its batch stride are multiples of 8 elements.
std::optional<BlasMatrix> place_auxiliary(const ir::Kernel& kernel, const ir::Matrix& matrix,
                                          const BlasOutputs& outputs) {
  const auto placed = place_like_output(kernel, matrix, outputs);
  const bool fits = placed && placed->leading.size % 8 == 0 && placed->alignment == 16 &&
                    (placed->batch_stride.size != 0 || kernel.parts.front().program.batch == 1);
  return fits ? placed : std::nullopt;
}

Refusable<BlasOutputs> place_outputs(const ir::Kernel& kernel,
                                     const target::LibraryEpilogue& epilogue, bool is_row_major) {
  BlasOutputs outputs{is_row_major, epilogue.alpha, epilogue.beta, epilogue.activation};
  outputs.d.dtype = kernel.buffers[epilogue.output.buffer].dtype;
  const auto d = place_like_output(kernel, epilogue.output, outputs);
  if (!d) {
    return refuse("the output is contiguous along neither its rows nor its columns");
  }
  outputs.d = *d;
  if (epilogue.bias) {
    outputs.bias = place_bias(kernel, *epilogue.bias, outputs);
    if (!outputs.bias || outputs.bias->dtype != outputs.d.dtype) {
      return refuse("cuBLASLt's bias has the output's dtype and lies along its contiguous axis");
    }
  }
  if (epilogue.bias_gradient) {
    outputs.bias = place_bias(kernel, *epilogue.bias_gradient, outputs);
    if (!is_row_major || kernel.parts.front().program.batch > 1 || !outputs.bias ||
        outputs.bias->alignment < 16) {
      return refuse("cuBLASLt sums the rows of one row-major matrix into an aligned, dense vector");
    }
  }
  if (epilogue.addend && !(outputs.c = place_like_output(kernel, *epilogue.addend, outputs))) {
    return refuse("cuBLASLt adds only a matrix of the output's dtype and order");
  }
  if (epilogue.before_activation) {
    outputs.auxiliary = place_auxiliary(kernel, *epilogue.before_activation, outputs);
    if (!outputs.auxiliary) {
      return refuse("cuBLASLt takes a GELU's argument aligned, in the output's dtype and order");
    }
  }
  return outputs;
}

}  // namespace

bool BlasCall::is_aligned() const {
  return std::ranges::all_of(std::array{a, b, outputs.d}, [](const BlasMatrix& matrix) {
    return matrix.alignment == 16 && matrix.leading.size * byte_size(matrix.dtype) % 16 == 0;
  });
}

Refusable<BlasOutputs> as_blas_outputs(const ir::Kernel& kernel) {
  const std::optional<OuterScales> scales = split_outer_scales(kernel);
  const auto epilogue = target::match_epilogue(scales ? scales->rest : kernel);
  if (!epilogue) {
    return epilogue.refusal();
  }
  const DType operands = kernel.product->dtype;
  const DType result = kernel.buffers[epilogue->output.buffer].dtype;
  const bool is_narrow = ir::is_fp8(operands) ? is_float(result) && byte_size(result) == 2
                                              : result == operands && is_float(operands);
  if (!is_narrow && result != ir::accumulator_type(operands)) {
    return refuse("cuBLASLt does not store a product of {} as {}", name_of(operands),
                  name_of(result));
  }
  if (byte_size(operands) == 1 &&
      (epilogue->activation != Activation::none || epilogue->addend ||
       (epilogue->bias && !is_narrow) || (operands == DType::i8 && epilogue->alpha != 1))) {
    return refuse("after a product of 8 bits, cuBLASLt only scales fp8 and adds a 16-bit bias");
  }
  if (epilogue->activation != Activation::none && byte_size(result) > 2) {
    return refuse("cuBLASLt's GELU is too rough for {}", name_of(result));
  }
  auto by_rows = place_outputs(kernel, *epilogue, true);
  auto by_columns = place_outputs(kernel, *epilogue, false);
  return by_rows || (!by_columns && epilogue->output.column_stride == 1) ? by_rows : by_columns;
}

Refusable<BlasCall> as_blas_call(const ir::Kernel& kernel) {
  const auto outputs = as_blas_outputs(kernel);
  if (!outputs) {
    return outputs.refusal();
  }
  if (outputs->bias && outputs->bias->dtype != outputs->d.dtype) {
    return refuse("cuBLASLt stores a bias's gradient in the output's dtype");
  }
  const ir::Part& part = kernel.parts.front();
  const Size& k = kernel.product->k;
  const bool flip = outputs->is_row_major;
  const auto left = place(kernel, kernel.product->left.matrix(), part.program.rows, k, flip);
  const auto right = place(kernel, part.rights.front().matrix(), k, part.program.columns, flip);
  if (!left || !right || part.program.batch > longest_extent) {
    return refuse("cuBLASLt takes operands with a contiguous axis and extents below 2^31");
  }
  const BlasCall call{part.program.batch, flip ? *right : *left, flip ? *left : *right, *outputs};
  if (outputs->activation != Activation::none && !call.is_aligned()) {
    return refuse("cuBLASLt's kernels for unaligned matrices round the product before a GELU");
  }
  if (byte_size(call.a.dtype) == 1 &&
      (!call.a.transposed || call.b.transposed || !call.is_aligned())) {
    return refuse("cuBLASLt takes operands of 8 bits only along K, and all lines on 16 bytes");
  }
  return call;
}

Refusable<Fp8Options> as_fp8_options(const ir::Kernel& kernel, const BlasCall& call) {
  if (kernel.product->left_scales) {
    return refuse("cuBLASLt is not given scales for blocks of K");
  }
  Fp8Options options{kernel.product->fast_accumulation};
  const std::optional<OuterScales> scales = split_outer_scales(kernel);
  if (!scales) {
    return options;
  }
  const ir::Program& program = kernel.parts.front().program;
  const bool are_vectors = scales->left.row_stride != 0;
  options.a_scales = place(kernel, scales->left, are_vectors ? program.rows : Size(1), 1, false);
  options.b_scales = place(kernel, scales->right, 1, are_vectors ? program.columns : Size(1), true);
  if (!options.a_scales || !options.b_scales ||
      std::min(options.a_scales->alignment, options.b_scales->alignment) < 16) {
    return refuse("cuBLASLt takes scales that start on 16 bytes");
  }
  if (call.outputs.is_row_major) {
    std::swap(options.a_scales, options.b_scales);
  }
  return options;
}

}  // namespace rabbet::cuda
