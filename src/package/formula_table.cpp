#include "package/formula_table.h"

#include <algorithm>
#include <iterator>

#include "support/fail.h"

namespace rabbet::package {
namespace {

using Op = Formula::Op;

// Size's operators throw Error where they would overflow.
std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  return (Size(a) + b).value();
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  return (Size(a) * b).value();
}

std::int64_t magnitude(const SizeRange& range) {
  return std::max(checked_product(range.least, -1), range.most);
}

template <class Polynomial>
void add_term(Polynomial& polynomial, const std::vector<FormulaId>& factors, std::int64_t times) {
  std::int64_t& coefficient = polynomial[factors];
  coefficient = checked_sum(coefficient, times);
  if (coefficient == 0) {
    polynomial.erase(factors);
  }
}

// Removes the constant term, and returns it.
template <class Polynomial>
std::int64_t take_constant(Polynomial& polynomial) {
  const auto term = polynomial.extract(std::vector<FormulaId>());
  return term ? term.mapped() : 0;
}

}  // namespace

FormulaTable::FormulaTable(std::span<const SizeRange> sizes) {
  for (const SizeRange& range : sizes) {
    const auto id = static_cast<FormulaId>(formulas_.size());
    formulas_.push_back({Op::size, id});
    bounds_.push_back(range);
    polynomials_.push_back({{{id}, 1}});
    by_polynomial_.emplace(polynomials_.back(), id);
  }
}

std::optional<std::int64_t> FormulaTable::as_constant(FormulaId id) const {
  return formulas_[id].op == Op::constant ? std::optional(formulas_[id].left) : std::nullopt;
}

std::optional<FormulaTable::Linear> FormulaTable::as_linear(FormulaId id) const {
  Polynomial polynomial = polynomials_[id];
  const std::int64_t offset = take_constant(polynomial);
  if (polynomial.size() != 1) {
    return std::nullopt;
  }
  const auto& [factors, scale] = *polynomial.begin();
  const bool is_linear = factors.size() == 1 && formulas_[factors[0]].op == Op::size && scale > 0;
  return is_linear ? std::optional(Linear{factors[0], scale, offset}) : std::nullopt;
}

FormulaId FormulaTable::constant(std::int64_t value) {
  return formula_of(value == 0 ? Polynomial() : Polynomial{{{}, value}});
}

FormulaId FormulaTable::subtract(FormulaId a, FormulaId b) {
  return combine(Op::add, a, combine(Op::multiply, b, constant(-1)));
}

FormulaId FormulaTable::negate(FormulaId id) {
  return combine(Op::equal, id, constant(0));
}

SizeRange FormulaTable::bounds_of(const Formula& formula) const {
  if (formula.op == Op::constant) {
    return {formula.left, formula.left};
  }
  const SizeRange& a = bounds_[formula.left];
  const SizeRange& b = bounds_[formula.right];
  const auto over_corners = [&](auto operation) {
    const auto [least, most] = std::minmax({operation(a.least, b.least), operation(a.least, b.most),
                                            operation(a.most, b.least), operation(a.most, b.most)});
    return SizeRange{least, most};
  };
  const auto own = [&](std::int64_t x, std::int64_t y) { return apply(formula.op, x, y); };
  switch (formula.op) {
    case Op::add:
      return over_corners(checked_sum);
    case Op::multiply:
      return over_corners(checked_product);
    case Op::min:
    case Op::max:
      return over_corners(own);
    case Op::divide:
      return b.least > 0 ? over_corners(own) : SizeRange{-magnitude(a), magnitude(a)};
    case Op::modulo:
      return b.least > 0 ? SizeRange{0, b.most - 1} : SizeRange{-magnitude(b), magnitude(b)};
    case Op::gcd:
      return {a.least > 0 || b.least > 0 ? 1 : 0, std::max(magnitude(a), magnitude(b))};
    default:
      return {0, 1};
  }
}

FormulaId FormulaTable::append(const Formula& formula, Polynomial polynomial) {
  const auto id = static_cast<FormulaId>(formulas_.size());
  bounds_.push_back(bounds_of(formula));
  formulas_.push_back(formula);
  by_polynomial_.emplace(polynomial, id);
  polynomials_.push_back(std::move(polynomial));
  return id;
}

FormulaId FormulaTable::formula_of(const Polynomial& polynomial) {
  if (const auto known = by_polynomial_.find(polynomial); known != by_polynomial_.end()) {
    return known->second;
  }
  if (polynomial.empty()) {
    return append({Op::constant, 0}, polynomial);
  }
  const auto& [factors, coefficient] = *polynomial.begin();
  if (polynomial.size() > 1) {
    const FormulaId first = formula_of({*polynomial.begin()});
    const FormulaId rest = formula_of({std::next(polynomial.begin()), polynomial.end()});
    return append({Op::add, first, rest}, polynomial);
  }
  if (factors.empty()) {
    return append({Op::constant, coefficient}, polynomial);
  }
  const Monomial others(factors.begin(), factors.end() - 1);
  return append({Op::multiply, formula_of({{others, coefficient}}), factors.back()}, polynomial);
}

