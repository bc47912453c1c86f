#include "targets/cuda/loops/parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <set>
#include <span>

#include "emit/loop_parts.h"
#include "ir/loop_parts.h"
#include "support/convert_description.h"
#include "support/fail.h"
#include "support/size_trace.h"
#include "targets/cuda/loops/loop_facts.h"

namespace rabbet::cuda {
namespace {

constexpr int threads = 256;
constexpr int warp = 32;
// A wider reduction is cut into blocks of this many elements, one for each CTA.
constexpr std::int64_t reduction_block = 16384;
constexpr double bytes_per_microsecond_of_a_cta = 20e3;

// The 4 KB of parameters that every driver and compiler allows.
constexpr std::size_t most_words = 512;
constexpr std::size_t most_common_words = 128;
constexpr std::size_t first_common_word = 2;

struct AddressWord {
  int word, buffer;
  int value_bytes;  // 0 unless the buffer goes by value
};

// The argument of one launch, as kernels/cuda/parts.h describes it, without its addresses.
struct Table {
  LaunchSize grid;  // in CTAs
  std::vector<LaunchSize> words;
  std::vector<AddressWord> addresses;
};

struct PartsParameters {
  std::vector<Table> tables;  // as many as the parts fill
};

RABBET_DESCRIBE(AddressWord, word, buffer, value_bytes);
RABBET_DESCRIBE(Table, grid, words, addresses);
RABBET_DESCRIBE(PartsParameters, tables);

class PartsLaunch final : public runtime::Launch {
 public:
  PartsLaunch(PartsParameters parameters, const target::Binary& binary, const Gpu& gpu)
      : parameters_(std::move(parameters)), kernel_(binary, gpu, {threads}) {
    for (const Table& table : parameters_.tables) {
      expect(table.words.size() <= most_words, "a table fits a kernel's parameters");
    }
  }

  void run(std::span<void* const> buffers, void* /*workspace*/,
           const runtime::LaunchContext& context) const override {
    std::array<std::int64_t, most_words> words{};
    for (const Table& table : parameters_.tables) {
      std::ranges::copy(table.words, words.begin());
      words[0] = reinterpret_cast<std::intptr_t>(context.fault);
      for (const auto& [word, buffer, value_bytes] : table.addresses) {
        if (value_bytes == 0) {
          words[word] = reinterpret_cast<std::intptr_t>(buffers[buffer]);
        } else {
          std::memcpy(&words[word], buffers[buffer], value_bytes);
        }
      }
      void* argument = words.data();
      kernel_.launch(table.grid, &argument, context.stream);
    }
  }

 private:
  PartsParameters parameters_;
  LoadedKernel kernel_;
};

// The Config of a part depends on its sizes as little as it can, so that many parts share code.
SkeletonUse plan_part(const ir::Kernel& part, bool fills_device) {
  const ir::Program& program = part.parts.front().program;
  const LoopFacts facts = describe_loop(part);
  const std::string ragged = config_flag("ragged", facts.ragged);
  if (!program.grouping) {
    const int unroll = fills_device ? runs_in_flight(facts) : 1;
    const Size runs = program.batch * program.rows * facts.runs_per_row;
    return {.name = "pointwise",
            .config = config_line("runs", unroll) + ragged,
            .emit = {.width = facts.width},
            .blocks = ceil_div(runs, std::int64_t{threads} * unroll)};
  }
  const Size& size = program.grouping->size;
  const bool along_rows = program.grouping->axis == ir::Axis::row;
  const int unroll = facts.fetched_words <= 8 ? (along_rows ? 8 : 4) : runs_in_flight(facts);
  const bool is_short = !size.varies() && size <= warp * (along_rows ? 1 : unroll * facts.width);
  const int team = along_rows ? (is_short ? 1 : warp) : (is_short ? warp : threads);
  const Size teams =
      along_rows ? program.batch * facts.runs_per_row : ceil_div(program.columns, size);
  return {.name = "reduction",
          .config = config_line("team", team) + config_line("runs", unroll) +
                    config_flag("held", false) + config_flag("in_step", false) + ragged,
          .emit = {.width = facts.width, .carry = false},
          .blocks = ceil_div(teams, threads / team)};
}

bool fills_device(const ir::Kernel& kernel, const Gpu& gpu) {
  Size points = 0;
  for (const ir::Part& part : kernel.parts) {
    points = points + part.program.batch * part.program.rows * part.program.columns;
  }
  return points.varies() || points >= std::int64_t{32} * threads * gpu.multiprocessors;
}

constexpr std::string_view program_form = R"(namespace program{number} {{

{programs}
struct Config {{
{config}}};

template <class Table>
RABBET_FUNCTION void run(const Table& table, int record, u32 block) {{
  const Arguments arguments{{{{
      {words}}}}};
  {skeleton}::run<Config>(Programs{{}}, arguments, block);
}}

}}  // namespace program{number}

)";

