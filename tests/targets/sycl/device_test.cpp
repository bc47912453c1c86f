#include <array>
#include <filesystem>

#include "driver/cpu_run.h"
#include "support/shared_library.h"
#include "targets/sycl/sycl_target.h"
#include "targets/sycl/with_toolchain.h"

namespace rabbet::test {
namespace {

class SyclDevice : public WithToolchain {
 protected:
  static std::shared_ptr<const Executable> plan(const Graph& graph, Tune tune, void* queue = {}) {
    return Function(graph, {.tune = tune, .target = "sycl:cpu"}).plan({}, {}, {.stream = queue});
  }

  // An in-order queue that cannot be profiled, and one that is out of order.
  std::array<std::shared_ptr<void>, 2> callers_queues() {
    const auto binary = compile({"make_queues", R"(#include <sycl/detail/core.hpp>
#include <sycl/properties/all_properties.hpp>
extern "C" void make_queues(std::shared_ptr<void>* queues) {
  queues[0] = std::make_shared<sycl::queue>(sycl::cpu_selector_v, sycl::property::queue::in_order());
  queues[1] = std::make_shared<sycl::queue>(sycl::cpu_selector_v);
})"});
    std::array<std::shared_ptr<void>, 2> queues;
    reinterpret_cast<void (*)(std::shared_ptr<void>*)>(sycl::entry_of(*binary))(queues.data());
    return queues;
  }
};

Graph plus(double number) {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {64});
  graph.output(graph.add(x, graph.constant_like(x, number)));
  return graph;
}

// Debian's oneDNN loads it. This comes before any other test has started the SYCL runtime.
TEST_F(SyclDevice, IsFoundThoughTheSystemsOpenClLoaderCameFirst) {
  if (!SharedLibrary::open({"libOpenCL.so.1"})) {
    GTEST_SKIP() << "the system has no OpenCL loader";
  }
  const auto target =
      sycl::make_target({.architecture = "cpu", .kernel_folder = folder_ + "/kernels"});
  EXPECT_TRUE(target->device()->is_synchronous());
}

// The two differ only in a constant, and each has a library of its own.
TEST_F(SyclDevice, KernelsOfOneNameRunTheirOwnCode) {
  const Graph one = plus(1);
  const Graph two = plus(2);
  const auto first = plan(one, Tune::off);
  const auto second = plan(two, Tune::off);
  expect_right(*first, one.ir());
  expect_right(*second, two.ir());
  expect_right(*first, one.ir());
}

TEST_F(SyclDevice, RunsAndTimesOnItsOwnQueueOrTheCallers) {
  const auto queues = callers_queues();
  void* const in_order = queues[0].get();
  void* const unordered = queues[1].get();
  const auto target =
      sycl::make_target({.architecture = "cpu", .kernel_folder = folder_ + "/kernels"});
  const runtime::Device& device = *target->device();
  constexpr std::size_t bytes = 64 << 20;
  const std::shared_ptr<void> memory = device.allocate(bytes);
  const std::shared_ptr<void> scratch = device.allocate(device.timing_scratch_bytes());
  for (void* const queue : {static_cast<void*>(nullptr), in_order}) {
    const auto fill = [&] { device.fill(memory.get(), 7, bytes, queue); };
    const double microseconds = device.time(fill, scratch.get(), {queue});
    EXPECT_GT(microseconds, 100);
    EXPECT_LT(microseconds, 60e6);
    EXPECT_FALSE(device.is_capturing(queue));
  }

  const auto add_one = plan(plus(1), Tune::off, in_order);
  std::array<float, 64> numbers{41};
  const std::array<void*, 1> input{memory.get()};
  const std::array<void*, 1> output{scratch.get()};
  device.upload(memory.get(), numbers.data(), sizeof numbers, in_order);
  add_one->run({input, output, nullptr, in_order});
  device.download(numbers.data(), scratch.get(), sizeof numbers, in_order);
  EXPECT_EQ(numbers[0], 42);
  EXPECT_HOLDS(error_of([&] { add_one->run({input, output, nullptr, unordered}); }), "in_order");
}

TEST_F(SyclDevice, AMissingDeviceSaysWhatToInstall) {
  const auto open = [&](const char* kind) {
    return error_of([&] {
      sycl::make_target(
          {.architecture = kind, .device_index = 99, .kernel_folder = folder_ + "/kernels"});
    });
  };
  EXPECT_HOLDS(open("gpu"), "Install Intel's GPU driver");
  EXPECT_HOLDS(open("cpu"), "Install Intel's OpenCL CPU runtime");
  EXPECT_HOLDS(open("tpu"), "unknown SYCL architecture \"tpu\"");
}

// Sets a variable while it lives.
class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) {
    const char* const previous = std::getenv(name);
    previous_ = previous != nullptr ? previous : "";
    setenv(name, value, 1);
  }
  ~Setting() { setenv(name_, previous_.c_str(), 1); }

 private:
  const char* name_;
  std::string previous_;
};

TEST(SyclToolchain, AMissingCompilerSaysWhatToInstall) {
  for (const char* program : {"no-such-compiler", "false", "c++"}) {
    const Setting compiler("RABBET_SYCL_CXX", program);
    const std::string error = error_of([] { sycl::make_target({}); });
    EXPECT_HOLDS(error, "no SYCL compiler: '" + std::string(program));
    EXPECT_HOLDS(error, "make sycl");
  }
}

TEST_F(SyclDevice, AWrongCutlassFolderIsNamed) {
  const Setting folder("RABBET_SYCL_CUTLASS", "/usr");
  EXPECT_HOLDS(error_of([] { sycl::Toolchain({}); }), "/usr, which is no copy of SYCL CUTLASS");
}

// These include nothing, and so compile quickly.
target::Source returning(const std::string& name, const std::string& value) {
  return {name, "extern \"C\" int " + name + "() { return " + value + "; }\n"};
}

int result_of(const Refusable<std::shared_ptr<target::Binary>>& binary) {
  return reinterpret_cast<int (*)()>(sycl::entry_of(**binary))();
}

TEST_F(SyclDevice, OneBadSourceSpoilsNoOtherOfItsLibrary) {
  const TemporaryFolder folder;
  runtime::KernelCache cache(folder.path());
  const std::array sources{returning("a", "1"), returning("b", "2"), returning("c", "3"),
                           returning("bad", "undeclared")};
  const auto binaries = compiler_->compile(sources, cache, [] {});
  EXPECT_EQ(result_of(binaries[1]), 2);
  EXPECT_EQ(result_of(binaries[2]), 3);
  EXPECT_HOLDS(binaries[3].refusal().reason, "undeclared");
  EXPECT_EQ(cache.kernels_compiled(), 3);

  // `b` is found in the library of `a` for as long as that is in the cache.
  const std::span b = std::span(sources).subspan(1, 1);
  EXPECT_EQ(result_of(compiler_->compile(b, cache, [] {}).front()), 2);
  EXPECT_EQ(cache.kernels_compiled(), 3);
  std::filesystem::remove(folder.path() / compiler_->key_of(sources[0]));
  EXPECT_EQ(result_of(compiler_->compile(b, cache, [] {}).front()), 2);
  EXPECT_EQ(cache.kernels_compiled(), 4);
}

}  // namespace
}  // namespace rabbet::test
