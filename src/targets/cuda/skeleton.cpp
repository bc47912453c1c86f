#include "targets/cuda/skeleton.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "support/convert_description.h"

namespace rabbet::cuda {
namespace {

struct SkeletonParameters {
  LaunchSize grid;  // in CTAs
  BlockShape cta;
  emit::ArgumentWords arguments;
  std::vector<LaunchSize> operands;
};
RABBET_DESCRIBE(SkeletonParameters, grid, cta, arguments, operands);

class SkeletonLaunch final : public runtime::Launch {
 public:
  SkeletonLaunch(SkeletonParameters parameters, const target::Binary& binary, const Gpu& gpu)
      : parameters_(std::move(parameters)),
        operands_(parameters_.operands.begin(), parameters_.operands.end()),
        kernel_(binary, gpu, parameters_.cta) {}

  void run(std::span<void* const> buffers, void* /*workspace*/,
           const runtime::LaunchContext& context) const override {
    std::vector<std::int64_t> words(parameters_.arguments.count());
    parameters_.arguments.fill(buffers, context.fault, words.data());
    std::array<void*, 2> addresses{words.data(), const_cast<std::int64_t*>(operands_.data())};
    kernel_.launch(parameters_.grid, addresses.data(), context.stream);
  }

 private:
  SkeletonParameters parameters_;
  std::vector<std::int64_t> operands_;
  LoadedKernel kernel_;
};

constexpr std::string_view source_form = R"(#include "cuda/{name}.h"

namespace rabbet {{

{programs}
struct Config {{
{config}}};

extern "C" __global__ void __launch_bounds__(Config::threads, {resident_blocks})
    {entry}(const __grid_constant__ Arguments arguments{parameter}) {{
  {name}::run<Config>(Programs{{}}, arguments{argument});
}}

}}  // namespace rabbet
)";

}  // namespace

std::string config_line(std::string_view name, std::int64_t value) {
  return fmt::format("  static constexpr int {} = {};\n", name, value);
}

std::string config_flag(std::string_view name, bool value) {
  return fmt::format("  static constexpr bool {} = {};\n", name, value);
}

std::int64_t power_of_two_from(std::int64_t value) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1))));
}

target::Generated generate(const ir::Kernel& kernel, const SkeletonUse& use) {
  emit::EmittedPrograms programs = emit::emit_programs(kernel, use.emit);
  const std::string entry = fmt::format("rabbet_{}_{}", use.name, kernel.name);
  const std::string config = config_line("threads", use.shape.threads) +
                             config_line("cluster", use.shape.cluster) + use.config;
  const bool has_operands = !use.operands.empty();
  const std::string parameter =
      fmt::format(", const __grid_constant__ {}::Operands<Config> operands", use.name);
  std::string text =
      fmt::format(source_form, fmt::arg("name", use.name), fmt::arg("programs", programs.source),
                  fmt::arg("config", config), fmt::arg("resident_blocks", use.resident_blocks),
                  fmt::arg("entry", entry), fmt::arg("parameter", has_operands ? parameter : ""),
                  fmt::arg("argument", has_operands ? ", operands" : ""));
  const SkeletonParameters parameters{use.blocks,
                                      use.shape,
                                      std::move(programs.arguments),
                                      {use.operands.begin(), use.operands.end()}};
  return {{{entry, std::move(text)}}, {skeleton_launch_kind, to_description(parameters)}};
}

std::shared_ptr<runtime::Launch> load_skeleton(const Description& parameters,
                                               const target::Binary& binary, const Gpu& gpu) {
  return std::make_shared<SkeletonLaunch>(from_description<SkeletonParameters>(parameters), binary,
                                          gpu);
}

}  // namespace rabbet::cuda
