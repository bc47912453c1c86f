// Faulty choices, planted in the CPU target, must never win.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "driver/cpu_run.h"
#include "driver/pipeline.h"
#include "has_onednn.h"
#include "ir/text.h"
#include "passes/specialize.h"
#include "rabbet/error.h"
#include "tune/host_tuner.h"
#include "tune/planted_target.h"
#include "tune/tuning_text.h"

namespace rabbet::test {
namespace {

constexpr const char* two_outputs = R"(
  x = input f32[1, 24, 40]
  w = input f32[1, 40, 48]
  zero = constant f32 0 [1, 24, 48]
  h = contract x, w
  relu = max h, zero
  mask = lt zero, h
  output relu, mask)";

// Keys that are computed and written into some rows of a KV cache.
constexpr const char* cache_write = R"(
  x = input f32[1, 24, 48]
  cache = input f32[1, 64, 48]
  positions = input i64[1, 24, 1]
  keys = tanh x
  rows = expand positions [1, 24, 48]
  written = scatter cache, keys, rows follows=[0, -1, 2]
  update cache = written)";

// The same with sums, at positions that follow one another from a given start.
constexpr const char* cache_sum = R"(
  x = input f32[1, 24, 48]
  cache = input f32[1, 26, 48]
  start = input i64[1]
  keys = tanh x
  steps = iota 24
  starts = expand start [24]
  positions = add starts, steps
  column = reshape positions [1, 24, 1]
  rows = expand column [1, 24, 48]
  written = scatter cache, keys, rows follows=[0, -1, 2] accumulate
  update cache = written)";

class Planted : public testing::Test {
 protected:
  // Checks the plan's results, and returns what it says of the planted choice.
  ChoiceReport plan_with(Plant plant, Tune effort = Tune::fast, Host host = {}) {
    if (!std::exchange(has_planned_, true)) {
      std::filesystem::remove_all(tune::tuning_folder(cache_folder()));
    }
    host.warn = [&](const std::string& message) { warnings_.push_back(message); };
    if (!in_one_process_ || !context_) {
      context_ = std::make_shared<tune::TargetContext>(
          "cpu", target::TargetOptions{}, make_planted_target(std::move(plant)), cache_folder());
    }
    tune::Compilation compilation(context_, host);
    const ir::Graph graph = ir::from_text(graph_text_);
    driver::ScheduleCache schedule_cache;
    const auto [plan, provisional] = driver::make_plan(graph, {sizes_}, {.tune = effort},
                                                       compilation, schedule_cache, patience_);
    provisional_ = provisional;
    expect_right(*plan, passes::specialize(graph, sizes_));
    report_ = plan->report();
    const std::vector<ChoiceReport>& choices = report_.regions.at(0).choices;
    const char* const name = graph.updates.empty() ? "fused:planted" : "loop:planted";
    return choices.at(std::ranges::find(choices, name, &ChoiceReport::name) - choices.begin());
  }

  static const std::filesystem::path& cache_folder() {
    static const TemporaryFolder folder;  // so that the tests share kernels
    return folder.path();
  }

  static tune::TuningStore store() {
    return tune::TuningStore(tune::tuning_folder(cache_folder()));
  }

  static cache::Timing stored_of_planted() {
    const std::vector<cache::Timing> timings = store().all().at(0).timings;
    const auto timing = std::ranges::find(timings, "fused:planted", &cache::Timing::choice);
    return timings.at(timing - timings.begin());
  }

  // The store must have no verdict on the planted choice, which must win once it is sound.
  void expect_tried_again() {
    EXPECT_EQ(stored_of_planted().rejected, "");
    EXPECT_FALSE(stored_of_planted().microseconds);
    EXPECT_TRUE(plan_with({.wins = true}).chosen);
    EXPECT_GT(report_.choices_measured, 0);
  }

  void expect_rejected(const ChoiceReport& choice, std::string_view reason) const {
    EXPECT_FALSE(choice.chosen);
    EXPECT_NE(choice.rejected.find(reason), std::string::npos) << choice.rejected;
    ASSERT_EQ(warnings_.size(), 1);
    EXPECT_NE(warnings_[0].find(reason), std::string::npos);
  }

  const char* graph_text_ = two_outputs;
  std::vector<std::int64_t> sizes_;
  tune::Patience patience_ = tune::Patience::timing;
  bool in_one_process_ = false;  // later plans share the target, and the plant, of the first
  std::shared_ptr<tune::TargetContext> context_;
  std::vector<std::string> warnings_;
  Report report_;
  bool provisional_ = false;
  bool has_planned_ = false;  // a test's later plans find the timings of its first
};

