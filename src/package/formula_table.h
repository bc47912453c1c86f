// Builds formulas in a normal form, so that equal ones are nearly always one formula.
//
// The form is a polynomial over the sizes and over the results of the other operations. It also
// knows bounds on each formula, which settle most comparisons and show that nothing overflows.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "package/formula.h"
#include "rabbet/package.h"

namespace rabbet::package {

class FormulaTable {
 public:
  explicit FormulaTable(std::span<const SizeRange> sizes);

  const std::vector<Formula>& formulas() const { return formulas_; }
  // They hold at all sizes, but need not be reached.
  const SizeRange& bounds(FormulaId id) const { return bounds_[id]; }
  std::optional<std::int64_t> as_constant(FormulaId id) const;

  // The formula of size number `i` is `i`.
  FormulaId constant(std::int64_t value);
  // Throws Error if the result may overflow at some size.
  FormulaId combine(Formula::Op op, FormulaId a, FormulaId b);
  FormulaId subtract(FormulaId a, FormulaId b);
  // 1 where the formula is 0, and 0 elsewhere.
  FormulaId negate(FormulaId id);

  // `scale * size + offset`, with a positive scale.
  struct Linear {
    int size;
    std::int64_t scale, offset;
  };
  std::optional<Linear> as_linear(FormulaId id) const;

 private:
  using Monomial = std::vector<FormulaId>;              // its factors, in order
  using Polynomial = std::map<Monomial, std::int64_t>;  // no coefficient is 0

  struct Division {
    Polynomial quotient, remainder;
  };

  FormulaId append(const Formula& formula, Polynomial polynomial);
  FormulaId formula_of(const Polynomial& polynomial);
  // An operation that is not looked into.
  FormulaId opaque(Formula::Op op, FormulaId a, FormulaId b);
  SizeRange bounds_of(const Formula& formula) const;

  // Takes out the terms that the divisor divides, if it is one positive term.
  std::optional<Division> divide_terms(FormulaId a, FormulaId divisor) const;
  FormulaId divide(Formula::Op op, FormulaId a, FormulaId b);
  FormulaId gcd(FormulaId a, FormulaId b);
  // Whether a < b, if the answer is plainly the same at all sizes.
  std::optional<bool> is_less(FormulaId a, FormulaId b) const;

  std::vector<Formula> formulas_;
  std::vector<SizeRange> bounds_;
  std::vector<Polynomial> polynomials_;
  std::map<Polynomial, FormulaId> by_polynomial_;
  std::map<std::tuple<Formula::Op, FormulaId, FormulaId>, FormulaId> opaque_;
};

}  // namespace rabbet::package