FormulaId FormulaTable::opaque(Op op, FormulaId a, FormulaId b) {
  const Formula formula{op, a, b};
  if (const SizeRange bounds = bounds_of(formula); bounds.least == bounds.most) {
    return constant(bounds.least);
  }
  const auto [known, is_new] = opaque_.try_emplace({op, a, b}, formulas_.size());
  return is_new ? append(formula, {{{known->second}, 1}}) : known->second;
}

std::optional<FormulaTable::Division> FormulaTable::divide_terms(FormulaId a,
                                                                 FormulaId divisor) const {
  if (polynomials_[divisor].size() != 1 || bounds_[divisor].least <= 0) {
    return std::nullopt;
  }
  const auto& [by_factors, by] = *polynomials_[divisor].begin();
  Division division;
  for (const auto& [factors, coefficient] : polynomials_[a]) {
    if (coefficient % by == 0 && std::ranges::includes(factors, by_factors)) {
      Monomial left;
      std::ranges::set_difference(factors, by_factors, std::back_inserter(left));
      division.quotient[left] = coefficient / by;
    } else {
      division.remainder[factors] = coefficient;
    }
  }
  return division;
}

FormulaId FormulaTable::divide(Op op, FormulaId a, FormulaId b) {
  if (a == b && bounds_[b].least > 0) {
    return constant(op == Op::divide ? 1 : 0);
  }
  const std::optional<Division> division = divide_terms(a, b);
  if (!division) {
    return opaque(op, a, b);
  }
  const FormulaId rest = formula_of(division->remainder);
  const bool is_small = bounds_[rest].least >= 0 && is_less(rest, b) == true;
  if (op == Op::modulo) {
    return is_small ? rest : opaque(op, rest, b);
  }
  const FormulaId whole = formula_of(division->quotient);
  return is_small ? whole : combine(Op::add, whole, opaque(op, rest, b));
}

FormulaId FormulaTable::gcd(FormulaId a, FormulaId b) {
  for (const auto& [number, divisor] : {std::pair(a, b), std::pair(b, a)}) {
    const std::optional<Division> division = divide_terms(number, divisor);
    if (division && division->remainder.empty()) {
      return divisor;
    }
  }
  return opaque(Op::gcd, a, b);
}

std::optional<bool> FormulaTable::is_less(FormulaId a, FormulaId b) const {
  if (bounds_[a].most < bounds_[b].least || bounds_[a].least >= bounds_[b].most) {
    return bounds_[a].most < bounds_[b].least;
  }
  Polynomial left = polynomials_[a];
  Polynomial right = polynomials_[b];
  const bool has_less_constant = take_constant(left) < take_constant(right);
  return left == right ? std::optional(has_less_constant) : std::nullopt;
}

FormulaId FormulaTable::combine(Op op, FormulaId a, FormulaId b) {
  if (op == Op::add) {
    Polynomial sum = polynomials_[a];
    for (const auto& [factors, coefficient] : polynomials_[b]) {
      add_term(sum, factors, coefficient);
    }
    return formula_of(sum);
  }
  if (op == Op::multiply) {
    Polynomial product;
    for (const auto& [left, times] : polynomials_[a]) {
      for (const auto& [right, coefficient] : polynomials_[b]) {
        Monomial factors;
        std::ranges::merge(left, right, std::back_inserter(factors));
        add_term(product, factors, checked_product(times, coefficient));
      }
    }
    return formula_of(product);
  }
  if (as_constant(a) && as_constant(b)) {
    return constant(apply(op, formulas_[a].left, formulas_[b].left));
  }
  if (op == Op::divide || op == Op::modulo) {
    return divide(op, a, b);
  }
  if (op == Op::gcd) {
    return gcd(a, b);
  }
  const std::optional<bool> below = is_less(a, b);
  const std::optional<bool> above = is_less(b, a);
  if (op == Op::less) {
    return below ? constant(*below ? 1 : 0) : opaque(op, a, b);
  }
  if (op == Op::equal && (a == b || below == true || above == true)) {
    return constant(a == b ? 1 : 0);
  }
  if (op != Op::equal && (below == false || above == false)) {
    return (op == Op::min) == (above == false) ? a : b;
  }
  return opaque(op, std::min(a, b), std::max(a, b));
}

}  // namespace rabbet::package
