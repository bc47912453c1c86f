#include "targets/cpu/loop_parts.h"

#include <algorithm>
#include <cmath>

#include "emit/loop_parts.h"
#include "ir/loop_parts.h"
#include "support/convert_description.h"
#include "support/fail.h"
#include "support/size_trace.h"
#include "targets/cpu/compiler.h"
#include "targets/cpu/loop_tiling.h"
#include "targets/cpu/threads.h"
#include "targets/cpu/tile_code.h"

namespace rabbet::cpu {
namespace {

// Parts differ in size, so it takes more tiles than one loop has to keep the threads level.
constexpr std::int64_t tiles_of_parts_per_thread = 4 * tiles_per_thread;

struct PartParameters {
  int program;
  LoopPlan grid;
  std::vector<int> buffers;  // among the kernel's
  emit::ArgumentWords arguments;
};

struct PartsParameters {
  std::vector<PartParameters> parts;
};

RABBET_DESCRIBE(PartParameters, program, grid, buffers, arguments);
RABBET_DESCRIBE(PartsParameters, parts);

double serial_microseconds(const std::vector<PartParameters>& parts) {
  double total = 0;
  for (const PartParameters& part : parts) {
    total += part.grid.serial_microseconds;
  }
  return total;
}

// Gives a part as many tiles as its share of the `total` time calls for.
Tiling tiling_of(const LoopPlan& part, double total, int threads) {
  if (threads == 1 || part.in_order) {
    return part.whole;
  }
  const double share = part.serial_microseconds / total;
  return part.cut_into(static_cast<std::int64_t>(
      std::ceil(share * static_cast<double>(threads * tiles_of_parts_per_thread))));
}

class PartsLaunch final : public runtime::Launch {
 public:
  PartsLaunch(PartsParameters parameters, std::shared_ptr<target::Binary> binary)
      : parts_(std::move(parameters.parts)),
        serial_microseconds_(serial_microseconds(parts_)),
        binary_(std::move(binary)),
        function_(reinterpret_cast<TileFunction*>(entry_of(*binary_))) {}

  void run(std::span<void* const> buffers, void* /*workspace*/,
           const runtime::LaunchContext& context) const override {
    expect(context.fault != nullptr, "a launch on the CPU has a place for its fault");
    const int team = thread_count(context.threads);
    const int threads = useful_threads(serial_microseconds_, team);

    struct WorkItem {
      Tile tile;
      std::size_t first_word;
    };
    std::vector<WorkItem> items;
    std::vector<std::int64_t> words;
    std::vector<void*> own_buffers;
    items.reserve(parts_.size());
    for (const PartParameters& part : parts_) {
      own_buffers.clear();
      for (const int buffer : part.buffers) {
        own_buffers.push_back(buffers[buffer]);
      }
      const std::size_t first_word = words.size();
      words.resize(first_word + part.arguments.count());
      part.arguments.fill(own_buffers, context.fault, &words[first_word]);

      const Tiling tiling = tiling_of(part.grid, serial_microseconds_, threads);
      for (std::int64_t tile = 0; tile < tiling.count(); ++tile) {
        items.push_back({tiling.tile(tile), first_word});
        items.back().tile.program = part.program;
      }
    }
    run_work_items(std::ssize(items), threads, team, [&](std::int64_t item, int) {
      function_(&words[items[item].first_word], items[item].tile);
    });
  }

 private:
  std::vector<PartParameters> parts_;
  double serial_microseconds_;
  std::shared_ptr<target::Binary> binary_;
  TileFunction* function_;
};

constexpr std::string_view program_form = R"(namespace program{number} {{

constexpr cpu::ProgramConfiguration configuration = {configuration};

{programs}
void run(const void* arguments, const cpu::Tile& tile) {{
  cpu::run_program<Program0, configuration, f32>(*static_cast<const Arguments*>(arguments), tile);
}}

}}  // namespace program{number}

)";

constexpr std::string_view source_form = R"(#include "cpu/tile.h"

namespace rabbet {{
namespace {{

{programs}}}  // namespace

extern "C" void {entry}(const void* arguments, const cpu::Tile& tile) {{
  switch (tile.program) {{
{cases}  }}
}}

}}  // namespace rabbet
)";

target::Generated generate(const ir::Kernel& kernel, std::vector<PartParameters> parts) {
  const std::vector<ir::BoundLoop> loops = ir::separate_parts(kernel);
  std::vector<emit::PartToEmit> to_emit;
  for (std::size_t part = 0; part < loops.size(); ++part) {
    const ir::Kernel& loop = loops[part].kernel;
    const ir::Program& program = loop.parts.front().program;
    const int width = parts[part].grid.width;
    to_emit.push_back({&loop,
                       {.width = width, .carry = should_carry(program), .tells_alignment = false},
                       program_configuration(loop, program, width, Destination::memory)});
  }
  emit::EmittedParts emitted = emit::emit_parts(to_emit);
  for (std::size_t part = 0; part < loops.size(); ++part) {
    parts[part].program = emitted.parts[part].program;
    parts[part].arguments = std::move(emitted.parts[part].arguments);
  }

  std::string programs;
  std::string cases;
  for (std::size_t number = 0; number < emitted.programs.size(); ++number) {
    const emit::SharedProgram& program = emitted.programs[number];
    programs += fmt::format(program_form, fmt::arg("number", number),
                            fmt::arg("configuration", to_emit[program.first_part].configuration),
                            fmt::arg("programs", program.source));
    cases += fmt::format("    case {0}:\n      return program{0}::run(arguments, tile);\n", number);
  }
  const std::string entry = "rabbet_parts_" + kernel.name;
  std::string text = fmt::format(source_form, fmt::arg("programs", programs),
                                 fmt::arg("entry", entry), fmt::arg("cases", cases));
  return {{{entry, std::move(text)}},
          {parts_launch_kind, to_description(PartsParameters{std::move(parts)})}};
}

}  // namespace

target::Candidate parts_candidate(const target::KernelPtr& kernel, const Machine& machine) {
  std::vector<PartParameters> parts;
  for (ir::BoundLoop& loop : ir::separate_parts(*kernel)) {
    parts.push_back({.grid = plan_loop(loop.kernel, machine), .buffers = std::move(loop.buffers)});
  }
  const double total = serial_microseconds(parts);
  const int threads = useful_threads(total, machine.threads);
  double longest_tile = 0;
  for (const PartParameters& part : parts) {
    const auto tiles = static_cast<double>(
        SizeTrace::unnoted([&] { return tiling_of(part.grid, total, threads).count(); }));
    longest_tile = std::max(longest_tile, part.grid.serial_microseconds / tiles);
  }
  const double waiting = threads > 1 ? longest_tile / 2 : 0;
  return {.name = "parts",
          .kind = target::StepKind::loop,
          .estimated_microseconds = shared_microseconds(total, threads, threads) + waiting,
          .generate = [kernel, parts] { return generate(*kernel, parts); }};
}

std::vector<std::int64_t> parts_partial_blocks(const ir::Kernel& kernel, const Machine& machine) {
  const bool has_wide_group = std::ranges::any_of(kernel.parts, [](const ir::Part& part) {
    return part.program.grouping && part.program.grouping->size >= 2 * partial_block_columns;
  });
  return has_wide_group && machine.threads > 1 ? std::vector{partial_block_columns}
                                               : std::vector<std::int64_t>();
}

std::shared_ptr<runtime::Launch> load_parts(const Description& parameters,
                                            target::Binaries binaries) {
  return std::make_shared<PartsLaunch>(from_description<PartsParameters>(parameters),
                                       binaries.front());
}

}  // namespace rabbet::cpu
