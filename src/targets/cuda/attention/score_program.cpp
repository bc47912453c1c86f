#include "targets/cuda/attention/score_program.h"

#include <limits>
#include <numbers>
#include <optional>
#include <utility>

#include "ir/program_copier.h"

namespace rabbet::cuda::attention {
namespace {

using namespace ir::scalar;

constexpr double least_scale = 1e-6;

// Copies a link's instructions, and can leave a last factor out. That may lie before selections of
// minus infinity.
class ScaleRemover {
 public:
  struct Unscaled {
    int instruction;
    std::optional<double> scale;
  };

  explicit ScaleRemover(const ir::Program& link) : link_(link) {}

  ir::ProgramCopier& copier() { return copier_; }
  ir::Program& program() { return program_; }

  Unscaled without_scale(int number) {
    ir::Instruction step = link_.instructions[number];
    const auto number_at = [&](std::size_t i) {
      return number_of(link_.instructions[step.operands[i]]).value_or(0);
    };
    if (applies(step, MapOp::mul) || applies(step, MapOp::div)) {
      const double factor = applies(step, MapOp::mul) ? number_at(1) : 1 / number_at(1);
      if (factor >= least_scale && factor <= 1 / least_scale) {
        return {copier_.copy(step.operands[0]), factor};
      }
    }
    for (const std::size_t kept : {1U, 2U}) {
      if (applies(step, MapOp::select) &&
          number_at(3 - kept) == -std::numeric_limits<double>::infinity()) {
        const Unscaled inner = without_scale(step.operands[kept]);
        for (std::size_t i = 0; i < step.operands.size(); ++i) {
          step.operands[i] = i == kept ? inner.instruction : copier_.copy(step.operands[i]);
        }
        return {append(program_, std::move(step)), inner.scale};
      }
    }
    return {copier_.copy(number), std::nullopt};
  }

  int apply(MapOp op, std::vector<int> operands) {
    return append(program_, {Apply{op}, DType::f32, std::move(operands)});
  }

  int times(int value, double factor) {
    return apply(MapOp::mul, {value, append(program_, {Constant{factor}, DType::f32})});
  }

 private:
  const ir::Program& link_;
  ir::Program program_ = ir::with_space_of(link_);
  ir::ProgramCopier copier_{link_, program_};
};

// Only plain products are scaled apart from their centre. A mask of the lowest finite number would
// overflow.
int binary_exponent(const ir::Program& link, int exponent, ScaleRemover& writer) {
  constexpr double log2_e = std::numbers::log2e;
  const ir::Instruction& difference = link.instructions[exponent];
  if (applies(difference, MapOp::sub)) {
    const auto [scores, scale] = writer.without_scale(difference.operands[0]);
    int source = scores;
    while (applies(writer.program().instructions[source], MapOp::select)) {
      const std::vector<int>& sides = writer.program().instructions[source].operands;
      source = number_of(writer.program().instructions[sides[1]]) ? sides[2] : sides[1];
    }
    if (writer.program().instructions[source].as<Accumulator>() != nullptr) {
      const int scaled = writer.times(scores, scale.value_or(1) * log2_e);
      const int centre = writer.times(writer.copier().copy(difference.operands[1]), -log2_e);
      return writer.apply(MapOp::add, {scaled, centre});
    }
  }
  return writer.times(writer.copier().copy(exponent), log2_e);
}

}  // namespace

ScaledScores extract_scores(const ir::Program& link, int scores) {
  ScaleRemover writer(link);
  writer.copier().copy_effects();
  const auto [unscaled, scale] = writer.without_scale(scores);
  append(writer.program(), {Yield{}, DType::f32, {unscaled}});
  return {std::move(writer.program()), scale.value_or(1)};
}

ir::Program extract_dropout(const ir::Program& link, const ir::Instruction& dropping) {
  ir::Program program = ir::with_space_of(link);
  ir::ProgramCopier copier(link, program);
  copier.replace(dropping.operands[1], append(program, {Accumulator{0}, DType::f32}));
  const int dropped = copier.copy(link.instructions.back().operands[0]);
  append(program, {Yield{}, DType::f32, {dropped}});
  return program;
}

ir::Program with_binary_exponentials(const ir::Program& link) {
  ScaleRemover writer(link);
  for (int i = 0; i < std::ssize(link.instructions); ++i) {
    const ir::Instruction& step = link.instructions[i];
    if (applies(step, MapOp::exp) && compute_type(step.dtype) == DType::f32) {
      const int exponent = binary_exponent(link, step.operands[0], writer);
      writer.copier().replace(i, writer.apply(MapOp::exp2, {exponent}));
    }
  }
  writer.copier().copy_effects();
  writer.copier().copy_yields();
  return ir::without_dead_code(writer.program());
}

}  // namespace rabbet::cuda::attention
