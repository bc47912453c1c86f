#include "ir/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "ir/dependencies.h"

namespace rabbet::ir {
namespace {

std::string text(const Index& index) {
  return to_string(
      index, [](int variable) { return variable == row_variable ? "row" : "column"; },
      [](const Size& size) { return std::to_string(size.value()); });
}

TEST(Index, AReshapeAndItsInverseCancel) {
  const Index flat = Index::variable(row_variable, 6) * 40 + Index::variable(column_variable, 40);
  for (const Shape& shape : {Shape{2, 3, 5, 8}, Shape{12, 20}, Shape{3, 80}, Shape{240, 1}}) {
    EXPECT_EQ(text(flatten(unflatten(flat, shape), shape)), "row * 40 + column");
  }
}

TEST(Index, TellsHowARunMoves) {
  const Index column = Index::variable(column_variable, 96);
  const auto kind = [](const Index& index) { return run_pattern(index, column_variable, 8).kind; };
  EXPECT_EQ(kind(column / 32), RunPattern::uniform);
  EXPECT_EQ(kind((column + Size(16)) % 40), RunPattern::contiguous);
  EXPECT_EQ(kind((column + Size(4)) % 40), RunPattern::scattered);
  EXPECT_EQ(kind(column * 2), RunPattern::scattered);
  EXPECT_EQ(run_pattern(column + Size(12), column_variable, 8).multiple, 4);
}

TEST(Index, TellsTheStepOfARunThatMayWrap) {
  const Index column = Index::variable(column_variable, 96);
  const auto step = [](const Index& index) {
    return step_between_wraps(index, column_variable, 8).value_or(-1).value();
  };
  EXPECT_EQ(step((column + Size(95)) % 96), 1);
  EXPECT_EQ(step((column + Size(95)) % 96 * 2 + Size(1)), 2);
  EXPECT_EQ(step(column / 16 * 100 + column % 16 * 3), 3);
  // Its ends lie 7 apart, but the lanes between them are out of order.
  EXPECT_EQ(step(column % 2 * 2 + column / 2 % 2 + column / 4 * 4), -1);
}

TEST(Index, SimplifyingKeepsEveryValue) {
  std::mt19937 random(1);
  const auto small = [&] {
    return std::vector<std::int64_t>{1, 2, 3, 4, 5, 6, 8, 12}[random() % 8];
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const std::int64_t rows = small();
    const std::int64_t columns = small() * small();
    const std::int64_t row = static_cast<std::int64_t>(random()) % rows;
    const std::int64_t column = static_cast<std::int64_t>(random()) % columns;
    std::vector<std::pair<Index, std::int64_t>> known{
        {Index::variable(row_variable, rows), row},
        {Index::variable(column_variable, columns), column}};
    for (int step = 0; step < 10; ++step) {
      const auto [a, a_value] = known[random() % known.size()];
      const auto [b, b_value] = known.back();
      const std::int64_t n = small();
      const std::vector<std::pair<Index, std::int64_t>> options{{a + b * n, a_value + b_value * n},
                                                                {b / n, b_value / n},
                                                                {b % n, b_value % n},
                                                                {b + Size(n), b_value + n},
                                                                {b / n * n + b % n, b_value}};
      const auto& [index, value] = known.emplace_back(options[random() % options.size()]);
      ASSERT_EQ(index.evaluate([&](int v) { return v == row_variable ? row : column; }), value)
          << text(index);
      ASSERT_LE(value, index.bound().value()) << text(index);
    }
  }
}

TEST(Dependencies, FindsWhatLiesOnOrAfterACycle) {
  EXPECT_EQ(Dependencies({{}, {0, 2}, {1}, {2}, {0}}).unordered(), (std::vector{1, 2, 3}));
}

TEST(Dependencies, MergingKeepsAValidOrder) {
  std::mt19937 random(2);
  constexpr int count = 14;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::vector<int>> predecessors(count);
    for (int unit = 1; unit < count; ++unit) {
      predecessors[unit].resize(random() % 3);
      std::generate(predecessors[unit].begin(), predecessors[unit].end(),
                    [&] { return random() % unit; });
    }
    Dependencies dependencies(predecessors);
    for (int attempt = 0; attempt < 8; ++attempt) {
      std::vector<int> units = dependencies.order();
      std::shuffle(units.begin(), units.end(), random);
      units.resize(std::min<std::size_t>(units.size(), 2 + random() % 2));
      const auto renamed = [&](int unit) {
        return std::find(units.begin(), units.end(), unit) != units.end() ? units[0] : unit;
      };
      std::vector<std::vector<int>> merged(count);
      for (int unit = 0; unit < count; ++unit) {
        for (const int predecessor : predecessors[unit]) {
          if (renamed(predecessor) != renamed(unit)) {
            merged[renamed(unit)].push_back(renamed(predecessor));
          }
        }
      }
      const bool makes_cycle = !Dependencies(merged).unordered().empty();
      ASSERT_EQ(dependencies.path_returns(units), makes_cycle);
      if (makes_cycle) {
        continue;
      }
      dependencies.merge(units);
      predecessors = merged;
      const std::vector<int> order = dependencies.order();
      for (auto unit = order.begin(); unit != order.end(); ++unit) {
        for (const int predecessor : predecessors[*unit]) {
          ASSERT_NE(std::find(order.begin(), unit, predecessor), unit);
        }
      }
    }
  }
}

}  // namespace
}  // namespace rabbet::ir
