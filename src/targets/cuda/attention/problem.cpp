#include "targets/cuda/attention/problem.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "ir/program_copier.h"

namespace rabbet::cuda::attention {
namespace {

using namespace ir::scalar;
using rabbet::attention::batch_unit;

constexpr std::int64_t largest_head = 256;
constexpr std::int64_t longest_extent = std::int64_t{1} << 29;
constexpr std::int64_t most_batch_units = std::int64_t{1} << 31;

bool applies(const ir::Instruction& instruction, MapOp op) {
  return instruction.as<Apply>() != nullptr && instruction.as<Apply>()->op == op;
}

double number_of(const ir::Instruction& instruction) {
  const auto* constant = instruction.as<Constant>();
  const double* number = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
  return number != nullptr ? *number : std::numeric_limits<double>::quiet_NaN();
}

// The operand's space is [batch, rows, columns].
std::optional<ir::Access> access_of(const ir::Operand& operand, const Shape& space) {
  if (const auto* matrix = operand.as<ir::Matrix>()) {
    const ir::Layout layout{
        space, {matrix->batch_stride, matrix->row_stride, matrix->column_stride}, matrix->offset};
    return ir::Access{matrix->buffer,
                      ir::offset_in(layout, {ir::Index::variable(ir::batch_variable, space[0]),
                                             ir::Index::variable(ir::row_variable, space[1]),
                                             ir::Index::variable(ir::column_variable, space[2])})};
  }
  const auto* program = operand.as<ir::Program>();
  return program != nullptr ? ir::only_load_of(*program) : std::nullopt;
}

Refusable<Operand> describe_operand(const ir::Kernel& kernel, const ir::Operand& operand,
                                    const Shape& space, int k_variable, std::string_view name) {
  const Refused unfit = refuse(
      "the {} are not stored with one stride of 1, and the others and the address in multiples of "
      "16 bytes",
      name);
  const std::optional<ir::Access> access = access_of(operand, space);
  if (!access || !access->offset.stride(ir::row_variable) ||
      !access->offset.stride(ir::column_variable)) {
    return unfit;
  }
  const ir::Index& offset = access->offset;
  const bool along_columns = offset.stride(ir::column_variable) == 1 ||
                             (space[2] == 1 && offset.stride(ir::row_variable) != 1);
  const int inner = along_columns ? ir::column_variable : ir::row_variable;
  const int outer = along_columns ? ir::row_variable : ir::column_variable;
  const Size outer_stride = space[outer] == 1 ? ceil_div(space[inner], batch_unit) * batch_unit
                                              : offset.stride(outer).value();
  const ir::Index start = offset.substitute(inner, {}).substitute(outer, {});
  const auto is_aligned = [](const Size& size) { return size % batch_unit == 0; };
  const ir::KernelBuffer& buffer = kernel.buffers[access->buffer];
  const Size units = start.bound() / batch_unit + 1;
  if ((offset.stride(inner) != 1 && space[inner] != 1) || outer_stride == 0 ||
      !is_aligned(outer_stride) || !is_aligned(start.constant()) ||
      !std::ranges::all_of(start.terms(), is_aligned, &ir::Term::factor) || buffer.by_value ||
      buffer.alignment < 2 * batch_unit || units > most_batch_units) {
    return unfit;
  }
  return Operand{{.buffer = access->buffer,
                  .element_bytes = 2,
                  .offset = 0,
                  .inner = space[inner],
                  .outer = space[outer],
                  .batches = units,
                  .outer_stride = outer_stride,
                  .batch_stride = batch_unit},
                 inner == k_variable,
                 start};
}

// The instruction of the running maximum, if the link yields exp(x - max) and sums only that.
std::optional<int> find_maximum(const ir::Program& link) {
  const auto& all = link.instructions;
  const int weights = all.back().operands[0];
  if (!applies(all[weights], MapOp::exp) || !applies(all[all[weights].operands[0]], MapOp::sub)) {
    return std::nullopt;
  }
  const std::vector<int>& difference = all[all[weights].operands[0]].operands;
  const int maximum = difference[1];
  const bool is_plain = std::ranges::all_of(all, [&](const ir::Instruction& instruction) {
    const auto* running = instruction.as<Running>();
    return running != nullptr
               ? instruction.operands[0] ==
                     (running->kind == ReduceKind::max ? difference[0] : weights)
               : instruction.as<Store>() == nullptr && instruction.as<Partner>() == nullptr;
  });
  const auto* running = all[maximum].as<Running>();
  return is_plain && running != nullptr && running->kind == ReduceKind::max ? std::optional(maximum)
                                                                            : std::nullopt;
}

// The softmax multiplies every score in any case, so it takes over a last positive factor. That
// may lie before selections of minus infinity.
void extract_scores(const ir::Program& link, int scores, Problem& problem) {
  constexpr double least_scale = 1e-6;
  problem.scores = ir::with_space_of(link);
  ir::ProgramCopier copier(link, problem.scores);
  copier.copy_effects();
  const auto without_scale = [&](const auto& self, int number) -> int {
    ir::Instruction step = link.instructions[number];
    const auto number_at = [&](std::size_t i) {
      return number_of(link.instructions[step.operands[i]]);
    };
    if (applies(step, MapOp::mul) || applies(step, MapOp::div)) {
      const double factor = applies(step, MapOp::mul) ? number_at(1) : 1 / number_at(1);
      if (factor >= least_scale && factor <= 1 / least_scale) {
        problem.scale = factor;
        return copier.copy(step.operands[0]);
      }
    }
    for (const std::size_t kept : {1U, 2U}) {
      if (applies(step, MapOp::select) &&
          number_at(3 - kept) == -std::numeric_limits<double>::infinity()) {
        for (std::size_t i = 0; i < step.operands.size(); ++i) {
          step.operands[i] =
              i == kept ? self(self, step.operands[i]) : copier.copy(step.operands[i]);
        }
        return append(problem.scores, std::move(step));
      }
    }
    return copier.copy(number);
  };
  const int unscaled = without_scale(without_scale, scores);
  append(problem.scores, {Yield{}, DType::f32, {unscaled}});
}

ir::BlockMask visit_all(const ir::Program& link) {
  ir::Program program{link.batch};
  program.instructions = {{Constant{Size(1)}, DType::boolean}, {Yield{}, DType::boolean, {0}}};
  return {link.rows, link.columns, std::move(program)};
}

std::optional<int> find_switch(const ir::Kernel& kernel, const Problem& problem) {
  const std::vector<ir::Access>& accesses = problem.scores.accesses;
  const auto found = std::ranges::find_if(accesses, [&](const ir::Access& access) {
    return kernel.buffers[access.buffer].dtype == DType::boolean &&
           !kernel.buffers[access.buffer].by_value && ir::is_static(access.offset) &&
           access.offset.depends_on(ir::column_variable) &&
           ir::is_fixed_over_runs(access.offset, ir::column_variable, problem.visits.columns) &&
           (problem.masks_rows()
                ? ir::is_fixed_over_runs(access.offset, ir::row_variable, problem.visits.rows)
                : !access.offset.depends_on(ir::row_variable));
  });
  return problem.masks_keys() && found != accesses.end()
             ? std::optional(static_cast<int>(found - accesses.begin()))
             : std::nullopt;
}

// An accumulator may differ from column to column, so what is stored once for a row is then taken
// as the row's maximum.
ir::Program with_totals_as_accumulators(const ir::Program& old, int maximum) {
  using rabbet::attention::maximum_member;
  using rabbet::attention::sum_member;
  ir::Program epilogue = ir::with_space_of(old);
  ir::ProgramCopier copier(old, epilogue);
  for (int i = 0; i < std::ssize(old.instructions); ++i) {
    const ir::Instruction& instruction = old.instructions[i];
    if (const auto* carried = instruction.as<Carried>()) {
      const Accumulator total{carried->instruction == maximum ? maximum_member : sum_member};
      copier.replace(i, append(epilogue, {total, instruction.dtype}));
    } else if (const auto* store = instruction.as<Store>(); store != nullptr && store->per_group) {
      const int value = copier.copy(instruction.operands[0]);
      if (!ir::same_across_group(epilogue)[value]) {
        const DType dtype = compute_type(epilogue.instructions[value].dtype);
        copier.replace(instruction.operands[0],
                       append(epilogue, {Reduce{ReduceKind::max}, dtype, {value}}));
      }
    }
  }
  copier.copy_effects();
  return epilogue;
}

std::optional<Refused> check_form(const ir::Kernel& kernel) {
  const ir::Link& link = kernel.links.front();
  const ir::Part& part = kernel.parts.front();
  const DType dtype = kernel.product.value().dtype;
  if (kernel.links.size() != 1 || kernel.parts.size() != 1 || link.part.rights.size() != 1 ||
      part.rights.size() != 1 || link.product.visited_k || part.visited_tiles) {
    return refuse("attention's kernel runs two products, without siblings");
  }
  if ((dtype != DType::bf16 && dtype != DType::f16) || link.product.dtype != dtype) {
    return refuse("the operands are {}, not bf16 or f16", name_of(link.product.dtype));
  }
  if (link.product.k < 1 || std::max(link.product.k, part.program.columns) > largest_head ||
      link.product.k.varies() || part.program.columns.varies()) {
    return refuse("the sizes of keys and values must be fixed, and at most {}", largest_head);
  }
  const ir::Program& scores = link.part.program;
  if (scores.columns > longest_extent || scores.batch * scores.rows > longest_extent) {
    return refuse("there are more than {} queries or keys", longest_extent);
  }
  return std::nullopt;
}

}  // namespace

Refusable<Problem> describe_problem(const ir::Kernel& kernel) {
  if (auto refusal = check_form(kernel)) {
    return *refusal;
  }
  const ir::Link& link = kernel.links.front();
  const ir::Program& program = link.part.program;
  const ir::Part& part = kernel.parts.front();
  const std::optional<int> maximum = find_maximum(program);
  if (!maximum || program.instructions[*maximum].dtype != DType::f32) {
    return refuse("the weights are not the exponentials of fp32 scores less their maximum");
  }
  const Size& key_size = link.product.k;
  const std::array operands{
      describe_operand(kernel, link.product.left, {program.batch, program.rows, key_size},
                       ir::column_variable, "queries"),
      describe_operand(kernel, link.part.rights[0], {program.batch, key_size, program.columns},
                       ir::row_variable, "keys"),
      describe_operand(kernel, part.rights[0],
                       {program.batch, program.columns, part.program.columns}, ir::row_variable,
                       "values")};
  for (const Refusable<Operand>& operand : operands) {
    if (!operand) {
      return operand.refusal();
    }
  }
  Problem problem{.queries = *operands[0],
                  .keys = *operands[1],
                  .values = *operands[2],
                  .visits = kernel.product.value().visited_k.value_or(visit_all(program)),
                  .epilogue = with_totals_as_accumulators(part.program, *maximum),
                  .key_size = key_size};
  extract_scores(program, program.instructions[*maximum].operands[0], problem);
  problem.switch_access = find_switch(kernel, problem);
  return problem;
}

}  // namespace rabbet::cuda::attention
