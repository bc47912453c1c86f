#include "targets/cuda/loops/pointwise.h"

#include <algorithm>

#include "ir/program_copier.h"
#include "support/size_trace.h"

namespace rabbet::cuda {
namespace {

constexpr int threads = 256;
constexpr int static_shared_bytes = 48 * 1024;
constexpr int sector_bytes = 32;
constexpr int vector_bytes = 16;
constexpr std::int64_t shortest_shifted_row = 512;  // in shorter ones, most warps hold a short run
constexpr int most_repeats = 8;
constexpr int guarded_ctas = 8;  // on each SM

// Whether neighbours in memory are neighbours along the rows, and not along the columns. A few rows
// may repeat each element, as in upsampling. Staging is right for any access, so this is only an
// estimate.
bool is_transposed(const ir::Access& access) {
  if (!ir::is_static(access.offset) || !access.offset.depends_on(ir::row_variable) ||
      !access.offset.depends_on(ir::column_variable)) {
    return false;
  }
  const auto step = [&](int variable, std::int64_t length) {
    const auto at = [&](std::int64_t value) {
      return access.offset.evaluate([&](int other) { return other == variable ? value : 0; });
    };
    return SizeTrace::unnoted([&] { return at(length) - at(0); });
  };
  int repeats = 1;
  while (repeats < most_repeats && step(ir::row_variable, repeats) == 0) {
    ++repeats;
  }
  return step(ir::row_variable, repeats) == 1 && step(ir::column_variable, 1) > 1;
}

std::vector<bool> transposed_accesses(const ir::Program& program) {
  std::vector<bool> transposed;
  for (const ir::Access& access : program.accesses) {
    transposed.push_back(is_transposed(access));
  }
  for (const ir::Instruction& instruction : program.instructions) {
    if (const auto* store = instruction.as<ir::scalar::Store>(); store && store->accumulate) {
      transposed[store->access] = false;
    }
  }
  return transposed;
}

// How many rows one aligned load or store can take.
int rows_in_a_vector(const ir::Kernel& kernel, const ir::Access& access) {
  const ir::KernelBuffer& buffer = kernel.buffers[access.buffer];
  const Size& rows = kernel.parts.front().program.rows;
  for (int length = buffer.alignment / byte_size(buffer.dtype); length > 1; length /= 2) {
    const ir::RunPattern run = ir::run_pattern(access.offset, ir::row_variable, length);
    if (run.kind == ir::RunPattern::contiguous && run.multiple % length == 0 &&
        rows % length == 0) {
      return length;
    }
  }
  return 1;
}

// A program that only accumulates `condition ? x : identity`, under one condition for all its
// points, does nothing unless that holds. Returns a program that yields the condition.
std::optional<ir::Program> find_guard(const ir::Program& program) {
  using namespace ir::scalar;
  const auto has_effect = [](const ir::Instruction& step) {
    return step.as<Store>() != nullptr || step.as<Require>() != nullptr;
  };
  const auto* store = program.instructions.back().as<Store>();
  if (store == nullptr || !store->accumulate || store->kind != ReduceKind::product ||
      std::ranges::count_if(program.instructions, has_effect) != 1) {
    return std::nullopt;
  }
  const ir::Instruction& factor = program.instructions[program.instructions.back().operands[0]];
  if (!applies(factor, MapOp::select) || number_of(program.instructions[factor.operands[2]]) != 1) {
    return std::nullopt;
  }
  ir::Program guard;
  const int condition = ir::ProgramCopier(program, guard).copy(factor.operands[0]);
  append(guard, {Yield{}, DType::boolean, {condition}});
  const auto is_fixed = [](const ir::Access& access) { return access.offset.terms().empty(); };
  const bool is_uniform =
      !ir::has<Position>(guard) && std::ranges::all_of(guard.accesses, is_fixed);
  return is_uniform ? std::optional(guard) : std::nullopt;
}

}  // namespace

LoopPlan plan_pointwise(const ir::Kernel& kernel, const LoopFacts& facts, const Gpu& gpu) {
  const ir::Program& program = kernel.parts.front().program;
  const Size points = program.batch * program.rows * program.columns;
  const Size runs = program.batch * program.rows * facts.runs_per_row;
  const bool is_small = !points.varies() && runs < std::int64_t{8} * threads * gpu.multiprocessors;
  const int unroll = is_small ? 1 : runs_in_flight(facts);
  LoopPlan plan{.name = "pointwise",
                .use = {.name = "pointwise",
                        .config = config_line("runs", unroll) + config_flag("ragged", facts.ragged),
                        .emit = {.width = facts.width},
                        .shape = {threads},
                        .blocks = ceil_div(runs, std::int64_t{threads} * unroll)}};
  if (std::optional<ir::Program> guard = find_guard(program)) {
    plan.use.name = "guarded";
    plan.use.config += "  using Guard = Program1;\n";
    plan.use.emit.widths = {facts.width, 1};
    plan.use.emit.variants = {*std::move(guard)};
    plan.use.operands = {plan.use.blocks};
    plan.use.blocks = std::int64_t{guarded_ctas} * gpu.multiprocessors;
  }
  const std::vector<bool> transposed = transposed_accesses(program);
  for (std::size_t i = 0; i < transposed.size(); ++i) {
    if (transposed[i]) {
      const double element = byte_size(kernel.buffers[program.accesses[i].buffer].dtype);
      plan.traffic += sector_bytes / element / 4 / static_cast<double>(transposed.size());
    }
  }
  return plan;
}

std::optional<LoopPlan> plan_shifted_rows(const ir::Kernel& kernel, const LoopFacts& facts) {
  const ir::Program& program = kernel.parts.front().program;
  if (facts.width >= 4 || program.columns.varies() || program.columns < shortest_shifted_row) {
    return std::nullopt;
  }
  const ir::Index dense = (ir::Index::variable(ir::batch_variable, program.batch) * program.rows +
                           ir::Index::variable(ir::row_variable, program.rows)) *
                              program.columns +
                          ir::Index::variable(ir::column_variable, program.columns);
  // Runs may start anywhere only if every index moves evenly along a row.
  const auto is_even = [](const ir::Index& index) {
    return ir::is_static(index) && index.stride(ir::column_variable).has_value();
  };
  std::vector<int> aligned;
  int widest = 1;
  for (int i = 0; i < std::ssize(program.accesses); ++i) {
    const ir::Access& access = program.accesses[i];
    const ir::KernelBuffer& buffer = kernel.buffers[access.buffer];
    if (access.offset == dense && buffer.alignment == vector_bytes) {
      aligned.push_back(i);
      widest = std::max(widest, byte_size(buffer.dtype));
    } else if (access.is_store || !is_even(access.offset)) {
      return std::nullopt;
    }
  }
  for (const ir::Instruction& instruction : program.instructions) {
    const auto* position = instruction.as<ir::scalar::Position>();
    if (position != nullptr && !is_even(position->index)) {
      return std::nullopt;
    }
  }
  const int width = vector_bytes / std::max(widest, 2);
  const int unroll = aligned.size() <= 3 ? 2 : 1;
  const Size runs = program.batch * program.rows * (ceil_div(program.columns, width) + 1);
  return LoopPlan{
      .name = "pointwise_shifted",
      .use = {.name = "pointwise",
              .config = config_line("runs", unroll) + config_flag("ragged", true) +
                        config_flag("shifted", true),
              .emit = {.width = width, .tells_alignment = false, .aligned_accesses = aligned},
              .shape = {threads},
              .blocks = ceil_div(runs, std::int64_t{threads} * unroll)}};
}

std::optional<LoopPlan> plan_transpose(const ir::Kernel& kernel) {
  const ir::Program& program = kernel.parts.front().program;
  const std::vector<bool> transposed = transposed_accesses(program);
  int staged_bytes = 0;
  std::string vectors;
  for (std::size_t i = 0; i < transposed.size(); ++i) {
    const ir::Access& access = program.accesses[i];
    staged_bytes += transposed[i] ? byte_size(kernel.buffers[access.buffer].dtype) : 0;
    vectors += fmt::format("{}, ", transposed[i] ? rows_in_a_vector(kernel, access) : 0);
  }
  const LoopFacts facts = describe_loop(kernel, transposed);
  const int tile = staged_bytes <= 8 && facts.fetched_words <= 24 && facts.width > 1 ? 64 : 32;
  if (staged_bytes == 0 || staged_bytes * tile * tile > static_shared_bytes) {
    return std::nullopt;
  }
  const Size tiles = ceil_div(program.rows, tile) * ceil_div(program.columns, tile);
  // A tile that is mostly empty takes as long as a full one.
  const auto emptiness = [&](const Size& extent) {
    return std::max(tile / static_cast<double>(SizeTrace::peek(extent)), 1.0);
  };
  return LoopPlan{
      .name = "transpose",
      .use = {.name = "transpose",
              .config = config_line("tile", tile) + config_flag("ragged", facts.ragged) +
                        fmt::format("  static constexpr int vectors[] = {{{}}};\n", vectors),
              .emit = {.width = facts.width},
              .shape = {std::min(threads, tile * tile / facts.width)},
              .blocks = program.batch * tiles},
      .traffic = emptiness(program.rows) * emptiness(program.columns)};
}

}  // namespace rabbet::cuda