TEST_F(Planted, RightChoicesOfBothKindsAreTimed) {
  if (!test::has_onednn()) {
    GTEST_SKIP() << "oneDNN is not installed";
  }
  EXPECT_TRUE(plan_with({}).microseconds);
  EXPECT_EQ(warnings_, std::vector<std::string>{});
  EXPECT_TRUE(std::ranges::any_of(report_.regions[0].choices, [](const ChoiceReport& choice) {
    return choice.kind == "library" && choice.microseconds;
  }));
  EXPECT_GE(report_.choices_measured, 3);
  EXPECT_FALSE(provisional_);
}

TEST_F(Planted, AWrongSecondOutput) {
  const auto flip = [](const auto& run, float*, bool* mask) {
    run();
    mask[777] = !mask[777];
  };
  expect_rejected(plan_with({flip}), "output 1: element 777");
}

class StandIn : public Planted {
 protected:
  StandIn() {
    graph_text_ = R"(
      size n = 24
      x = input f32[1, n, 40]
      w = input f32[1, 40, 48]
      zero = constant f32 0 [1, n, 48]
      h = contract x, w
      relu = max h, zero
      mask = lt zero, h
      output relu, mask)";
    in_one_process_ = true;
  }

  ChoiceReport plan_at(std::int64_t rows, tune::Patience patience, const Plant& plant) {
    sizes_ = {rows};
    patience_ = patience;
    return plan_with(plant);
  }

  const Plant wrong_{[](const auto& run, float* relu, bool*) {
    run();
    relu[5] += 1;
  }};
};

TEST_F(StandIn, IsTheWinnerOfAnotherBucket) {
  EXPECT_TRUE(plan_at(100, tune::Patience::timing, {.wins = true}).chosen);
  EXPECT_TRUE(plan_at(200, tune::Patience::none, {.wins = true}).chosen);
  EXPECT_TRUE(provisional_);
  EXPECT_EQ(report_.kernels_compiled + report_.choices_measured, 0);
  EXPECT_EQ(store().all().size(), 1);
}

TEST_F(StandIn, IsNeverAChoiceThatWasWrongAtAnotherSize) {
  expect_rejected(plan_at(100, tune::Patience::timing, wrong_), "element 5");
  EXPECT_FALSE(plan_at(200, tune::Patience::none, wrong_).chosen);
}

TEST_F(StandIn, IsCheckedBeforeItFirstServes) {
  EXPECT_THROW(plan_at(100, tune::Patience::none, wrong_), tune::KernelsMissing);
  expect_rejected(plan_at(100, tune::Patience::checking, wrong_), "element 5");
  EXPECT_TRUE(provisional_);
  EXPECT_EQ(report_.choices_measured, 0);
  EXPECT_FALSE(plan_at(200, tune::Patience::none, wrong_).chosen);
}

TEST_F(Planted, OneSlightlyWrongElement) {
  const auto nudge = [](const auto& run, float* relu, bool*) {
    run();
    relu[5] += 0.001F;
  };
  expect_rejected(plan_with({nudge}), "output 0: element 5");
}

TEST_F(Planted, AnUnwrittenFloat) {
  const auto skip = [](const auto& run, float* relu, bool*) {
    const float before = relu[24 * 48 - 1];
    run();
    relu[24 * 48 - 1] = before;
  };
  expect_rejected(plan_with({skip}), "output 0: element 1151");
}

TEST_F(Planted, AnUnwrittenBoolean) {
  const auto skip = [](const auto& run, float*, bool* mask) {
    char before = 0;
    std::memcpy(&before, mask, 1);
    run();
    std::memcpy(mask, &before, 1);
  };
  expect_rejected(plan_with({skip}), "output 1: element 0");
}

TEST_F(Planted, AFailedLaunch) {
  expect_rejected(plan_with({[](const auto&, float*, bool*) { throw Error("too many threads"); }}),
                  "failed to launch: too many threads");
}

TEST_F(Planted, AFailedCompilation) {
  expect_rejected(plan_with({.extra_source = "#include <planted>\n"}), "failed to compile");
}

TEST_F(Planted, AFailedCompilationWithTuningOff) {
  expect_rejected(plan_with({.extra_source = "#include <planted>\n"}, Tune::off),
                  "failed to compile");
}