constexpr std::string_view source_form = R"(#include "cuda/parts.h"
{includes}
namespace rabbet {{

{programs}extern "C" __global__ void __launch_bounds__({threads})
    {entry}(const __grid_constant__ Words<{words}> table) {{
  const parts::Part part = parts::find_part<{common}>(table);
  switch (part.program) {{
{cases}  }}
}}

}}  // namespace rabbet
)";

class PartsGenerator {
 public:
  PartsGenerator(const ir::Kernel& kernel, const Gpu& gpu)
      : entry_("rabbet_parts_" + kernel.name), loops_(ir::separate_parts(kernel)) {
    const bool is_large = fills_device(kernel, gpu);
    std::vector<emit::PartToEmit> parts;
    for (const ir::BoundLoop& loop : loops_) {
      const SkeletonUse& use = uses_.emplace_back(plan_part(loop.kernel, is_large));
      parts.push_back({&loop.kernel, use.emit, use.config});
    }
    emitted_ = emit::emit_parts(parts);
  }

  target::Generated generate() && {
    std::string programs;
    for (std::size_t number = 0; number < emitted_.programs.size(); ++number) {
      programs += program_text(number);
    }
    const PartsParameters parameters{tables()};
    return {{{entry_, source_text(programs, parameters.tables)}},
            {parts_launch_kind, to_description(parameters)}};
  }

 private:
  // Also settles which of the program's constants lie among the common words.
  std::string program_text(std::size_t number) {
    emit::SharedProgram& program = emitted_.programs[number];
    const emit::ArgumentWords& arguments = emitted_.parts[program.first_part].arguments;
    std::vector<std::string> words{"table.word[0]"};
    int own = 0;
    const auto add_own = [&] { words.push_back(fmt::format("table.word[record + {}]", own++)); };
    for (std::size_t buffer = 0; buffer < arguments.value_bytes.size(); ++buffer) {
      add_own();
    }
    for (std::size_t i = 0; i < arguments.sizes.size(); ++i) {
      program.is_common[i] = program.is_common[i] && common_.size() < most_common_words;
      if (program.is_common[i]) {
        words.push_back(fmt::format("table.word[{}]", first_common_word + common_.size()));
        common_.push_back(arguments.sizes[i]);
      } else {
        add_own();
      }
    }
    record_words_.push_back(own);
    const SkeletonUse& use = uses_[program.first_part];
    const std::string config =
        config_line("threads", threads) + config_line("cluster", 1) + use.config;
    return fmt::format(program_form, fmt::arg("number", number),
                       fmt::arg("programs", program.source), fmt::arg("config", config),
                       fmt::arg("words", fmt::format("{}", fmt::join(words, ",\n      "))),
                       fmt::arg("skeleton", use.name));
  }

