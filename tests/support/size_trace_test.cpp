#include "support/size_trace.h"

#include <gtest/gtest.h>

namespace rabbet {
namespace {

struct Traced : testing::Test {
  bool holds_at(std::int64_t value) const { return trace.replay({&value, 1}).has_value(); }

  std::int64_t start = 12;
  SizeTrace trace{{&start, 1}};
  Size n = trace.variables()[0];
};

TEST_F(Traced, ArithmeticIsRepeatedAtAnyValue) {
  const Size result = max(n * 3 - 1, 40) / 2;
  const std::int64_t other = 101;
  const Size settled = SizeTrace::settled(result, trace.replay({&other, 1}).value());
  EXPECT_EQ(settled, 151);
  EXPECT_TRUE(settled.varies());
}

TEST_F(Traced, ComparisonsMustComeOutTheSame) {
  EXPECT_TRUE(n < 20 && n != 16 && divides(4, n));
  EXPECT_TRUE(holds_at(8));
  EXPECT_FALSE(holds_at(24) || holds_at(16) || holds_at(9));
}

TEST_F(Traced, AnInequalityDoesNotTellEqualFromLess) {
  EXPECT_TRUE(n <= 16 && n > 3);
  EXPECT_TRUE(holds_at(16) && holds_at(4));
  EXPECT_FALSE(holds_at(17) || holds_at(3));
}

TEST_F(Traced, AnUpperBoundServesAllSmallerValues) {
  EXPECT_EQ(SizeTrace::upper_bound(n), 16);
  EXPECT_EQ(SizeTrace::upper_bound(Size::varying(12)), 12);
  EXPECT_TRUE(holds_at(16) && holds_at(1));
  EXPECT_FALSE(holds_at(17));
}

TEST_F(Traced, AnEstimateNotesNothing) {
  EXPECT_EQ(SizeTrace::unnoted([&] { return n < 13 ? (n * 2).value() : 0; }), 24);
  EXPECT_TRUE(holds_at(100));
  EXPECT_EQ(n.value(), 12);
  EXPECT_FALSE(holds_at(100));
}

TEST_F(Traced, AValueThatIsReadMustStay) {
  EXPECT_EQ((n % 5).value(), 2);
  EXPECT_TRUE(holds_at(17));
  EXPECT_FALSE(holds_at(18));
}

TEST_F(Traced, KeysStayEqualOrApart) {
  EXPECT_EQ(SizeTrace::key_of(n), SizeTrace::key_of(n / 2 * 2));
  EXPECT_NE(SizeTrace::key_of(n), SizeTrace::key_of(n * n / 4));
  EXPECT_TRUE(holds_at(14));
  EXPECT_FALSE(holds_at(13) || holds_at(4));
}

TEST_F(Traced, ADivisorOfALiteralIsALiteral) {
  EXPECT_TRUE(SizeTrace::common_divisor(n * 2, n * 3).varies());
  EXPECT_FALSE(SizeTrace::common_divisor(n, 8).varies());
  EXPECT_TRUE(holds_at(20));
  EXPECT_FALSE(holds_at(16));
}

TEST_F(Traced, NothingIsNotedOnceItIsClosed) {
  trace.close();
  EXPECT_EQ((n + 1).value(), 13);
  EXPECT_TRUE(holds_at(5));
}

}  // namespace
}  // namespace rabbet