TEST_F(Planted, ARightCacheWriteIsTimed) {
  graph_text_ = cache_write;
  EXPECT_TRUE(plan_with({}).microseconds);
  EXPECT_EQ(warnings_, std::vector<std::string>{});
}

TEST_F(Planted, ACacheWriteThatLeavesOneElementAsItWas) {
  graph_text_ = cache_write;
  const auto skip = [](const auto& run, float* cache, bool*) {
    const std::vector<float> before(cache, cache + std::ptrdiff_t{64} * 48);
    run();
    const auto [old, written] = std::mismatch(before.begin(), before.end() - 1, cache);
    *written = *old;
  };
  expect_rejected(plan_with({skip}), "disagrees with the reference in update 0");
}

TEST_F(Planted, ACacheWriteThatTouchesAnotherRow) {
  graph_text_ = cache_write;
  const auto stray = [](const auto& run, float* cache, bool*) {
    const std::vector<float> before(cache, cache + std::ptrdiff_t{64} * 48);
    run();
    *std::mismatch(before.begin(), before.end() - 1, cache, std::not_equal_to()).second = 0;
  };
  expect_rejected(plan_with({stray}), "disagrees with the reference in update 0");
}

// The other choices pass only if each starts from the same contents, with a start that leaves room.
TEST_F(Planted, ASumThatIsAddedTwice) {
  graph_text_ = cache_sum;
  const auto twice = [](const auto& run, float*, bool*) {
    run();
    run();
  };
  expect_rejected(plan_with({twice}), "disagrees with the reference in update 0");
  EXPECT_GT(report_.choices_measured, 0);
}

TEST_F(Planted, AnErrorInTheSourceIsStored) {
  expect_rejected(plan_with({.extra_source = "#error planted\n"}), "failed to compile");
  EXPECT_NE(plan_with({}).rejected.find("planted"), std::string::npos);
}

TEST_F(Planted, AKilledCompilerIsNotStored) {
  const TemporaryFolder folder;
  const std::string compiler = environment::cxx_compiler();
  write_file(folder.path() / "cxx", "[ $1 = --version ] && exec " + compiler + R"( --version
    source=$(cat)
    case $source in *doomed*) kill -9 $$;; esac
    printf '%s\n' "$source" | )" + compiler +
                                        R"( "$@")");
  setenv("CXX", ("sh " + (folder.path() / "cxx").native()).c_str(), 1);
  expect_rejected(plan_with({.extra_source = "// doomed\n", .wins = true}), "failed to compile");
  expect_tried_again();
  setenv("CXX", compiler.c_str(), 1);
}

TEST_F(Planted, WhatAnInterruptedLauncherLeavesIsNotCached) {
  const TemporaryFolder folder;
  const std::string compiler = environment::cxx_compiler();
  const std::filesystem::path script = folder.path() / "cxx";
  const std::string version = "[ $1 = --version ] && exec " + compiler + " --version\n";
  setenv("CXX", ("sh " + script.native()).c_str(), 1);
  write_file(script, version + R"(while [ "$1" != -o ]; do shift; done; : > "$2")");
  EXPECT_THROW(plan_with({}, Tune::off), Error);
  write_file(script, version + compiler + R"( "$@")");
  EXPECT_TRUE(plan_with({}, Tune::off).chosen);
  setenv("CXX", compiler.c_str(), 1);
}

void run_out_of_memory(const std::function<void()>&, float*, bool*) {
  throw Error("out of memory");
}

TEST_F(Planted, AFailedLaunchIsNotStored) {
  expect_rejected(plan_with({.tamper = run_out_of_memory, .wins = true}), "failed to launch");
  // While it goes on failing, there is nothing new to time or to warn of.
  expect_rejected(plan_with({.tamper = run_out_of_memory, .wins = true}), "failed to launch");
  EXPECT_EQ(report_.choices_measured, 0);
  expect_tried_again();
}

TEST_F(Planted, ALaunchThatFailsOnlyWhileItIsTimed) {
  int runs = 0;
  const auto tire = [&](const auto& run, float*, bool*) {
    return ++runs == 1 ? run() : run_out_of_memory(run, nullptr, nullptr);
  };
  expect_rejected(plan_with({.tamper = tire, .wins = true}), "failed to launch");
  expect_tried_again();
}

