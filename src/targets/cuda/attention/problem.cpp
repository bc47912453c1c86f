#include "targets/cuda/attention/problem.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "ir/block_masks.h"
#include "ir/program_copier.h"
#include "ir/softmax_link.h"
#include "targets/cuda/attention/score_program.h"

namespace rabbet::cuda::attention {
namespace {

using namespace ir::scalar;
using rabbet::attention::batch_unit;

constexpr std::int64_t longest_extent = std::int64_t{1} << 29;
constexpr std::int64_t most_batch_units = std::int64_t{1} << 31;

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
                                    const Shape& space, int size_variable, std::string_view name) {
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
                 inner == size_variable,
                 start};
}

bool is_same_matrix(const Operand& a, const Operand& b) {
  const auto key = [](const Operand& operand) {
    const hopper::TmaTensor& tensor = operand.tensor;
    return std::tie(tensor.buffer, tensor.inner.size, tensor.outer.size, tensor.outer_stride.size,
                    operand.size_is_inner, operand.start);
  };
  return key(a) == key(b);
}

ir::BlockMask visit_all(const ir::Program& link) {
  ir::Program program{link.batch};
  program.instructions = {{Constant{Size(1)}, DType::boolean}, {Yield{}, DType::boolean, {0}}};
  return {link.rows, link.columns, std::move(program)};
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
  const ir::Program& scores = link.part.program;
  const DType dtype = kernel.product.value().dtype;
  const auto fits = [](const ir::Part& one) {
    return one.rights.size() == 1 && one.side_products.size() <= 1;
  };
  if (kernel.links.size() != 1 || kernel.parts.size() != 1 || !fits(link.part) || !fits(part) ||
      link.product.visited_k || part.visited_tiles) {
    return refuse("attention's kernel runs two steps of products, without siblings");
  }
  if (scores.grouping || ir::has<Store>(scores) || ir::has<Partner>(scores)) {
    return refuse("the work between the products is neither pointwise nor an online softmax");
  }
  if ((dtype != DType::bf16 && dtype != DType::f16) || link.product.dtype != dtype) {
    return refuse("the operands are {}, not bf16 or f16", name_of(link.product.dtype));
  }
  if (!ir::is_head_size(link.product.k) || !ir::is_head_size(part.program.columns) ||
      !std::ranges::all_of(link.part.side_products, ir::is_head_size, &ir::SideProduct::k)) {
    return refuse("the sizes of keys and values must be fixed, and at most {}", ir::largest_head);
  }
  if (scores.columns > longest_extent || scores.batch * scores.rows > longest_extent) {
    return refuse("there are more than {} queries or keys", longest_extent);
  }
  return std::nullopt;
}

// A problem with only its operands filled in.
Refusable<Problem> describe_operands(const ir::Kernel& kernel) {
  const ir::Link& link = kernel.links.front();
  const ir::Program& scores = link.part.program;
  const ir::Part& part = kernel.parts.front();
  std::optional<Refused> refusal;
  const auto describe = [&](const ir::Operand& operand, const Size& rows, const Size& columns,
                            int size_variable, std::string_view name) {
    Refusable<Operand> described =
        describe_operand(kernel, operand, {scores.batch, rows, columns}, size_variable, name);
    refusal = refusal || described ? refusal : described.refusal();
    return described ? *described : Operand{};
  };
  const auto queries = [&](const ir::Operand& operand, const Size& size) {
    return describe(operand, scores.rows, size, ir::column_variable, "queries");
  };
  const auto keys = [&](const ir::Operand& operand, const Size& size) {
    return describe(operand, size, scores.columns, ir::row_variable, "keys");
  };
  const auto values = [&](const ir::Operand& operand) {
    return describe(operand, scores.columns, part.program.columns, ir::column_variable, "values");
  };

  Problem problem{.queries = queries(link.product.left, link.product.k),
                  .keys = keys(link.part.rights[0], link.product.k)};
  std::vector<Operand> weighted{values(part.rights[0])};
  for (const ir::SideProduct& side : part.side_products) {
    weighted.push_back(values(side.right));
  }
  problem.values = weighted.front();
  for (const ir::SideProduct& side : link.part.side_products) {
    problem.side_queries = queries(side.left, side.k);
    problem.values = keys(side.right, side.k);
  }
  if (refusal) {
    return *refusal;
  }
  problem.yields = static_cast<int>(weighted.size());
  for (int yield = 0; yield < problem.yields; ++yield) {
    if (is_same_matrix(weighted[yield], problem.values)) {
      continue;
    }
    if (!is_same_matrix(weighted[yield], problem.keys)) {
      return refuse("each block would have to load more than two matrices");
    }
    problem.weighs_keys |= 1U << yield;
  }
  return problem;
}

}  // namespace

Refusable<Problem> describe_problem(const ir::Kernel& kernel) {
  if (auto refusal = check_form(kernel)) {
    return *refusal;
  }
  Refusable<Problem> problem = describe_operands(kernel);
  if (!problem) {
    return problem;
  }
  const ir::Program& link = kernel.links.front().part.program;
  problem->epilogue = kernel.parts.front().program;
  problem->has_softmax = ir::has<Running>(link);
  if (problem->has_softmax) {
    const std::optional<int> maximum = ir::find_running_maximum(link);
    if (!maximum || link.instructions[*maximum].dtype != DType::f32 || problem->side_queries ||
        problem->yields > 1) {
      return refuse("the weights are not the exponentials of fp32 scores less their maximum");
    }
    ScaledScores scores = extract_scores(link, link.instructions[*maximum].operands[0]);
    problem->scores = std::move(scores.program);
    problem->scale = scores.scale;
    if (const ir::Instruction* dropping = ir::find_dropping(link)) {
      problem->dropout = extract_dropout(link, *dropping);
      if (std::ranges::count_if(problem->dropout->instructions, &ir::Instruction::as<Accumulator>) >
          1) {
        return refuse("which weights are dropped depends on the scores");
      }
    }
    problem->epilogue = with_totals_as_accumulators(problem->epilogue, *maximum);
  } else {
    problem->scores = with_binary_exponentials(link);
  }
  problem->visits = kernel.product.value().visited_k.value_or(visit_all(link));
  problem->switch_access = ir::find_block_switch(kernel, problem->scores, problem->visits);
  return problem;
}

}  // namespace rabbet::cuda::attention
