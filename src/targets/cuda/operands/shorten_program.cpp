#include "targets/cuda/operands/shorten_program.h"

#include <numbers>
#include <optional>

#include "emit/runs.h"
#include "ir/program_copier.h"

namespace rabbet::cuda {
namespace {

using namespace ir::scalar;

class Shortener {
 public:
  Shortener(const ir::Kernel& kernel, const ir::Program& source, int width)
      : source_(source),
        width_(width),
        in_lanes_(emit::analyse_runs(kernel, source, width).in_lanes) {}

  ir::Program shorten() && {
    for (int i = 0; i < std::ssize(source_.instructions); ++i) {
      if (const std::optional<int> shorter = shorter_form(source_.instructions[i])) {
        copier_.replace(i, *shorter);
      }
    }
    copier_.copy_effects();
    copier_.copy_yields();
    return std::move(program_);
  }

 private:
  std::optional<int> shorter_form(const ir::Instruction& instruction) {
    const std::vector<int>& operands = instruction.operands;
    if (applies(instruction, MapOp::exp) && instruction.dtype == DType::f32) {
      const int exponent = copier_.copy(operands[0]);
      const int factor = append(program_, {Constant{std::numbers::log2e}, DType::f32});
      return apply(MapOp::exp2, DType::f32, {apply(MapOp::mul, DType::f32, {exponent, factor})});
    }
    if (applies(instruction, MapOp::cast) && byte_size(instruction.dtype) == 2 &&
        is_float(instruction.dtype) && is_widened_code(source_.instructions[operands[0]])) {
      return copier_.copy(operands[0]);
    }
    for (std::size_t side = 0; side < 2 && applies(instruction, MapOp::eq); ++side) {
      const auto* position = source_.instructions[operands[side]].as<Position>();
      if (position != nullptr && position->index.stride(ir::column_variable) == Size(1) &&
          !in_lanes_[operands[1 - side]]) {
        return is_lane(position->index, copier_.copy(operands[1 - side]));
      }
    }
    return std::nullopt;
  }

  // Whether it is an integer or an 8-bit float, as an f32.
  bool is_widened_code(const ir::Instruction& instruction) const {
    if (applies(instruction, MapOp::cast) && instruction.dtype == DType::f32) {
      return !is_float(source_.instructions[instruction.operands[0]].dtype);
    }
    return is_float(instruction.dtype) && byte_size(instruction.dtype) == 1;
  }

  // Whether `index`, which grows by one with each column, is `wanted`.
  int is_lane(const ir::Index& index, int wanted) {
    const ir::Index column = ir::Index::variable(ir::column_variable, source_.columns);
    const int first = position(index.substitute(ir::column_variable, column / width_ * width_));
    const int raised = apply(MapOp::max, DType::i64, {wanted, integer(-1)});
    const int distance = apply(MapOp::sub, DType::i64, {raised, first});
    const int below = apply(MapOp::min, DType::i64, {distance, integer(width_)});
    const int clamped = apply(MapOp::max, DType::i64, {below, integer(-1)});
    const int lane = apply(MapOp::cast, DType::i32, {position(column % width_)});
    return apply(MapOp::eq, DType::boolean, {lane, apply(MapOp::cast, DType::i32, {clamped})});
  }

  int apply(MapOp op, DType dtype, std::vector<int> operands) {
    return append(program_, {Apply{op}, dtype, std::move(operands)});
  }
  int integer(std::int64_t value) { return append(program_, {Constant{Size(value)}, DType::i64}); }
  int position(ir::Index index) {
    return append(program_, {Position{std::move(index)}, DType::i64});
  }

  const ir::Program& source_;
  int width_;
  std::vector<bool> in_lanes_;
  ir::Program program_ = ir::with_space_of(source_);
  ir::ProgramCopier copier_{source_, program_};
};

}  // namespace

ir::Program shorten_program(const ir::Kernel& kernel, const ir::Program& program, int width) {
  return Shortener(kernel, program, width).shorten();
}

}  // namespace rabbet::cuda
