// A plan that is saved and loaded again gives the same bits, on each device that is here.
#include "driver/saved_plan.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "driver/cpu_run.h"
#include "driver/pipeline.h"
#include "driver/registry.h"
#include "error_of.h"
#include "ir/text.h"
#include "passes/specialize.h"

namespace rabbet::test {
namespace {

using Memory = TensorPlace::Memory;
using testing::HasSubstr;

// Two equal layers around a host call, then a loop of two parts. `{0}` is the dtype.
constexpr std::string_view layers = R"(
  size n = 200
  x = input {0}[1, n, 128]
  w = input {0}[1, 128, 128]
  a = contract x, w
  b = cast a {0}
  c = call "test.identity"(b) results=[{0}[1, n, 128]]
  d = contract c, w
  e = cast d {0}
  f = call "test.identity"(e) results=[{0}[1, n, 128]]
  g = cast f f32
  top = slice g axis=1 start=0 extent=8
  rest = slice g axis=1 start=8 extent=n-8
  s = sin top
  r = cos rest
  h = concat s, r axis=1
  output h)";

std::int64_t bytes_of(const TensorPlace& place) {
  return 200 * 128 * byte_size(place.dtype);
}

class SavedPlan : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      driver::target_context_for(options_, threads);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::shared_ptr<const runtime::Plan> make() {
    tune::Compilation compilation(driver::target_context_for(options_, threads), host_);
    driver::ScheduleCache schedules;
    const std::vector<std::int64_t> sizes{200};
    return driver::make_plan(graph_, {sizes}, options_, compilation, schedules).plan;
  }

  std::string save(const runtime::Plan& plan) const {
    return driver::save_plan(plan, *driver::target_context_for(options_, threads));
  }

  // As a new process would.
  std::shared_ptr<const runtime::Plan> load(std::string_view bytes) {
    driver::forget_target_contexts();
    tune::Compilation compilation(driver::target_context_for(options_, threads), host_);
    auto plan = driver::load_plan(bytes, compilation);
    compiled_by_loading_ = compilation.kernels_compiled();
    return plan;
  }

  std::vector<float> run(const Executable& plan) const {
    const runtime::Device& device =
        *driver::target_context_for(options_, threads)->target().device();
    std::vector<std::shared_ptr<void>> owned;
    const auto allocate = [&](std::size_t bytes) {
      return owned.emplace_back(device.allocate(bytes)).get();
    };
    const auto upload = [&](const std::vector<char>& bytes) {
      void* const memory = allocate(bytes.size());
      device.upload(memory, bytes.data(), bytes.size(), nullptr);
      return memory;
    };
    std::vector<void*> inputs;
    const std::vector<std::int64_t> sizes{200};
    for (const Tensor& tensor : interpreter::random_inputs(passes::specialize(graph_, sizes), 1)) {
      std::vector<char> bytes(tensor.count() * byte_size(tensor.dtype));
      const std::vector<std::int64_t> strides{tensor.count(), 128, 1};
      interpreter::write_tensor(tensor, bytes.data(), strides);
      inputs.push_back(upload(bytes));
    }
    const std::vector<void*> allocations{allocate(bytes_of(plan.allocations().at(0)))};
    void* const arena = allocate(plan.arena_bytes());
    const auto identity = [&](int call, std::span<void*> results) {
      const TensorPlace& operand = plan.calls()[call].operands.at(0);
      const char* base = static_cast<char*>(
          operand.memory == Memory::arena ? arena : allocations.at(operand.index));
      std::vector<char> bytes(bytes_of(operand));
      device.download(bytes.data(), base + operand.offset * byte_size(operand.dtype), bytes.size(),
                      nullptr);
      results[0] = upload(bytes);
    };
    plan.run({.inputs = inputs,
              .allocations = allocations,
              .arena = arena,
              .threads = threads,
              .call = identity});
    std::vector<float> output(200 * 128);
    device.download(output.data(), allocations[0], output.size() * sizeof(float), nullptr);
    return output;
  }

  static constexpr int threads = 2;
  FreshCache cache_;
  Host host_{.threads = threads};
  Options options_{.tune = Tune::off, .target = GetParam()};
  ir::Graph graph_ = ir::from_text(fmt::format(layers, GetParam() == "cpu" ? "f32" : "bf16"));
  int compiled_by_loading_ = 0;
};

INSTANTIATE_TEST_SUITE_P(On, SavedPlan, testing::Values("cpu", "cuda"),
                         [](const auto& target) { return target.param; });

TEST_P(SavedPlan, RunsToTheSameBits) {
  for (const Choices choices : {Choices::templates, Choices::library}) {
    options_.choices = choices;
    const auto made = make();
    const std::vector<float> expected = run(*made);
    ASSERT_NE(expected[0], expected[1]);
    const std::string bytes = save(*made);

    const auto loaded = load(bytes);
    EXPECT_EQ(compiled_by_loading_, 0);
    EXPECT_EQ(run(*loaded), expected);
    EXPECT_EQ(to_text(loaded->data()), to_text(made->data()));
    EXPECT_THAT(to_text(loaded->data()), HasSubstr("call test.identity("));
    EXPECT_THAT(to_text(loaded->data()), HasSubstr(GetParam() + "_parts"));
    EXPECT_EQ(loaded->report().to_json(), made->report().to_json());
    EXPECT_EQ(save(*loaded), bytes);

    cache::clear();
    EXPECT_EQ(run(*load(bytes)), expected);
    EXPECT_GT(compiled_by_loading_, 0);
  }
}

TEST_P(SavedPlan, IsRefusedIfDamagedOrMadeForOtherSettings) {
  options_.choices = Choices::library;
  const std::string bytes = save(*make());
  std::string flipped = bytes;
  flipped[bytes.size() / 2] ^= 1;
  EXPECT_THAT(error_of([&] { load(flipped); }), HasSubstr("damaged"));
  EXPECT_THAT(error_of([&] { load(bytes.substr(0, 20)); }), HasSubstr("damaged"));
  EXPECT_THAT(error_of([&] { load("x = input f32[8]"); }), HasSubstr("not a saved plan"));
  options_.allow_tf32 = true;
  EXPECT_THAT(error_of([&] { load(bytes); }), HasSubstr("was saved for"));
}

}  // namespace
}  // namespace rabbet::test
