#include "fusion/hidden_blocks.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "ir/block_masks.h"
#include "ir/program_copier.h"

namespace rabbet::fusion {
namespace {

using namespace ir::scalar;

// What an instruction gives in a hidden block.
enum class Hidden { unknown, minus_infinity, zero, positive_constant };

// The extent of the blocks of a variable over which an index is fixed, if it is one digit of it.
std::optional<Size> block_extent(const ir::Index& index, int variable, const Size& whole) {
  std::optional<Size> extent;
  for (const ir::Term& term : index.terms()) {
    const bool is_own = !term.digit.nested && term.digit.variable == variable;
    if (term.digit.nested || (is_own && (extent || term.digit.divisor == 1))) {
      return std::nullopt;
    }
    extent = is_own ? std::optional(term.digit.divisor) : extent;
  }
  if (extent && *extent < whole && !divides(ir::mask_block, *extent)) {
    return std::nullopt;
  }
  return extent.value_or(whole);
}

// `needs_columns` rules out a mask that hides only whole rows.
std::optional<ir::BlockMask> as_block_mask(const ir::Program& link, int condition,
                                           bool needs_columns) {
  const auto* load = link.instructions[condition].as<Load>();
  if (load == nullptr || !ir::is_static(link.accesses[load->access].offset)) {
    return std::nullopt;
  }
  ir::Access access = link.accesses[load->access];
  const auto rows = block_extent(access.offset, ir::row_variable, link.rows);
  const auto columns = block_extent(access.offset, ir::column_variable, link.columns);
  if (!rows || !columns || (*columns >= link.columns && (needs_columns || *rows >= link.rows))) {
    return std::nullopt;
  }
  ir::Program program{link.batch, ceil_div(link.rows, *rows), ceil_div(link.columns, *columns)};
  access.offset =
      access.offset
          .substitute(ir::row_variable, ir::Index::variable(ir::row_variable, program.rows) * *rows)
          .substitute(ir::column_variable,
                      ir::Index::variable(ir::column_variable, program.columns) * *columns);
  program.accesses = {access};
  program.instructions = {{Load{0}, DType::boolean}, {Yield{}, DType::boolean, {0}}};
  return ir::BlockMask{*rows, *columns, std::move(program)};
}

Hidden of_constant(double number) {
  if (number == -std::numeric_limits<double>::infinity()) {
    return Hidden::minus_infinity;
  }
  return number == 0 ? Hidden::zero : number > 0 ? Hidden::positive_constant : Hidden::unknown;
}

// Operands of which nothing is known are taken to be finite.
Hidden of_operation(MapOp op, const std::vector<Hidden>& operands) {
  using enum Hidden;
  const auto have = [&](Hidden wanted) { return std::ranges::count(operands, wanted); };
  switch (op) {
    case MapOp::cast:
      return operands[0];
    case MapOp::exp:
      return have(minus_infinity) > 0 ? zero : unknown;
    case MapOp::neg:
      return have(zero) > 0 ? zero : unknown;
    case MapOp::add:
      return have(minus_infinity) > 0 ? minus_infinity : have(zero) == 2 ? zero : unknown;
    case MapOp::sub:
      return operands[0] == minus_infinity ? minus_infinity : have(zero) == 2 ? zero : unknown;
    case MapOp::mul:
    case MapOp::div: {
      const Hidden scaled =
          op == MapOp::mul && operands[0] == positive_constant ? operands[1] : operands[0];
      if (scaled == minus_infinity && have(positive_constant) > 0) {
        return minus_infinity;
      }
      return operands[0] == zero || (op == MapOp::mul && operands[1] == zero) ? zero : unknown;
    }
    case MapOp::select:
      return operands[1] == operands[2] ? operands[1] : unknown;
    default:
      return unknown;
  }
}

// What each instruction gives where `selection` is minus infinity.
std::vector<Hidden> hidden_values(const ir::Program& link, int selection) {
  std::vector<Hidden> values;
  for (const ir::Instruction& instruction : link.instructions) {
    std::vector<Hidden> operands;
    operands.reserve(instruction.operands.size());
    for (const int operand : instruction.operands) {
      operands.push_back(values[operand]);
    }
    Hidden value = Hidden::unknown;
    if (std::ssize(values) == selection) {
      value = Hidden::minus_infinity;
    } else if (const std::optional<double> number = number_of(instruction)) {
      value = of_constant(*number);
    } else if (const auto* apply = instruction.as<Apply>(); apply && is_float(instruction.dtype)) {
      value = of_operation(apply->op, operands);
    }
    values.push_back(value);
  }
  return values;
}

// The last selection by blocks that makes all of `results` the `wanted` value.
std::optional<HiddenBlocks> find_blocks(const ir::Program& link, const std::vector<int>& results,
                                        Hidden wanted) {
  for (int i = static_cast<int>(link.instructions.size()); i-- > 0;) {
    const ir::Instruction& instruction = link.instructions[i];
    if (!applies(instruction, MapOp::select) ||
        number_of(link.instructions[instruction.operands[2]]) !=
            -std::numeric_limits<double>::infinity()) {
      continue;
    }
    std::optional<ir::BlockMask> mask =
        as_block_mask(link, instruction.operands[0], wanted == Hidden::minus_infinity);
    const std::vector<Hidden> values = mask ? hidden_values(link, i) : std::vector<Hidden>();
    if (mask &&
        std::ranges::all_of(results, [&](int result) { return values[result] == wanted; })) {
      return HiddenBlocks{i, std::move(*mask)};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<HiddenBlocks> find_hidden_scores(const ir::Program& link, int scores) {
  return find_blocks(link, {scores}, Hidden::minus_infinity);
}

void pass_over_hidden_blocks(ir::Kernel& kernel) {
  ir::Program& old = kernel.links.back().part.program;
  std::vector<int> yielded;
  for (const ir::Instruction& instruction : old.instructions) {
    if (instruction.as<Yield>() != nullptr) {
      yielded.push_back(instruction.operands[0]);
    }
  }
  std::optional<HiddenBlocks> hidden = find_blocks(old, yielded, Hidden::zero);
  if (!hidden) {
    return;
  }
  ir::Program link = ir::with_space_of(old);
  ir::ProgramCopier copier(old, link);
  copier.replace(hidden->selection, copier.copy(old.instructions[hidden->selection].operands[1]));
  copier.copy_effects();
  copier.copy_yields();
  old = std::move(link);
  kernel.product.value().visited_k = std::move(hidden->mask);
}

}  // namespace rabbet::fusion
