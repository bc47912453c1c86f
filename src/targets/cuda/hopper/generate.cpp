#include "targets/cuda/hopper/generate.h"

#include <fmt/core.h>

#include <algorithm>

#include "emit/emit.h"
#include "targets/cuda/config_text.h"
#include "targets/cuda/hopper/launch.h"

namespace rabbet::cuda::hopper {
namespace {

std::string config_text(const ir::Kernel& kernel, const ComputedOperands& computed,
                        const Plan& plan) {
  std::vector<EpiloguePart> parts;
  for (const PartPlan& part : plan.parts) {
    parts.push_back(
        {part, part.routes,
         config_constant("RightOperands rights", part.rights) + computed.part_text(parts.size())});
  }
  std::string sides = "  static constexpr int side_k_blocks[] = {";
  for (const int count : plan.side_k_blocks) {
    sides += fmt::format("{}, ", count);
  }
  return config_constant("Tiling tiling", plan.tiling) + sides + "0};\n" +
         config_constant("MainLoopPlan main_loop", plan.main_loop) +
         config_constant("int maps", plan.maps.size()) + computed.config_text(kernel) +
         epilogue_config(plan.memory, parts);
}

bool checks_indices(const ir::Kernel& kernel) {
  return std::ranges::any_of(ir::programs_of(kernel), [](const ir::Program* program) {
    return std::ranges::any_of(program->instructions, [](const ir::Instruction& instruction) {
      const auto* require = instruction.as<ir::scalar::Require>();
      return require != nullptr && require->fault == ir::Fault::index_out_of_range;
    });
  });
}

std::string source_text(const ir::Kernel& kernel, const ComputedOperands& computed,
                        const Plan& plan, const std::string& programs, const std::string& entry) {
  return fmt::format(
      R"(#include "cuda/hopper/gemm.h"
#include "cuda/hopper/{}.h"
#include "cuda/hopper/tile_scheduler.h"

namespace rabbet::hopper {{

{}
struct Config {{
  using Element = {};
{}}};

extern "C" __global__ __launch_bounds__({}, 1) void {}(
    const __grid_constant__ TensorMaps<Config> maps, const __grid_constant__ Arguments arguments,
    int k_blocks) {{
  gemm<Config, StaticTileScheduler<Config, Arguments>, {}>(maps, arguments, k_blocks);
}}

{}}}  // namespace rabbet::hopper
)",
      computed.any() ? "computing_main_loop" : "main_loop", programs,
      name_of(kernel.product.value().dtype), config_text(kernel, computed, plan),
      plan.tiling.threads(), entry,
      computed.any() ? "ComputingMainLoop<Config, Arguments>" : "WgmmaMainLoop<Config>",
      assertion_text(kernel, entry));
}

}  // namespace

std::string assertion_text(const ir::Kernel& kernel, const std::string& entry) {
  if (!checks_indices(kernel)) {
    return "";
  }
  return fmt::format(R"(extern "C" __global__ void {}{}() {{
  assert_no_fault<Arguments>();
}}

)",
                     entry, assertion_suffix);
}

target::Generated generate(const ir::Kernel& kernel, const ComputedOperands& computed,
                           const Plan& plan) {
  emit::EmittedPrograms programs = emit::emit_programs(
      kernel, computed.emit_options(kernel, {.width = run_width, .one_plus = true}));
  const std::string entry = fmt::format("{}_{}", kernel.name, tiling_name(plan.tiling));
  return {.sources = {{entry, source_text(kernel, computed, plan, programs.source, entry)}},
          .launch = describe_launch(
              {.clusters = plan.cluster_tiles(),
               .is_persistent = true,
               .cta = {plan.tiling.threads(), plan.shared_bytes, plan.tiling.cluster()},
               .tensor_maps = plan.maps,
               .arguments = std::move(programs.arguments),
               .last_parameter = plan.k_blocks,
               .has_assertion = checks_indices(kernel)})};
}

}  // namespace rabbet::cuda::hopper
