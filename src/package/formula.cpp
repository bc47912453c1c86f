#include "package/formula.h"

#include <algorithm>
#include <numeric>

#include "support/fail.h"

namespace rabbet::package {
namespace {

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

std::int64_t apply(Formula::Op op, std::int64_t a, std::int64_t b) {
  switch (op) {
    case Formula::Op::add:
      return a + b;
    case Formula::Op::multiply:
      return a * b;
    case Formula::Op::divide:
      return floor_quotient(a, b);
    case Formula::Op::modulo:
      return b == 0 ? 0 : a - floor_quotient(a, b) * b;
    case Formula::Op::min:
      return std::min(a, b);
    case Formula::Op::max:
      return std::max(a, b);
    case Formula::Op::gcd:
      return std::gcd(a, b);
    case Formula::Op::equal:
      return a == b ? 1 : 0;
    case Formula::Op::less:
      return a < b ? 1 : 0;
    case Formula::Op::constant:
    case Formula::Op::size:
      break;
  }
  internal_error("a constant or a size has no operands");
}

void evaluate(std::span<const Formula> formulas, std::span<const std::int64_t> sizes,
              std::span<std::int64_t> values) {
  std::int64_t* const first = values.data();
  std::int64_t* next = first;
  for (const auto& [op, left, right] : formulas) {
    if (op == Formula::Op::constant) {
      *next++ = left;
    } else {
      *next++ = op == Formula::Op::size ? sizes[left] : apply(op, first[left], first[right]);
    }
  }
}

FormulaId FormulaCopier::copy(FormulaId id) {
  copy_of_.resize(source_.size(), -1);
  if (copy_of_[id] < 0) {
    Formula formula = source_[id];
    if (formula.has_operands()) {
      formula.left = copy(static_cast<FormulaId>(formula.left));
      formula.right = copy(static_cast<FormulaId>(formula.right));
    }
    copy_of_[id] = static_cast<FormulaId>(copies_.size());
    copies_.push_back(formula);
  }
  return copy_of_[id];
}

std::vector<FormulaId> FormulaCopier::copy(std::vector<FormulaId> ids) {
  for (FormulaId& id : ids) {
    id = copy(id);
  }
  return ids;
}

}  // namespace rabbet::package
