#include "targets/cpu/library_product.h"

#include <algorithm>

#include "support/convert_description.h"
#include "support/fail.h"
#include "target/library_epilogue.h"
#include "targets/cpu/onednn.h"
#include "targets/cpu/threads.h"

namespace rabbet::cpu {

RABBET_DESCRIBE(MatmulOperand, dtype, shape, strides);

namespace {

using Extents = std::array<std::int64_t, 3>;

// The strides with those of unit axes made plain, if either the rows or the columns are dense.
std::optional<Extents> plain_strides(const ir::Matrix& matrix, const Extents& shape) {
  const auto [batches, rows, columns] = shape;
  Extents strides{};
  if ((columns == 1 || matrix.column_stride == 1) && (rows == 1 || matrix.row_stride >= columns)) {
    const std::int64_t leading = rows == 1 ? columns : matrix.row_stride.value();
    strides = {rows * leading, leading, 1};
  } else if ((rows == 1 || matrix.row_stride == 1) && matrix.column_stride >= rows) {
    strides = {columns * matrix.column_stride.value(), 1, matrix.column_stride.value()};
  } else {
    return std::nullopt;
  }
  strides[0] = batches > 1 ? matrix.batch_stride.value() : strides[0];
  return strides;
}

Extents result_shape(const ir::Program& program) {
  return {program.batch.value(), program.rows.value(), program.columns.value()};
}

// A product that is stored in a dense matrix; if its rows are dense, a bias may be added to each.
std::optional<target::LibraryEpilogue> match_epilogue(const ir::Kernel& kernel) {
  const Refusable<target::LibraryEpilogue> epilogue = target::match_epilogue(kernel);
  if (!epilogue || epilogue->alpha != 1 || epilogue->addend || epilogue->before_activation ||
      epilogue->activation != target::Activation::none) {
    return std::nullopt;
  }
  const bool is_of_integers = kernel.product->dtype == DType::i8;
  if (is_of_integers && epilogue->bias) {
    return std::nullopt;  // oneDNN would add it in f32
  }
  const auto has_usable_dtype = [&](const ir::Matrix& matrix) {
    const DType dtype = kernel.buffers[matrix.buffer].dtype;
    return is_of_integers ? dtype == DType::i32
                          : dtype == kernel.product->dtype || dtype == DType::f32;
  };
  const auto strides = plain_strides(epilogue->output, result_shape(kernel.parts.front().program));
  if (!strides || !has_usable_dtype(epilogue->output)) {
    return std::nullopt;
  }
  const std::optional<ir::Matrix>& bias = epilogue->bias;
  if (bias && !((*strides)[2] == 1 && has_usable_dtype(*bias) && bias->batch_stride == 0 &&
                bias->row_stride == 0 && bias->column_stride == 1)) {
    return std::nullopt;
  }
  return *epilogue;
}

// An operand and where it starts.
struct Placed {
  MatmulOperand operand;
  int buffer;
  std::int64_t offset_bytes;

  void* address(std::span<void* const> buffers) const {
    return static_cast<std::byte*>(buffers[buffer]) + offset_bytes;
  }

  void transpose() {
    std::swap(operand.shape[1], operand.shape[2]);
    std::swap(operand.strides[1], operand.strides[2]);
  }
};

std::optional<Placed> place(const ir::Kernel& kernel, const ir::Matrix& matrix, Extents shape) {
  shape[0] = matrix.batch_stride == 0 ? 1 : shape[0];
  const std::optional<Extents> strides = plain_strides(matrix, shape);
  if (!strides) {
    return std::nullopt;
  }
  const DType dtype = kernel.buffers[matrix.buffer].dtype;
  return Placed{{dtype, shape, *strides}, matrix.buffer, matrix.offset.value() * byte_size(dtype)};
}

struct Operands {
  Placed left, right, result;
  std::optional<Placed> bias;
};

struct OneDnnParameters {
  Operands operands;
  int threads;
  std::int64_t workspace_bytes;
};

RABBET_DESCRIBE(Placed, operand, buffer, offset_bytes);
RABBET_DESCRIBE(Operands, left, right, result, bias);
RABBET_DESCRIBE(OneDnnParameters, operands, threads, workspace_bytes);

MatmulProblem problem_of(const Operands& operands, int threads) {
  return {operands.left.operand, operands.right.operand, operands.result.operand,
          operands.bias ? std::optional(operands.bias->operand) : std::nullopt, threads};
}

Refusable<Operands> place_operands(const ir::Kernel& kernel) {
  const std::optional<target::LibraryEpilogue> epilogue = match_epilogue(kernel);
  if (!epilogue) {
    return refuse("oneDNN computes one product, with at most a bias, into a dense matrix");
  }
  const Extents shape = result_shape(kernel.parts.front().program);
  const auto [batches, rows, columns] = shape;
  const std::int64_t k = kernel.product->k.value();
  const auto left = place(kernel, kernel.product->left.matrix(), {batches, rows, k});
  const auto right =
      place(kernel, kernel.parts.front().rights.front().matrix(), {batches, k, columns});
  if (!left || !right) {
    return refuse("the {} operand is dense along neither axis", left ? "right" : "left");
  }
  Operands operands{*left, *right, place(kernel, epilogue->output, shape).value()};
  if (epilogue->bias) {
    operands.bias = place(kernel, *epilogue->bias, {1, 1, columns});
  }
  // oneDNN writes rows, so a column-major result is the transposed product.
  if (operands.result.operand.strides[2] != 1) {
    std::swap(operands.left, operands.right);
    operands.left.transpose();
    operands.right.transpose();
    operands.result.transpose();
  }
  return operands;
}

class LibraryLaunch final : public runtime::Launch {
 public:
  LibraryLaunch(std::shared_ptr<Matmul> matmul, const Operands& operands)
      : matmul_(std::move(matmul)), operands_(operands) {
    matmul_->prepare();
  }

