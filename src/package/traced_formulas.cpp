#include "package/traced_formulas.h"

#include "support/contains.h"
#include "support/fail.h"

namespace rabbet::package {
namespace {

using Op = Formula::Op;
using Operator = SizeFormula::Operator;
using Kind = SizeTrace::Kind;

FormulaId combine(Operator op, FormulaId a, FormulaId b, FormulaTable& table) {
  switch (op) {
    case Operator::add:
      return table.combine(Op::add, a, b);
    case Operator::subtract:
      return table.subtract(a, b);
    case Operator::multiply:
      return table.combine(Op::multiply, a, b);
    case Operator::divide:
      return table.combine(Op::divide, a, b);
    case Operator::modulo:
      return table.combine(Op::modulo, a, b);
    case Operator::min:
      return table.combine(Op::min, a, b);
    case Operator::max:
      return table.combine(Op::max, a, b);
    case Operator::variable:
      break;
  }
  internal_error("a size variable has no operands");
}

}  // namespace

FormulaId formula_of(const Size& size, int size_count, FormulaTable& table) {
  const SizeFormula* formula = size.formula();
  if (formula == nullptr) {
    return table.constant(size.value());
  }
  if (formula->op != Operator::variable) {
    const FormulaId left = formula_of(formula->left, size_count, table);
    return combine(formula->op, left, formula_of(formula->right, size_count, table), table);
  }
  if (formula->variable < 0 || formula->variable >= size_count) {
    fail("a formula uses size {}, but the package has {}", formula->variable, size_count);
  }
  return formula->variable;
}

Size size_of(FormulaId id, std::span<const Size> sizes, const FormulaTable& table) {
  const auto [op, left, right] = table.formulas()[id];
  if (op == Op::constant || op == Op::size) {
    return op == Op::size ? sizes[left] : Size(left);
  }
  const Size a = size_of(static_cast<FormulaId>(left), sizes, table);
  const Size b = size_of(static_cast<FormulaId>(right), sizes, table);
  switch (op) {
    case Op::add:
      return a + b;
    case Op::multiply:
      return a * b;
    case Op::divide:
      return a / b;
    case Op::modulo:
      return a % b;
    case Op::min:
      return min(a, b);
    case Op::max:
      return max(a, b);
    case Op::gcd:
      return SizeTrace::gcd(a, b);
    default:
      internal_error("a comparison is not a size");
  }
}

TracedFormulas::TracedFormulas(const SizeTrace& trace, std::span<const FormulaId> variables,
                               FormulaTable& table)
    : table_(table), of_step_(variables.begin(), variables.end()) {
  expect(variables.size() == trace.variables().size(), "there is a formula for each variable");
  for (const SizeTrace::Step& step : std::span(trace.steps()).subspan(variables.size())) {
    of_step_.push_back(translate(step));
    if (step.kind >= Kind::equality && step.kind != Kind::keys_apart) {
      require(of_step_.back(), step.value);
    }
  }
}

FormulaId TracedFormulas::of(const Size& size) const {
  const std::optional<int> step = SizeTrace::origin_of(size);
  return step ? of_step(*step) : table_.constant(size.value());
}

FormulaId TracedFormulas::translate(const SizeTrace::Step& step) {
  if (step.kind == Kind::literal) {
    return table_.constant(step.value);
  }
  const FormulaId a = of_step_[step.left];
  const FormulaId b = of_step_[step.right];
  switch (step.kind) {
    case Kind::arithmetic:
      // The work would have stopped at a divisor of 0.
      if (step.op == Operator::divide || step.op == Operator::modulo) {
        require(table_.negate(b), 0);
      }
      return combine(step.op, a, b, table_);
    case Kind::gcd:
      return table_.combine(Op::gcd, a, b);
    case Kind::equality:
      return table_.combine(Op::equal, a, b);
    case Kind::less:
      return table_.combine(Op::less, a, b);
    case Kind::order: {
      const FormulaId above = table_.combine(Op::less, b, a);
      return table_.subtract(above, table_.combine(Op::less, a, b));
    }
    default:
      return a;
  }
}

void TracedFormulas::require(FormulaId formula, std::int64_t value) {
  const FormulaId condition = table_.combine(Op::equal, formula, table_.constant(value));
  if (table_.as_constant(condition) != 1 && !contains(conditions_, condition)) {
    conditions_.push_back(condition);
  }
}

}  // namespace rabbet::package
