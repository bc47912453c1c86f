// Turns sizes into formulas over a package's sizes, and back.
#pragma once

#include <span>
#include <vector>

#include "package/formula_table.h"
#include "rabbet/size.h"
#include "support/size_trace.h"

namespace rabbet::package {

// For a size that was built from `Size::variable`, which then stands for the package's size.
FormulaId formula_of(const Size& size, int size_count, FormulaTable& table);

// Computes the formula from `sizes`. Unless it is a constant, the result is traced as they are.
Size size_of(FormulaId id, std::span<const Size> sizes, const FormulaTable& table);

// What a trace has noted, with each of its variables replaced by a formula.
class TracedFormulas {
 public:
  TracedFormulas(const SizeTrace& trace, std::span<const FormulaId> variables, FormulaTable& table);

  // Wherever none of these is 0, the result of the traced work is right.
  const std::vector<FormulaId>& conditions() const { return conditions_; }

  FormulaId of_step(int step) const { return of_step_.at(step); }
  // For a size of that trace, or one that is not traced.
  FormulaId of(const Size& size) const;

 private:
  FormulaId translate(const SizeTrace::Step& step);
  void require(FormulaId formula, std::int64_t value);

  FormulaTable& table_;
  std::vector<FormulaId> of_step_, conditions_;
};

}  // namespace rabbet::package
