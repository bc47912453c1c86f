// A kernel as one call of a column-major BLAS: D[m, n] = epilogue(A[m, k] * B[k, n], C[m, n]).
// A row-major output is the transposed product, with the operands swapped.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/kernel.h"
#include "support/launch_size.h"
#include "support/refusable.h"
#include "target/library_epilogue.h"

namespace rabbet::cuda {

using target::Activation;

struct BlasMatrix {
  int buffer;
  DType dtype;
  LaunchSize offset_bytes;
  int alignment;             // of every batch's first element, in bytes
  LaunchSize rows, columns;  // as it is stored
  LaunchSize leading, batch_stride;
  bool transposed;
};

struct BlasOutputs {
  bool is_row_major;
  double alpha, beta;
  Activation activation;
  BlasMatrix d;
  std::optional<BlasMatrix> c, auxiliary;
  std::optional<BlasMatrix> bias;  // in a backward pass, where its gradient is written
};

struct BlasCall {
  LaunchSize batch;
  BlasMatrix a, b;
  BlasOutputs outputs;

  // Whether the columns of A, B and D all start on multiples of 16 bytes.
  bool is_aligned() const;
};

// What a call with fp8 operands has besides.
struct Fp8Options {
  bool fast_accumulation = false;
  // Both have one element, or one for each row of D and one for each of its columns.
  std::optional<BlasMatrix> a_scales, b_scales;

  bool has_vectors() const {
    return a_scales && a_scales->rows.size * b_scales.value().rows.size > 1;
  }
};

// Matches a kernel's program with one of the library's epilogues. It checks neither the product's
// operands nor the dtype of a bias's gradient: a kernel that is still growing holds that sum before
// it holds the cast that rounds it.
Refusable<BlasOutputs> as_blas_outputs(const ir::Kernel& kernel);

Refusable<BlasCall> as_blas_call(const ir::Kernel& kernel);

// For a kernel that gave this call.
Refusable<Fp8Options> as_fp8_options(const ir::Kernel& kernel, const BlasCall& call);

}  // namespace rabbet::cuda
