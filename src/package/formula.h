// Formulas over a package's sizes, as the package stores them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rabbet::package {

// A formula's position in its list.
using FormulaId = int;

struct Formula {
  // Division rounds down, and gives 0 for a divisor of 0. Comparisons give 0 or 1.
  enum class Op { constant, size, add, multiply, divide, modulo, min, max, gcd, equal, less };

  Op op;
  // Earlier formulas. For a constant `left` is its value, and for a size that size's number.
  std::int64_t left = 0, right = 0;

  bool has_operands() const { return op != Op::constant && op != Op::size; }
};

// For an operation that has operands.
std::int64_t apply(Formula::Op op, std::int64_t a, std::int64_t b);

// Writes one value for each formula.
void evaluate(std::span<const Formula> formulas, std::span<const std::int64_t> sizes,
              std::span<std::int64_t> values);

// Copies formulas with all that they depend on, and so leaves the unused ones behind.
class FormulaCopier {
 public:
  // `source` may grow in the meantime.
  explicit FormulaCopier(const std::vector<Formula>& source) : source_(source) {}

  FormulaId copy(FormulaId id);
  std::vector<FormulaId> copy(std::vector<FormulaId> ids);
  const std::vector<Formula>& copies() const { return copies_; }

 private:
  const std::vector<Formula>& source_;
  std::vector<FormulaId> copy_of_;  // -1 where there is none
  std::vector<Formula> copies_;
};

}  // namespace rabbet::package
