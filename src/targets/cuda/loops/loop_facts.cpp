#include "targets/cuda/loops/loop_facts.h"

#include <algorithm>
#include <set>
#include <utility>
#include "support/size_trace.h"

namespace rabbet::cuda {
namespace {

constexpr int vector_bytes = 16;
constexpr int widest_run = 8;
constexpr int warp_threads = 32;
constexpr int cache_line_bytes = 128;

constexpr double round_trip_microseconds = 0.7;
constexpr double bytes_per_microsecond_of_a_multiprocessor = 60e3;
constexpr double resident_threads = 1280;

int element_bytes(const ir::Kernel& kernel, const ir::Access& access) {
  return byte_size(kernel.buffers[access.buffer].dtype);
}

// How many cache lines the first warp touches with one lane of its runs.
int lines_of_a_warp(const ir::Kernel& kernel, const ir::Access& access, int width) {
  const ir::Program& program = kernel.parts.front().program;
  const std::int64_t runs_per_row =
      program.columns.varies() ? warp_threads : divide_up(program.columns.value(), width);
  std::set<std::int64_t> lines;
  for (int thread = 0; thread < warp_threads; ++thread) {
    const std::int64_t offset = access.offset.evaluate([&](int variable) -> std::int64_t {
      if (variable == ir::column_variable) {
        return thread % runs_per_row * width;
      }
      return variable == ir::row_variable ? thread / runs_per_row : 0;
    });
    lines.insert(offset * element_bytes(kernel, access) / cache_line_bytes);
  }
  return static_cast<int>(lines.size());
}

// Whether neighbouring columns load elements that lie apart, but in the same cache lines.
bool is_strided(const ir::Kernel& kernel, const ir::Access& access) {
  return SizeTrace::unnoted([&] {
    const ir::RunPattern pair = ir::run_pattern(access.offset, ir::column_variable, 2);
    return !access.is_store && pair.kind == ir::RunPattern::scattered &&
           lines_of_a_warp(kernel, access, 1) <= warp_threads / 2;
  });
}

// In memory instructions for each element, where one that wastes its sectors counts several times.
double cost_of_width(const ir::Kernel& kernel, const std::vector<bool>& staged, int width) {
  const ir::Program& program = kernel.parts.front().program;
  const std::vector<emit::Run> runs = emit::access_runs(kernel, program, width);
  double cost = 0.25 / width;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const double run_bytes = element_bytes(kernel, program.accesses[i]) * width;
    if (runs[i] == emit::Run::uniform) {
      cost += 0.25 / width;
    } else if (runs[i] == emit::Run::aligned || (!staged.empty() && staged[i])) {
      const double vectors = std::max(1.0, run_bytes / vector_bytes);
      cost += vectors * (1 + 0.5 * (vectors - 1)) / width;
    } else if (program.accesses[i].is_store && runs[i] == emit::Run::contiguous) {
      // No cache gathers the lanes' stores, so each sector is written once for every lane.
      cost += width;
    } else if (is_strided(kernel, program.accesses[i])) {
      // The L1 cache serves about two lines in the time of an instruction.
      cost += std::max(1.0, SizeTrace::unnoted([&] {
                              return lines_of_a_warp(kernel, program.accesses[i], width);
                            }) / 2.0);
    } else {
      cost += std::max(1.0, run_bytes / 8);
    }
  }
  const std::int64_t columns = SizeTrace::peek(program.columns);
  const double padding = static_cast<double>(divide_up(columns, width) * width) / columns;
  return program.columns.varies() ? cost : cost * padding;
}

int choose_width(const ir::Kernel& kernel, const std::vector<bool>& staged) {
  int best = 1;
  double least = cost_of_width(kernel, staged, best);
  for (int width = 2; width <= widest_run; width *= 2) {
    if (emit::is_legal_width(kernel.parts.front().program, width)) {
      if (const double cost = cost_of_width(kernel, staged, width); cost < least) {
        best = width;
        least = cost;
      }
    }
  }
  return best;
}

double estimate(const ir::Kernel& kernel, const LoopPlan& plan, const Gpu& gpu) {
  const auto blocks = static_cast<double>(SizeTrace::peek(plan.use.blocks));
  const double busy = std::min<double>(blocks, gpu.multiprocessors);
  const double rate =
      std::min(gpu.bytes_per_microsecond, busy * bytes_per_microsecond_of_a_multiprocessor);
  const double moving = plan.traffic * static_cast<double>(ir::least_traffic(kernel)) / rate;
  const double waves = blocks * plan.use.shape.threads / (resident_threads * gpu.multiprocessors);
  const double waiting = std::max(waves, 1.0) * plan.round_trips * round_trip_microseconds;
  // Moving data and waiting for it overlap, but never perfectly.
  return launch_microseconds + std::max(moving, waiting) + 0.05 * std::min(moving, waiting);
}

LoopFacts describe_at_width(const ir::Kernel& kernel, int width) {
  const ir::Program& program = kernel.parts.front().program;
  const std::vector<emit::Run> runs = emit::access_runs(kernel, program, width);
  int words = 0;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (!program.accesses[i].is_store) {
      const int elements = runs[i] == emit::Run::uniform ? 1 : width;
      const int bytes = element_bytes(kernel, program.accesses[i]);
      const int packed = static_cast<int>(divide_up(std::int64_t{elements} * bytes, 4));
      words += runs[i] == emit::Run::aligned ? packed : std::max(packed, elements);
    }
  }
  return {.width = width,
          .ragged = width > 1 && (program.columns.varies() || !divides(width, program.columns)),
          .fetched_words = std::max(words, 1),
          .runs_per_row = ceil_div(program.columns, width)};
}

}  // namespace

LoopFacts describe_loop(const ir::Kernel& kernel, const std::vector<bool>& staged) {
  return describe_at_width(kernel, choose_width(kernel, staged));
}

std::optional<LoopFacts> describe_wider_loop(const ir::Kernel& kernel) {
  const ir::Program& program = kernel.parts.front().program;
  const int width = 2 * choose_width(kernel, {});
  const bool has_strided_loads = std::ranges::any_of(
      program.accesses, [&](const ir::Access& access) { return is_strided(kernel, access); });
  if (!has_strided_loads || width > widest_run || !emit::is_legal_width(program, width)) {
    return std::nullopt;
  }
  return describe_at_width(kernel, width);
}

int runs_in_flight(const LoopFacts& facts) {
  if (facts.width == 1 && facts.fetched_words <= 3) {
    return 8;
  }
  return facts.fetched_words <= 4 ? 4 : facts.fetched_words <= 12 ? 2 : 1;
}

target::Candidate loop_candidate(const target::KernelPtr& kernel, LoopPlan plan, const Gpu& gpu) {
  const double microseconds = estimate(*kernel, plan, gpu);
  return {.name = std::move(plan.name),
          .kind = target::StepKind::loop,
          .estimated_microseconds = microseconds,
          .generate = [kernel, use = std::move(plan.use)] { return generate(*kernel, use); }};
}

}  // namespace rabbet::cuda
