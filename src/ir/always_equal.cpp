#include "ir/always_equal.h"

#include <algorithm>

namespace rabbet::ir {
namespace {

// Written out, a formula can be exponentially longer than the graph that it is inferred from.
constexpr int most_formula_parts_compared = 1024;

bool are_made_alike(const Size& a, const Size& b, int& budget) {
  if (a != b || a.varies() != b.varies()) {
    return false;
  }
  const SizeFormula* f = a.formula();
  const SizeFormula* g = b.formula();
  if (f == g || f == nullptr || g == nullptr || f->op != g->op) {
    return f == g;
  }
  if (f->op == SizeFormula::Operator::variable) {
    return f->variable == g->variable;
  }
  return budget-- > 0 && are_made_alike(f->left, g->left, budget) &&
         are_made_alike(f->right, g->right, budget);
}

}  // namespace

bool always_equal(const Size& a, const Size& b) {
  int budget = most_formula_parts_compared;
  return are_made_alike(a, b, budget);
}

bool always_equal(const std::vector<Size>& a, const std::vector<Size>& b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) { return always_equal(x, y); });
}

}  // namespace rabbet::ir
