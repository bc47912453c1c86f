#include "targets/cpu/loop_kernel.h"

#include "support/convert_description.h"
#include "support/size_trace.h"
#include "targets/cpu/loop_tiling.h"
#include "targets/cpu/threads.h"
#include "targets/cpu/tile_code.h"

namespace rabbet::cpu {
namespace {

constexpr std::int64_t partial_block_rows = 256;

struct LoopParameters {
  LoopPlan grid;
  emit::ArgumentWords arguments;
};
RABBET_DESCRIBE(LoopParameters, grid, arguments);

class LoopLaunch final : public runtime::Launch {
 public:
  LoopLaunch(const LoopPlan& plan, TileKernel kernel) : plan_(plan), kernel_(std::move(kernel)) {}

  void run(std::span<void* const> buffers, void*,
           const runtime::LaunchContext& context) const override {
    const BoundPrograms program = kernel_.bind(buffers, context);
    const int team = thread_count(context.threads);
    const int threads = plan_.threads(team);
    const Tiling tiling = plan_.tiling(threads);
    run_work_items(tiling.count(), threads, team,
                   [&](std::int64_t item, int) { program.run(tiling.tile(item)); });
  }

 private:
  LoopPlan plan_;
  TileKernel kernel_;
};

}  // namespace

target::Candidate loop_candidate(const target::KernelPtr& kernel, const Machine& machine) {
  const LoopPlan plan = plan_loop(*kernel, machine);
  const int threads = plan.threads(machine.threads);
  const std::int64_t tiles = SizeTrace::unnoted([&] { return plan.tiling(threads).count(); });
  const auto generate = [kernel, plan] {
    TileCode code = generate_tile_code(*kernel, {plan.width}, {Destination::memory});
    const LoopParameters parameters{plan, std::move(code.arguments)};
    return target::Generated{{std::move(code.source)},
                             {loop_launch_kind, to_description(parameters)}};
  };
  return {.name = "loop",
          .kind = target::StepKind::loop,
          .estimated_microseconds = shared_microseconds(plan.serial_microseconds, tiles, threads),
          .generate = generate};
}

std::shared_ptr<runtime::Launch> load_loop(const Description& parameters,
                                           target::Binaries binaries) {
  auto [grid, arguments] = from_description<LoopParameters>(parameters);
  return std::make_shared<LoopLaunch>(grid, TileKernel(binaries.front(), std::move(arguments)));
}

std::vector<std::int64_t> loop_partial_blocks(const ir::Kernel& kernel, const Machine& machine) {
  const auto& grouping = kernel.parts.front().program.grouping;
  if (!grouping) {
    return {};
  }
  const LoopPlan plan = plan_loop(kernel, machine);
  const int threads = plan.threads(machine.threads);
  const std::int64_t block =
      grouping->axis == ir::Axis::column ? partial_block_columns : partial_block_rows;
  if (threads == 1 || plan.tiling(threads).count() >= 2 * threads || grouping->size < 2 * block) {
    return {};
  }
  return {block};
}

}  // namespace rabbet::cpu
