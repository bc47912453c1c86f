#include "targets/cpu/narrow_positions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include "ir/scalar_operations.h"
#include "support/size_trace.h"

namespace rabbet::cpu {
namespace {

using namespace ir::scalar;

constexpr double narrow_limit = 1 << 30;
constexpr double unbounded = std::numeric_limits<double>::infinity();

// A bound on the magnitude of an i64 instruction, given those of the earlier ones.
double magnitude_of(const ir::Program& program, const ir::Instruction& instruction,
                    const std::vector<double>& earlier) {
  if (const auto* position = instruction.as<Position>()) {
    return static_cast<double>(SizeTrace::upper_bound(position->index.bound()));
  }
  if (const auto* constant = instruction.as<Constant>()) {
    const Size& size = std::get<Size>(constant->value);
    const bool is_bounded_above = size.varies() && size >= 0;
    return std::abs(
        static_cast<double>(is_bounded_above ? SizeTrace::upper_bound(size) : size.value()));
  }
  const auto* apply = instruction.as<Apply>();
  if (apply == nullptr) {
    return unbounded;
  }
  const auto of = [&](int operand) { return earlier[instruction.operands[operand]]; };
  switch (apply->op) {
    case MapOp::cast: {
      const DType source = program.instructions[instruction.operands[0]].dtype;
      return is_integer(source) && byte_size(source) <= 2 ? 1 << 15 : unbounded;
    }
    case MapOp::neg:
    case MapOp::abs:
    case MapOp::div:
    case MapOp::rem:
      return of(0);
    case MapOp::add:
    case MapOp::sub:
      return of(0) + of(1);
    case MapOp::mul:
      return std::max(of(0), 1.0) * std::max(of(1), 1.0);
    case MapOp::min:
    case MapOp::max:
      return std::max(of(0), of(1));
    case MapOp::select:
      return std::max(of(1), of(2));
    default:
      return unbounded;
  }
}

// For each instruction, whether it is an i64 whose values fit 32 bits.
std::vector<bool> small_integers(const ir::Program& program) {
  std::vector<double> magnitudes;
  std::vector<bool> found;
  for (const ir::Instruction& instruction : program.instructions) {
    magnitudes.push_back(instruction.dtype == DType::i64
                             ? magnitude_of(program, instruction, magnitudes)
                             : unbounded);
    found.push_back(magnitudes.back() < narrow_limit);
  }
  return found;
}

// Whether the result has the same type whatever the width of the integers that it is made from.
bool hides_operand_type(const ir::Instruction& instruction) {
  const auto* apply = instruction.as<Apply>();
  return instruction.as<Load>() != nullptr ||
         (apply != nullptr && (apply->op == MapOp::cast || is_comparison(apply->op)));
}

// An instruction's integer operands must have one type, so each that stays wide keeps others wide.
void narrow(ir::Program& program) {
  std::vector<ir::Instruction>& all = program.instructions;
  std::vector<bool> is_narrow = small_integers(program);
  const auto stays_wide = [&](int i) { return all[i].dtype == DType::i64 && !is_narrow[i]; };
  for (std::vector<bool> before; before != is_narrow;) {
    before = is_narrow;
    for (int i = static_cast<int>(all.size()); i-- > 0;) {
      if ((!is_narrow[i] && !hides_operand_type(all[i])) ||
          std::ranges::any_of(all[i].operands, stays_wide)) {
        is_narrow[i] = false;
        for (const int operand : all[i].operands) {
          is_narrow[operand] = false;
        }
      }
    }
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].dtype = is_narrow[i] ? DType::i32 : all[i].dtype;
  }
}

}  // namespace

target::KernelPtr narrow_positions(const target::KernelPtr& kernel) {
  const auto has_positions = [](const ir::Program* program) { return ir::has<Position>(*program); };
  if (std::ranges::none_of(ir::programs_of(*kernel), has_positions)) {
    return kernel;
  }
  auto narrowed = std::make_shared<ir::Kernel>(*kernel);
  for (ir::Program* program : ir::programs_of(*narrowed)) {
    narrow(*program);
  }
  return narrowed;
}

}  // namespace rabbet::cpu
