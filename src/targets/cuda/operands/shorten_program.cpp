#include "targets/cuda/operands/shorten_program.h"

#include <cmath>
#include <optional>

#include "emit/runs.h"
#include "ir/program_copier.h"
#include "targets/cuda/operands/small_codes.h"

namespace rabbet::cuda {
namespace {

using namespace ir::scalar;

class Shortener {
 public:
  Shortener(const ir::Kernel& kernel, const ir::Program& source, int width)
      : source_(source), in_lanes_(emit::analyse_runs(kernel, source, width).in_lanes) {}

  ir::Program shorten() && {
    for (int i = 0; i < std::ssize(source_.instructions); ++i) {
      if (const std::optional<int> shorter = shorter_form(source_.instructions[i])) {
        copier_.replace(i, *shorter);
      }
    }
    copier_.copy_effects();
    const ir::Instruction& yield = source_.instructions.back();
    const std::optional<int> pairs = in_pairs(yield.operands[0], yield.dtype);
    append(program_, {Yield{}, yield.dtype, {pairs ? *pairs : copier_.copy(yield.operands[0])}});
    return ir::without_dead_code(program_);
  }

 private:
  std::optional<int> shorter_form(const ir::Instruction& instruction) {
    const std::vector<int>& operands = instruction.operands;
    if (applies(instruction, MapOp::cast) && byte_size(instruction.dtype) == 2 &&
        is_float(instruction.dtype) && is_widened_code(source_.instructions[operands[0]])) {
      return copier_.copy(operands[0]);
    }
    return std::nullopt;
  }

  // Writes the value for kernels/cuda/operands/pairs.h, if it is a small code that was cast to
  // `dtype`, and then added to or multiplied by other values of that dtype.
  // Where eager widens on the way, the program has a cast to f32, unless the code is an i64.
  std::optional<int> in_pairs(int number, DType dtype, int steps = ir::most_dequantizing_steps) {
    if (steps < 0) {
      return std::nullopt;
    }
    const ir::Instruction& step = source_.instructions[number];
    if (applies(step, MapOp::cast) && step.dtype == dtype) {
      const ir::Instruction& wide = source_.instructions[step.operands[0]];
      if (applies(wide, MapOp::cast) && in_lanes_[number] &&
          is_small_code(source_, wide.operands[0]) &&
          source_.instructions[wide.operands[0]].dtype != DType::i64) {
        const int code = apply(MapOp::cast, DType::u8, {copier_.copy(wide.operands[0])});
        return apply(MapOp::cast, dtype, {code});
      }
      return in_pairs(step.operands[0], dtype, steps - 1);
    }
    const bool commutes = applies(step, MapOp::add) || applies(step, MapOp::mul);
    const std::size_t sides = commutes ? 2 : applies(step, MapOp::sub) ? 1 : 0;
    for (std::size_t side = 0; side < sides; ++side) {
      const int other = step.operands[1 - side];
      if (is_held_by(dtype, source_.instructions[other])) {
        if (const std::optional<int> pairs = in_pairs(step.operands[side], dtype, steps - 1)) {
          return append(program_, {step.operation, step.dtype, {*pairs, copier_.copy(other)}});
        }
      }
    }
    return std::nullopt;
  }

  // Only loads and small whole numbers count, since other casts may have been taken out.
  static bool is_held_by(DType dtype, const ir::Instruction& value) {
    constexpr double largest_whole = 256;
    if (const std::optional<double> number = number_of(value)) {
      return std::abs(*number) <= largest_whole && std::trunc(*number) == *number;
    }
    return value.as<Load>() != nullptr && value.dtype == dtype;
  }

  // Whether it is an f32 that 16 bits hold, since it was a short integer or an 8-bit float.
  bool is_widened_code(const ir::Instruction& instruction) const {
    if (applies(instruction, MapOp::cast) && instruction.dtype == DType::f32) {
      return is_short_integer(source_, instruction.operands[0]);
    }
    return is_float(instruction.dtype) && byte_size(instruction.dtype) == 1;
  }

  int apply(MapOp op, DType dtype, std::vector<int> operands) {
    return append(program_, {Apply{op}, dtype, std::move(operands)});
  }

  const ir::Program& source_;
  std::vector<bool> in_lanes_;
  ir::Program program_ = ir::with_space_of(source_);
  ir::ProgramCopier copier_{source_, program_};
};

}  // namespace

ir::Program shorten_program(const ir::Kernel& kernel, const ir::Program& program, int width) {
  return Shortener(kernel, program, width).shorten();
}

}  // namespace rabbet::cuda
