// What each row of the table says must agree with the row's own evaluation.
#include "ir/scalar_operations.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <regex>

namespace rabbet::ir {
namespace {

constexpr std::array ascending{-40.0, -7.5, -2.0, -0.75, -0.1, 0.1, 0.5, 1.0, 2.5, 9.0, 40.0};

bool same(double a, double b) {
  return (a == b && std::signbit(a) == std::signbit(b)) || (std::isnan(a) && std::isnan(b));
}

class Row : public testing::TestWithParam<MapOp> {
 protected:
  const ScalarOperation& row_ = describe(GetParam());
};

INSTANTIATE_TEST_SUITE_P(ScalarOperations, Row,
                         testing::ValuesIn(all_map_ops().begin(), all_map_ops().end()),
                         [](const auto& op) { return std::string(name_of(op.param)); });

TEST_P(Row, IsFoundByItsName) {
  EXPECT_EQ(map_op_named(row_.name), GetParam());
  EXPECT_EQ(operand_count(GetParam()), row_.arity);
}

TEST_P(Row, HasAnEvaluationForEachDTypeThatItTakes) {
  const bool evaluates = row_.signature != Signature::selection &&
                         row_.signature != Signature::conversion &&
                         row_.signature != Signature::bit_cast;
  EXPECT_EQ(row_.evaluate.floats != nullptr,
            evaluates && !unmet_requirement(GetParam(), DType::f32));
  EXPECT_EQ(row_.evaluate.integers != nullptr,
            evaluates && !unmet_requirement(GetParam(), DType::i64));
}

TEST_P(Row, HasTheTraitsThatItClaims) {
  const auto [floats, integers] = row_.evaluate;
  const OperationTraits& traits = row_.traits;
  for (const double a : {-3.0, -0.0, 0.0, 2.0, 7.0}) {
    const auto whole = static_cast<std::int64_t>(a);
    if (traits.neutral) {
      EXPECT_TRUE(floats == nullptr || same(floats(a, *traits.neutral), a));
      EXPECT_TRUE(integers == nullptr || integers(whole, std::llround(*traits.neutral)) == whole);
    }
    if (traits.commutes) {
      EXPECT_TRUE(floats == nullptr || same(floats(a, 5), floats(5, a)));
      EXPECT_TRUE(integers == nullptr || integers(whole, 5) == integers(5, whole));
    }
    if (traits.folds_integers) {
      EXPECT_NO_THROW(integers(5, whole));
    }
  }
}

TEST_P(Row, MovesAsItsIntervalRuleSays) {
  const auto evaluate = row_.evaluate.floats;
  for (std::size_t i = 1; evaluate != nullptr && i < ascending.size(); ++i) {
    const double low = ascending[i - 1];
    const double high = ascending[i];
    const double rise = evaluate(high, 2) - evaluate(low, 2);  // NaN outside the domain
    if (row_.interval_rule == IntervalRule::increasing) {
      EXPECT_FALSE(rise < 0) << low;
      EXPECT_FALSE(evaluate(2, high) < evaluate(2, low)) << low;
    } else if (row_.interval_rule == IntervalRule::decreasing) {
      EXPECT_FALSE(rise > 0) << low;
    } else if (row_.interval_rule == IntervalRule::unit_slope) {
      EXPECT_LE(std::abs(rise), high - low) << low;
    }
  }
}

TEST(ScalarOperations, NoSourceReliesOnTheOrderOfTheEnumerators) {
  const std::regex ordering(R"( [<>]=? MapOp::|MapOp::\w+ [-+<>]|_cast<[\w:]+>\(MapOp::)");
  const std::filesystem::path root = RABBET_SOURCE_DIR;
  int lines_with_operations = 0;
  for (const char* folder : {"cli", "include", "python/native", "src"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root / folder)) {
      std::ifstream file(entry.path());
      for (std::string line; entry.is_regular_file() && std::getline(file, line);) {
        if (line.find("MapOp::") != std::string::npos) {
          ++lines_with_operations;
          EXPECT_FALSE(std::regex_search(line, ordering)) << entry.path() << ": " << line;
        }
      }
    }
  }
  EXPECT_GT(lines_with_operations, std::ssize(all_map_ops()));
}

}  // namespace
}  // namespace rabbet::ir