  std::string source_text(const std::string& programs, const std::vector<Table>& tables) const {
    std::set<std::string> includes;
    std::string cases;
    for (std::size_t number = 0; number < emitted_.programs.size(); ++number) {
      const SkeletonUse& use = uses_[emitted_.programs[number].first_part];
      includes.insert(fmt::format("#include \"cuda/{}.h\"\n", use.name));
      cases += fmt::format(
          "    case {0}:\n      return program{0}::run(table, part.record, part.block);\n", number);
    }
    std::int64_t words = 0;
    for (const Table& table : tables) {
      words = std::max(words, power_of_two_from(std::ssize(table.words)));
    }
    return fmt::format(
        source_form, fmt::arg("includes", fmt::format("{}", fmt::join(includes, ""))),
        fmt::arg("programs", programs), fmt::arg("threads", threads), fmt::arg("entry", entry_),
        fmt::arg("words", words), fmt::arg("common", common_.size()), fmt::arg("cases", cases));
  }

  std::vector<Table> tables() const {
    std::vector<Table> all;
    for (std::size_t begin = 0, end = 0; begin < loops_.size(); begin = end) {
      std::size_t words = first_common_word + common_.size();
      Size blocks = 0;
      for (; end < loops_.size(); ++end) {
        words += 1 + record_words_[emitted_.parts[end].program];
        blocks = blocks + uses_[end].blocks;
        if (words > most_words || blocks > std::numeric_limits<int>::max()) {
          break;
        }
      }
      expect(end > begin, "one part fits a launch");
      all.push_back(table_for(begin, end));
    }
    return all;
  }

  Table table_for(std::size_t begin, std::size_t end) const {
    Table table{.words = {0, static_cast<std::int64_t>(end - begin)}};
    table.words.insert(table.words.end(), common_.begin(), common_.end());
    std::size_t heading = table.words.size();
    table.words.resize(heading + end - begin);
    for (std::size_t part = begin; part < end; ++part) {
      const auto& [program, arguments] = emitted_.parts[part];
      const std::int64_t high_bits =
          std::int64_t{program} << 48 | std::int64_t{std::ssize(table.words)} << 32;
      table.words[heading++] = high_bits + table.grid.size;
      table.grid = table.grid.size + uses_[part].blocks;
      for (std::size_t buffer = 0; buffer < arguments.value_bytes.size(); ++buffer) {
        table.addresses.push_back({static_cast<int>(table.words.size()),
                                   loops_[part].buffers[buffer], arguments.value_bytes[buffer]});
        table.words.emplace_back(0);
      }
      for (std::size_t i = 0; i < arguments.sizes.size(); ++i) {
        if (!emitted_.programs[program].is_common[i]) {
          table.words.emplace_back(arguments.sizes[i]);
        }
      }
    }
    return table;
  }

  std::string entry_;
  std::vector<ir::BoundLoop> loops_;
  std::vector<SkeletonUse> uses_;  // for each part
  emit::EmittedParts emitted_;
  std::vector<Size> common_;
  std::vector<int> record_words_;  // for each program
};

std::int64_t widest_group(const ir::Kernel& kernel) {
  std::int64_t widest = 0;
  for (const ir::Part& part : kernel.parts) {
    if (const auto& grouping = part.program.grouping) {
      widest = std::max(widest, SizeTrace::peek(grouping->size));
    }
  }
  return widest;
}

}  // namespace

target::Candidate parts_candidate(const target::KernelPtr& kernel, const Gpu& gpu) {
  const double moving = static_cast<double>(ir::least_traffic(*kernel)) / gpu.bytes_per_microsecond;
  const double longest_cta = static_cast<double>(widest_group(*kernel) * byte_size(DType::f32)) /
                             bytes_per_microsecond_of_a_cta;
  return {.name = "parts",
          .kind = target::StepKind::loop,
          .estimated_microseconds = launch_microseconds + moving + longest_cta,
          .generate = [kernel, gpu] { return PartsGenerator(*kernel, gpu).generate(); }};
}

std::vector<std::int64_t> parts_partial_blocks(const ir::Kernel& kernel) {
  return widest_group(kernel) > 2 * reduction_block ? std::vector{reduction_block}
                                                    : std::vector<std::int64_t>();
}

std::shared_ptr<runtime::Launch> load_parts(const Description& parameters,
                                            const target::Binary& binary, const Gpu& gpu) {
  return std::make_shared<PartsLaunch>(from_description<PartsParameters>(parameters), binary, gpu);
}

}  // namespace rabbet::cuda
