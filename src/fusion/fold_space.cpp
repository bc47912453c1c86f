#include "fusion/fold_space.h"

namespace rabbet::fusion {
namespace {

// flat = ((outer * rows + row) * gap + between) * columns + column, and the batch counts the
// pairs of outer and between.
struct Fold {
  Size rows, gap, columns;
};

template <class Program, class Visit>
void for_each_index(Program& program, Visit visit) {
  for (auto& access : program.accesses) {
    visit(access.offset);
  }
  for (auto& instruction : program.instructions) {
    if (auto* position = std::get_if<ir::scalar::Position>(&instruction.operation)) {
      visit(position->index);
    }
  }
}

void find_first_boundary(const ir::Index& index, const Size& total, Size& first) {
  for (const auto& [factor, digit] : index.terms()) {
    if (digit.nested) {
      find_first_boundary(*digit.nested, total, first);
    } else if (digit.variable == ir::column_variable) {
      const Size boundary = digit.divisor > 1 ? digit.divisor : digit.extent;
      if (boundary < first && divides(boundary, total)) {
        first = boundary;
      }
    }
  }
}

Fold fold_pointwise(const ir::Program& program) {
  const Size& total = program.columns;
  Size columns = total;
  for_each_index(program,
                 [&](const ir::Index& index) { find_first_boundary(index, total, columns); });
  for (const ir::Access& access : program.accesses) {
    const bool moves_along_row =
        !ir::is_fixed_over_runs(access.offset, ir::column_variable, columns);
    for (const auto& [factor, digit] : access.offset.terms()) {
      if (moves_along_row && factor == 1 && !digit.nested &&
          digit.variable == ir::column_variable && divides(columns, digit.divisor) &&
          divides(digit.divisor * digit.extent, total)) {
        return {digit.extent, digit.divisor / columns, columns};
      }
    }
  }
  return {columns == total ? Size(1) : total / columns, 1, columns};
}

}  // namespace

void fold_space(ir::Program& program, const std::optional<ReducedDigit>& reduced) {
  const Size total = program.columns;
  Fold fold;
  if (!reduced) {
    fold = fold_pointwise(program);
  } else {
    const bool along_columns = reduced->inner == 1;
    fold = along_columns ? Fold{total / reduced->extent, 1, reduced->extent}
                         : Fold{reduced->extent, 1, reduced->inner};
    program.grouping = {along_columns ? ir::Axis::column : ir::Axis::row,
                        reduced->block > 0 ? Size(reduced->block) : reduced->extent};
  }
  program.rows = fold.rows;
  program.columns = fold.columns;
  const Size plane = fold.rows * fold.columns;
  program.batch = plane == total ? Size(1) : total / plane;

  const ir::Index batch = ir::Index::variable(ir::batch_variable, program.batch);
  const ir::Index row = ir::Index::variable(ir::row_variable, program.rows);
  const ir::Index flat =
      ((batch / fold.gap * fold.rows + row) * fold.gap + batch % fold.gap) * fold.columns +
      ir::Index::variable(ir::column_variable, fold.columns);
  for_each_index(program,
                 [&](ir::Index& index) { index = index.substitute(ir::column_variable, flat); });
}

}  // namespace rabbet::fusion
