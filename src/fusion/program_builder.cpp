#include "fusion/program_builder.h"

#include <algorithm>
#include <bit>

#include "ir/products.h"
#include "support/overloaded.h"

namespace rabbet::fusion {
namespace {

using namespace ir::scalar;

bool is_sixteen_bit_float(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16;
}

// Whether a few additions and multiplications lead to the value from a narrow integer that was cast
// to a 16-bit float, as in a dequantization.
bool follows_rounded_code(const ir::Program& program, int value,
                          int steps = ir::most_dequantizing_steps) {
  const ir::Instruction& step = program.instructions[value];
  const bool rounds = applies(step, MapOp::cast) && is_sixteen_bit_float(step.dtype);
  if (rounds && applies(program.instructions[step.operands[0]], MapOp::cast)) {
    const DType code =
        program.instructions[program.instructions[step.operands[0]].operands[0]].dtype;
    return !is_float(code) && code != DType::boolean && code != DType::i64;
  }
  const bool goes_on =
      rounds || applies(step, MapOp::add) || applies(step, MapOp::sub) || applies(step, MapOp::mul);
  return goes_on && steps > 0 && std::ranges::any_of(step.operands, [&](int operand) {
           return follows_rounded_code(program, operand, steps - 1);
         });
}

// Tells -0 from 0, and a size that varies from a literal of the same value.
bool same_scalar(const ir::Scalar& a, const ir::Scalar& b) {
  return std::visit(
      Overloaded{
          [](double x, double y) {
            return std::bit_cast<std::uint64_t>(x) == std::bit_cast<std::uint64_t>(y);
          },
          [](const Size& x, const Size& y) { return !x.varies() && !y.varies() && x == y; },
          [](const auto&, const auto&) { return false; },
      },
      a, b);
}

bool same_instruction(const ir::Instruction& a, const ir::Instruction& b) {
  if (a.operation.index() != b.operation.index() || a.dtype != b.dtype ||
      a.operands != b.operands) {
    return false;
  }
  return std::visit(
      Overloaded{
          [&](const Constant& x) { return same_scalar(x.value, b.as<Constant>()->value); },
          [&](const Position& x) { return x.index == b.as<Position>()->index; },
          [&](const Load& x) { return x.access == b.as<Load>()->access; },
          [&](const Accumulator& x) { return x.member == b.as<Accumulator>()->member; },
          [&](const Apply& x) { return x.op == b.as<Apply>()->op; },
          [&](const Reduce& x) { return x.kind == b.as<Reduce>()->kind; },
          [&](const Scan& x) { return x.kind == b.as<Scan>()->kind; },
          [&](const Argsort& x) {
            return x.key == b.as<Argsort>()->key && x.descending == b.as<Argsort>()->descending;
          },
          [&](const Partner& x) { return x.distance == b.as<Partner>()->distance; },
          [&](const Require& x) { return x.fault == b.as<Require>()->fault; },
          [](const auto&) { return false; },
      },
      a.operation);
}

std::vector<int> data_operands(const ir::Index& index) {
  std::vector<int> operands;
  for (const int variable : index.variables()) {
    if (variable >= ir::first_data_variable) {
      operands.push_back(variable - ir::first_data_variable);
    }
  }
  return operands;
}

}  // namespace

int ProgramBuilder::append(ir::Instruction instruction) {
  std::vector<ir::Instruction>& all = program_.instructions;
  const auto found = std::find_if(all.begin(), all.end(), [&](const ir::Instruction& known) {
    return same_instruction(known, instruction);
  });
  const int number = static_cast<int>(found - all.begin());
  if (found == all.end()) {
    all.push_back(std::move(instruction));
  }
  return number;
}

DType ProgramBuilder::type_of(int instruction) const {
  return compute_type(program_.instructions[instruction].dtype);
}

int ProgramBuilder::constant(DType dtype, const ir::Scalar& value) {
  const auto* number = std::get_if<double>(&value);
  const bool is_single = number != nullptr && dtype != DType::f64;
  return append({Constant{is_single ? static_cast<double>(static_cast<float>(*number)) : value},
                 compute_type(dtype)});
}

int ProgramBuilder::position(const ir::Index& index) {
  if (index.terms().empty()) {
    return constant(DType::i64, index.constant());
  }
  if (ir::is_static(index)) {
    return append({Position{index}, DType::i64});
  }
  const auto with = [this](MapOp op, int value, const Size& size) {
    return apply(op, DType::i64, {value, constant(DType::i64, size)});
  };
  int sum = constant(DType::i64, index.constant());
  for (const auto& [factor, digit] : index.terms()) {
    int term = digit.variable - ir::first_data_variable;
    if (digit.nested || term < 0) {
      term =
          position(digit.nested ? *digit.nested : ir::Index::variable(digit.variable, digit.range));
    }
    term = digit.divisor != 1 ? with(MapOp::div, term, digit.divisor) : term;
    term = digit.wraps() ? with(MapOp::rem, term, digit.extent) : term;
    sum = apply(MapOp::add, DType::i64, {sum, with(MapOp::mul, term, factor)});
  }
  return sum;
}

int ProgramBuilder::load(int buffer, DType dtype, const ir::Index& offset) {
  std::vector<ir::Access>& all = program_.accesses;
  const auto found = std::find_if(all.begin(), all.end(), [&](const ir::Access& known) {
    return known.buffer == buffer && !known.is_store && known.offset == offset;
  });
  const int access = static_cast<int>(found - all.begin());
  if (found == all.end()) {
    all.push_back({buffer, offset});
  }
  std::vector<int> operands = data_operands(offset);
  const std::optional<int> mask = inside_masks();
  if (mask) {
    operands.insert(operands.begin(), *mask);
  }
  return append({Load{access, mask.has_value()}, dtype, std::move(operands)});
}

std::optional<int> ProgramBuilder::inside_masks() {
  std::optional<int> all;
  const auto add = [&](int condition) {
    all = all ? apply(MapOp::bit_and, DType::boolean, {*all, condition}) : condition;
  };
  for (const Mask& mask : masks_) {
    if (mask.start != 0) {
      add(apply(MapOp::bit_not, DType::boolean, {less_than(mask.position, mask.start)}));
    }
    if (mask.end) {
      add(less_than(mask.position, *mask.end));
    }
  }
  return all;
}

void ProgramBuilder::require(ir::Fault fault, int condition) {
  if (const std::optional<int> mask = inside_masks()) {
    const int outside = apply(MapOp::bit_not, DType::boolean, {*mask});
    condition = apply(MapOp::bit_or, DType::boolean, {outside, condition});
  }
  append({Require{fault}, DType::boolean, {condition}});
}

void ProgramBuilder::yield(int value, DType dtype) {
  append({Yield{}, dtype, {value}});
}

int ProgramBuilder::accumulator(int member, DType dtype) {
  return append({Accumulator{member}, ir::accumulator_type(dtype)});
}

int ProgramBuilder::partner(int operand, std::int64_t distance) {
  return append({Partner{distance}, type_of(operand), {operand}});
}

int ProgramBuilder::reduce(ReduceKind kind, std::vector<int> operands) {
  const DType dtype = gives_index(kind) ? DType::i64 : type_of(operands[0]);
  return append({Reduce{kind}, dtype, std::move(operands)});
}

int ProgramBuilder::scan(ScanKind kind, int operand) {
  return append({Scan{kind}, type_of(operand), {operand}});
}

int ProgramBuilder::argsort(int operand, DType key, bool descending) {
  return append({Argsort{key, descending}, DType::i64, {cast(operand, key)}});
}

void ProgramBuilder::store(int buffer, DType dtype, const ir::Index& offset, int value, Store how) {
  how.access = static_cast<int>(program_.accesses.size());
  program_.accesses.push_back({buffer, offset, true});
  std::vector<int> operands = data_operands(offset);
  operands.insert(operands.begin(), value);
  append({how, dtype, std::move(operands)});
}

int ProgramBuilder::apply(MapOp op, DType dtype, std::vector<int> operands) {
  return append({Apply{op}, dtype, std::move(operands)});
}

int ProgramBuilder::cast(int operand, DType dtype) {
  const DType wide = compute_type(dtype);
  if (type_of(operand) != wide) {
    operand = apply(MapOp::cast, wide, {operand});
  }
  const bool is_rounded = wide == dtype || program_.instructions[operand].dtype == dtype;
  return is_rounded ? operand : apply(MapOp::cast, dtype, {operand});
}

bool ProgramBuilder::is_constant(int instruction, bool (*test)(double)) const {
  const auto* constant = program_.instructions[instruction].as<Constant>();
  return constant != nullptr && std::visit(Overloaded{
                                               [&](double number) { return test(number); },
                                               [&](const Size& size) {
                                                 return !size.varies() &&
                                                        test(static_cast<double>(size.value()));
                                               },
                                           },
                                           constant->value);
}

// One operand may have been stored and the other not, as in `y == y.max()`, so both are rounded.
// bf16 has the range of f32, so rounding does not change how it compares with zero.
int ProgramBuilder::compare(MapOp op, DType operand_dtype, std::vector<int> operands) {
  const auto is_zero = [](double number) { return number == 0; };
  const bool with_zero = is_constant(operands[0], is_zero) || is_constant(operands[1], is_zero);
  for (int& operand : operands) {
    if (!is_constant(operand, is_zero) && !(with_zero && operand_dtype == DType::bf16)) {
      operand = cast(operand, operand_dtype);
    }
  }
  return apply(op, DType::boolean, std::move(operands));
}

int ProgramBuilder::map(MapOp op, DType dtype, DType operand_dtype, std::vector<int> operands) {
  if (op == MapOp::cast || op == MapOp::convert) {
    // This cast changes no value. It tells a target that eager's 16-bit arithmetic ends here.
    if (dtype == DType::f32 && is_sixteen_bit_float(operand_dtype) &&
        follows_rounded_code(program_, operands[0])) {
      return apply(MapOp::cast, dtype, std::move(operands));
    }
    const bool keeps_precision = op == MapOp::convert && is_sixteen_bit_float(dtype);
    return cast(operands[0], keeps_precision ? DType::f32 : dtype);
  }
  if (op == MapOp::checked_index) {
    return checked_index(operands[0], operands[1]);
  }
  if (is_comparison(op)) {
    return compare(op, operand_dtype, std::move(operands));
  }
  if ((op == MapOp::div || op == MapOp::rem) && !is_float(dtype) &&
      !is_constant(operands[1], [](double divisor) { return divisor != 0; })) {
    const int nonzero = apply(MapOp::ne, DType::boolean, {operands[1], constant(dtype, Size(0))});
    require(ir::Fault::division_by_zero, nonzero);
  }
  return apply(op, compute_type(dtype), std::move(operands));
}

int ProgramBuilder::less_than(const ir::Index& index, const Size& limit) {
  return apply(MapOp::lt, DType::boolean, {position(index), constant(DType::i64, limit)});
}

int ProgramBuilder::select(int condition, int if_true, int if_false) {
  return apply(MapOp::select, type_of(if_true), {condition, if_true, if_false});
}

int ProgramBuilder::checked_index(int index, int extent) {
  const int zero = constant(DType::i64, Size(0));
  const int inside = apply(MapOp::bit_and, DType::boolean,
                           {apply(MapOp::le, DType::boolean, {zero, index}),
                            apply(MapOp::lt, DType::boolean, {index, extent})});
  require(ir::Fault::index_out_of_range, inside);
  return select(inside, index, zero);
}

ir::Index ProgramBuilder::coordinate(int index, const Size& extent) {
  const int checked = checked_index(index, constant(DType::i64, extent));
  return ir::Index::variable(ir::first_data_variable + checked, extent);
}

}  // namespace rabbet::fusion