  void run(std::span<void* const> buffers, void* workspace,
           const runtime::LaunchContext& context) const override {
    matmul_->run({operands_.left.address(buffers), operands_.right.address(buffers),
                  operands_.result.address(buffers),
                  operands_.bias ? operands_.bias->address(buffers) : nullptr, workspace},
                 thread_count(context.threads));
  }

 private:
  std::shared_ptr<Matmul> matmul_;
  Operands operands_;
};

// oneDNN packs both operands, and does not overlap that with multiplying.
double estimate_microseconds(const ir::Kernel& kernel, const Machine& machine) {
  constexpr double call_microseconds = 4;
  constexpr double vector_cycles = 0.62;
  constexpr double packing_cycles = 0.6;
  const auto [batches, rows, columns] = result_shape(kernel.parts.front().program);
  const DType dtype = kernel.product->dtype;
  const double speed_up =
      dtype == DType::i8 ? 4 : (dtype == DType::bf16 && machine.multiplies_bf16 ? 2 : 1);
  const auto passes = static_cast<double>(batches * kernel.product->k.value());
  const double multiply = passes * static_cast<double>(rows * columns) * vector_cycles /
                          machine.lanes(dtype) / speed_up;
  const double cycles = multiply + passes * static_cast<double>(rows + columns) * packing_cycles +
                        static_cast<double>(ir::least_traffic(kernel)) / memory_bytes_per_cycle;
  const double serial = cycles / cycles_per_microsecond;
  return call_microseconds + serial / useful_threads(serial, machine.threads);
}

}  // namespace

bool is_library_product(const ir::Kernel& kernel) {
  return match_epilogue(kernel).has_value();
}

target::Candidate library_candidate(const ir::Kernel& kernel, const Machine& machine,
                                    const std::vector<std::string>& library_folders) {
  target::Candidate candidate{"onednn", target::StepKind::library};
  if (kernel.product->dtype == DType::i8 && !machine.multiplies_i8) {
    candidate.rejected = "without VNNI, oneDNN's sums of i8 saturate";
    return candidate;
  }
  const Refusable<Operands> operands = place_operands(kernel);
  if (!operands) {
    candidate.rejected = operands.refusal().reason;
    return candidate;
  }
  const Refusable<std::shared_ptr<Matmul>> matmul =
      describe_matmul(problem_of(*operands, machine.threads), library_folders);
  if (!matmul) {
    candidate.rejected = matmul.refusal().reason;
    return candidate;
  }
  candidate.estimated_microseconds = estimate_microseconds(kernel, machine);
  candidate.workspace_bytes = (*matmul)->workspace_bytes();
  const OneDnnParameters parameters{*operands, machine.threads, candidate.workspace_bytes};
  // Holding the matmul lets `load_onednn` find it described.
  candidate.generate = [parameters, held = *matmul] {
    return target::Generated{{}, {onednn_launch_kind, to_description(parameters)}};
  };
  return candidate;
}

std::shared_ptr<runtime::Launch> load_onednn(const Description& parameters,
                                             const std::vector<std::string>& library_folders) {
  const auto [operands, threads, workspace_bytes] = from_description<OneDnnParameters>(parameters);
  const auto matmul = describe_matmul(problem_of(operands, threads), library_folders);
  if (!matmul) {
    throw Error(matmul.refusal().reason);
  }
  if ((*matmul)->workspace_bytes() > workspace_bytes) {
    fail("oneDNN needs {} bytes of workspace, but {} were planned", (*matmul)->workspace_bytes(),
         workspace_bytes);
  }
  return std::make_shared<LibraryLaunch>(*matmul, operands);
}

}  // namespace rabbet::cpu
