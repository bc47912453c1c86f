#include "random/column_sums.h"

namespace rabbet::random {

void column_sums(Draft& d) {
  const std::int64_t rows = d.between(17, 300);
  const Shape shape{rows, d.between(32, 200)};
  const Value x = d.input(d.dtype, shape);
  const ir::ValueId wide = d.b.widen(x.id);
  const ir::ValueId extreme =
      d.b.reduce(d.one_of({ReduceKind::max, ReduceKind::min}), wide, {1}, true);
  const Value terms = d.describe(d.b.sub(wide, extreme), 2 * x.bound, x.exact);
  d.keep(terms);
  d.keep(d.describe(d.b.sum(terms.id, {0}), terms.bound * static_cast<double>(rows), terms.exact));
}

}  // namespace rabbet::random