TEST_F(Planted, AProcessTriesAnOpenChoiceTwice) {
  in_one_process_ = true;
  int runs = 0;
  const auto fail = [&](const auto& run, float*, bool*) {
    ++runs;
    run_out_of_memory(run, nullptr, nullptr);
  };
  for (const int expected : {1, 2, 2}) {
    plan_with({fail});
    EXPECT_EQ(runs, expected);
  }
}

TEST_F(Planted, AStoredAccidentIsTriedAgainAndNotExported) {
  plan_with({.tamper = run_out_of_memory, .wins = true});
  cache::Tuning tuning = store().all().at(0);
  std::ranges::find(tuning.timings, "fused:planted", &cache::Timing::choice)->rejected =
      "failed to compile: c++ could not compile contract: ";
  store().insert({&tuning, 1});
  EXPECT_EQ(tune::to_export(store().all()).find("failed"), std::string::npos);
  EXPECT_TRUE(plan_with({.wins = true}).chosen);
  EXPECT_EQ(stored_of_planted().rejected, "");
}

TEST_F(Planted, ADisturbedTimingIsNotStored) {
  int runs = 0;
  // Only the first timed run, which follows the check, is not held up.
  const auto stall = [&](const auto& run, float*, bool*) {
    run();
    std::this_thread::sleep_for(std::chrono::milliseconds(++runs == 2 ? 1 : 120));
  };
  plan_with({.tamper = stall, .wins = true});
  expect_tried_again();
}

TEST_F(Planted, WhatNeedsVerifyingIsNotTakenByEstimate) {
  EXPECT_FALSE(plan_with({.needs_verifying = true}, Tune::off).chosen);
  EXPECT_EQ(report_.choices_measured, 0);
}

TEST_F(Planted, AStoredWinnerThatNeedsVerifyingIsCheckedAgain) {
  Plant plant{.needs_verifying = true, .wins = true};
  ASSERT_TRUE(plan_with(plant).chosen);
  EXPECT_TRUE(plan_with(plant).chosen);
  EXPECT_EQ(report_.choices_measured, 0);

  plant.capturing = true;
  EXPECT_FALSE(plan_with(plant).chosen);

  plant.capturing = false;
  plant.tamper = [](const auto&, float*, bool*) {};
  expect_rejected(plan_with(plant), "disagrees with the reference");
}

TEST_F(Planted, NothingIsMeasuredDuringACapture) {
  plan_with({.capturing = true});
  EXPECT_EQ(report_.choices_measured, 0);
  EXPECT_EQ(warnings_, std::vector<std::string>{});
  EXPECT_TRUE(provisional_);
}

TEST_F(Planted, HostChoicesAreRecalledButNotMeasuredDuringACapture) {
  int preparations = 0;
  const HostOperation operation{
      .name = "own", .key = "own", .prepare = [&] {
        ++preparations;
        return std::vector<HostChoice>{{"idle", [] { return std::string(); }, [] {}}};
      }};
  const auto rank = [&](bool capturing) {
    const Host host;
    tune::Compilation compilation(
        std::make_shared<tune::TargetContext>("cpu", target::TargetOptions{},
                                              make_planted_target({.capturing = capturing}),
                                              cache_folder()),
        host);
    return tune::rank_host_choices(operation, Tune::fast, compilation);
  };
  EXPECT_TRUE(rank(true).empty());
  EXPECT_EQ(preparations, 0);
  EXPECT_TRUE(rank(false).at(0).microseconds);
  EXPECT_TRUE(rank(true).at(0).microseconds);
  EXPECT_EQ(preparations, 1);
}

TEST_F(Planted, WithoutMemoryTheEstimateDecides) {
  const Host full{.allocate = [](std::size_t) -> std::shared_ptr<void> { throw std::bad_alloc(); }};
  EXPECT_FALSE(plan_with({}, Tune::fast, full).microseconds);
  ASSERT_EQ(warnings_.size(), 1);
  EXPECT_NE(warnings_[0].find("no room"), std::string::npos);
}

TEST_F(Planted, AnAllocatorMayAnswerWithNull) {
  const Host full{.allocate = [](std::size_t) { return std::shared_ptr<void>(); }};
  EXPECT_FALSE(plan_with({}, Tune::fast, full).microseconds);
  ASSERT_EQ(warnings_.size(), 1);
  EXPECT_NE(warnings_[0].find("no room"), std::string::npos);
}

}  // namespace
}  // namespace rabbet::test
