#include "package/formula_table.h"

#include <gmock/gmock.h>

#include <array>
#include <random>

#include "error_of.h"
#include "package/size_set.h"

namespace rabbet::package {
namespace {

using Op = Formula::Op;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::array<SizeRange, 2> ranges{{{0, 6}, {1, 9}}};
constexpr FormulaId a = 0;
constexpr FormulaId b = 1;

TEST(FormulaTable, RandomFormulasKeepTheirValuesAndStayInTheirBounds) {
  constexpr std::array ops{Op::add, Op::add, Op::multiply, Op::multiply, Op::divide, Op::modulo,
                           Op::min, Op::max, Op::gcd,      Op::equal,    Op::less};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (int trial = 0; trial < 1000; ++trial) {
    FormulaTable table(ranges);
    std::vector<Formula> plain{{Op::size, a}, {Op::size, b}};
    std::vector<FormulaId> ids{a, b};
    for (int i = 0; i < 3; ++i) {
      plain.push_back({Op::constant, static_cast<int>(random() % 12) - 3});
      ids.push_back(table.constant(plain.back().left));
    }
    for (int i = 0; i < 8; ++i) {
      const auto left = static_cast<int>(random() % ids.size());
      const auto right = static_cast<int>(random() % ids.size());
      plain.push_back({ops.at(random() % ops.size()), left, right});
      ids.push_back(table.combine(plain.back().op, ids[left], ids[right]));
    }
    std::vector<std::int64_t> wanted(plain.size());
    std::vector<std::int64_t> got(table.formulas().size());
    for (std::int64_t point = 0; point < 63; ++point) {
      const std::array sizes{point % 7, point / 7 + 1};
      evaluate(plain, sizes, wanted);
      evaluate(table.formulas(), sizes, got);
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const auto [least, most] = table.bounds(ids[i]);
        ASSERT_TRUE(got[ids[i]] == wanted[i] && least <= wanted[i] && wanted[i] <= most)
            << "formula " << i << " of trial " << trial << " at point " << point;
      }
    }
  }
}

TEST(FormulaTable, EqualPolynomialsAreOneFormula) {
  FormulaTable table(ranges);
  const FormulaId product = table.combine(Op::multiply, a, b);
  const FormulaId scaled = table.combine(Op::multiply, table.constant(384), product);
  EXPECT_EQ(table.combine(Op::multiply, b, a), product);
  EXPECT_EQ(table.combine(Op::divide, product, b), a);
  EXPECT_EQ(table.as_constant(table.combine(Op::modulo, scaled, table.constant(16))), 0);
  EXPECT_EQ(table.as_constant(table.combine(Op::less, table.subtract(b, table.constant(1)), b)), 1);
}

TEST(FormulaTable, RefusesWhatCouldOverflow) {
  FormulaTable table(ranges);
  const FormulaId large = table.constant(std::int64_t{1} << 61);
  EXPECT_THAT(test::error_of([&] { table.combine(Op::multiply, large, b); }),
              HasSubstr("overflows"));
}

TEST(SizeSet, FindsTheOneSizeThatAConditionLeavesOut) {
  constexpr std::array<SizeRange, 2> wide{{{1, 64}, {1, 500}}};
  FormulaTable table(wide);
  const FormulaId product = table.combine(Op::multiply, a, b);
  const FormulaId elsewhere =
      table.negate(table.combine(Op::equal, product, table.constant(61 * 499)));
  const FormulaId always = table.combine(Op::less, a, table.combine(Op::add, product, b));
  SizeSet missing(wide);
  SizeSet served = missing;
  EXPECT_THAT(served.keep_where(table.formulas(), std::array{always, elsewhere}),
              ElementsAre(elsewhere));
  EXPECT_THAT(served.member_with_largest(table.formulas(), product), ElementsAre(64, 500));
  missing.remove(served);
  EXPECT_EQ(missing.count(), 1);
  EXPECT_THAT(missing.arbitrary_member(), ElementsAre(61, 499));
}

}  // namespace
}  // namespace rabbet::package
