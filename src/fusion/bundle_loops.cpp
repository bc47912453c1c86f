#include "fusion/bundle_loops.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "fusion/lower_group.h"
#include "fusion/move_loops.h"
#include "ir/dependencies.h"
#include "ir/loop_parts.h"
#include "support/interrupt.h"

namespace rabbet::fusion {
namespace {

// Up to this many points, a loop on a GPU costs little more than its launch.
constexpr std::int64_t most_small_points = std::int64_t{1} << 18;
// Bundled reductions are not tuned, so it takes this many with one program to make up for that.
constexpr int least_reductions = 4;
// A kernel's scratch results are all alive at once, where separate loops might take turns.
constexpr std::int64_t most_scratch_bytes = std::int64_t{32} << 20;
// What a scratch result whose size varies counts as.
constexpr std::int64_t varying_scratch_bytes = most_scratch_bytes / 4;
constexpr std::size_t most_parts = 1024;
// Each distinct program of a kernel is compiled, one after another.
constexpr std::size_t most_programs = 12;
constexpr std::size_t most_instructions = 800;
// Fewer loops than this that run apart are not worth a line in the report.
constexpr std::size_t least_parts_reported = 8;

constexpr int no_buffer = -1;
constexpr int any_level = -1;

// Where a step stands in the schedule.
struct Position {
  int stretch = 0;  // counts the products and calls before it
  int level = 0;    // the longest path to it within that stretch, in steps
};

// A loop that could be a part.
struct Loop {
  int step;
  std::string outline;  // its program without sizes, constants and buffers
  std::size_t instructions;
  bool reduces, is_small, finishes_sums;
  std::int64_t scratch_bytes;
};

// Loops with equal keys are bundled.
struct Key {
  int concatenation = no_buffer;  // the buffer that they write pieces of; if set, nothing else is
  int stretch = 0, level = 0;
  bool reduces = false;
  std::string copy_reason;  // so that a copy keeps its own line in the report

  bool operator<(const Key& other) const {
    return std::tie(concatenation, stretch, level, reduces, copy_reason) <
           std::tie(other.concatenation, other.stretch, other.level, other.reduces,
                    other.copy_reason);
  }
};

// The steps that are to become one kernel.
struct Bundle {
  std::set<int> steps;
  std::set<std::string> outlines;
  std::size_t instructions = 0;
  std::int64_t scratch_bytes = 0;
};

std::string outline_of(const ir::Program& program) {
  std::string text;
  for (const ir::Instruction& instruction : program.instructions) {
    const auto* apply = instruction.as<ir::scalar::Apply>();
    text += fmt::format("{} {} {};", instruction.operation.index(), name_of(instruction.dtype),
                        apply != nullptr ? name_of(apply->op) : "");
  }
  return text;
}

// A large transposition needs a skeleton of its own.
bool transposes(const ir::Program& program) {
  return std::ranges::any_of(program.accesses, [](const ir::Access& access) {
    return access.offset.depends_on(ir::column_variable) &&
           access.offset.stride(ir::row_variable) == Size(1);
  });
}

std::int64_t scratch_bytes_of(const TaskGraph& tasks, const LoweredGroup& lowered) {
  std::int64_t bytes = 0;
  for (const ir::Access& access : lowered.kernel.parts.front().program.accesses) {
    const ir::KernelBuffer& buffer = lowered.kernel.buffers[access.buffer];
    if (access.is_store &&
        tasks.buffers[lowered.buffers[access.buffer]].kind == Buffer::Kind::scratch) {
      bytes += buffer.elements.varies() ? varying_scratch_bytes
                                        : buffer.elements.value() * byte_size(buffer.dtype);
    }
  }
  return bytes;
}

std::vector<int> tasks_of(const std::variant<Group, int>& step) {
  const auto* group = std::get_if<Group>(&step);
  return group != nullptr ? group->tasks() : std::vector{std::get<int>(step)};
}

// The steps that each step depends on.
struct Predecessors {
  std::vector<std::vector<int>> all;
  std::vector<std::vector<int>> needed;  // those that cannot share its kernel
};

Predecessors predecessors_of(const Partition& cut) {
  std::vector<int> step_of(cut.tasks.tasks.size());
  Predecessors found{std::vector<std::vector<int>>(cut.steps.size()),
                     std::vector<std::vector<int>>(cut.steps.size())};
  for (int step = 0; step < std::ssize(cut.steps); ++step) {
    const std::vector<int> tasks = tasks_of(cut.steps[step]);
    const auto add = [&](int earlier, bool is_needed) {
      if (step_of[earlier] != step) {
        found.all[step].push_back(step_of[earlier]);
        if (is_needed) {
          found.needed[step].push_back(step_of[earlier]);
        }
      }
    };
    for (const int task : tasks) {
      step_of[task] = step;
    }
    for (const int task : tasks) {
      for (const int read : cut.tasks.tasks[task].reads) {
        add(read, true);
      }
      for (const int earlier : cut.tasks.tasks[task].after) {
        add(earlier, !cut.tasks.stands_for_piece(task, earlier));
      }
    }
  }
  return found;
}

class Bundler {
 public:
  Bundler(const Partition& cut, Bundling bundling)
      : cut_(cut),
        takes_all_(bundling == Bundling::all),
        predecessors_(predecessors_of(cut)),
        dependencies_(predecessors_.all) {}

  // Each list of steps that is to be one step, in the order in which they are to run.
  std::vector<std::vector<int>> bundle() && {
    find_positions();
    postpone_counters();
    find_concatenations();
    for (const auto& [loop, key] : keyed_loops()) {
      check_interrupt();
      add(loop, key);
    }
    std::vector<std::vector<int>> lists;
    for (const int first : dependencies_.order()) {
      const auto bundle = bundles_.find(first);
      lists.push_back(bundle == bundles_.end()
                          ? std::vector{first}
                          : std::vector(bundle->second.steps.begin(), bundle->second.steps.end()));
    }
    return lists;
  }

 private:
  const Group* loop_at(int step) const {
    const auto* group = std::get_if<Group>(&cut_.steps[step]);
    return group != nullptr && !group->has_product() ? group : nullptr;
  }

  // Loops stay between the same products and calls, so that values live about as long as before
  // and equal layers still have equal regions.
  void find_positions() {
    int stretch = 0;
    for (int step = 0; step < std::ssize(cut_.steps); ++step) {
      Position position{stretch};
      const auto follow = [&](const std::vector<int>& steps, int distance) {
        for (const int earlier : steps) {
          if (positions_[earlier].stretch == stretch) {
            position.level = std::max(position.level, positions_[earlier].level + distance);
          }
        }
      };
      follow(predecessors_.all[step], 0);
      follow(predecessors_.needed[step], 1);
      positions_.push_back(position);
      if (loop_at(step) != nullptr) {
        ++loops_at_level_[{stretch, position.level}];
      } else {
        ++stretch;
      }
    }
  }

  // A *counter* is a loop that updates inputs from inputs alone, and that no step waits for. It can
  // run with the last one at no cost in memory, so that each layer's does not take a launch.
  void postpone_counters() {
    const TaskGraph& tasks = cut_.tasks;
    const auto counts = [&](int number) {
      const Task& task = tasks.tasks[number];
      return task.reads.empty() && tasks.buffers[task.placement.buffer].kind == Buffer::Kind::input;
    };
    std::vector<bool> is_awaited(cut_.steps.size());
    std::optional<Position> last;
    for (int step = static_cast<int>(cut_.steps.size()); step-- > 0;) {
      for (const int earlier : predecessors_.all[step]) {
        is_awaited[earlier] = true;
      }
      const Group* loop = loop_at(step);
      if (loop == nullptr || is_awaited[step] || !std::ranges::all_of(loop->tasks(), counts)) {
        continue;
      }
      Position& position = positions_[step];
      last = last.value_or(position);
      if (position.stretch != last->stretch) {
        --loops_at_level_[{position.stretch, position.level}];
        position = *last;
        ++loops_at_level_[{position.stretch, position.level}];
      }
    }
  }

  // A buffer that several loops write holds a concatenation, or the base of a scatter.
  void find_concatenations() {
    std::map<int, std::set<int>> writers;
    for (int step = 0; step < std::ssize(cut_.steps) && !takes_all_; ++step) {
      const Group* group = loop_at(step);
      if (group == nullptr || group->parts.front().reduced) {
        continue;
      }
      for (const int number : group->tasks()) {
        if (const Task& task = cut_.tasks.tasks[number]; task.kind != Task::Kind::scatter) {
          writers[task.placement.buffer].insert(step);
        }
      }
    }
    concatenations_.assign(cut_.steps.size(), no_buffer);
    for (const auto& [buffer, steps] : writers) {
      for (const int step : steps) {
        concatenations_[step] = steps.size() > 1 ? buffer : concatenations_[step];
      }
    }
  }

  std::optional<Loop> describe(int step) const {
    const Group* group = loop_at(step);
    const auto [stretch, level] = positions_[step];
    const bool finishes_sums = group != nullptr && finishes_column_sums(cut_.tasks, *group);
    if (group == nullptr || (loops_at_level_.at({stretch, level}) == 1 &&
                             concatenations_[step] == no_buffer && !finishes_sums)) {
      return std::nullopt;
    }
    check_interrupt();
    const LoweredGroup lowered = *lower_group(cut_.tasks, *group, cut_.readers);
    const ir::Program& program = lowered.kernel.parts.front().program;
    const Size& points = group->parts.front().columns;
    const bool is_small = !points.varies() && points <= most_small_points;
    const bool reduces_columns = program.grouping && program.grouping->axis == ir::Axis::row;
    if (!ir::can_be_loop_part(program) || (!is_small && transposes(program)) ||
        (reduces_columns && !finishes_sums && !takes_all_)) {
      return std::nullopt;
    }
    return Loop{step,
                outline_of(program),
                program.instructions.size(),
                program.grouping.has_value(),
                is_small,
                finishes_sums,
                takes_all_ || concatenations_[step] != no_buffer
                    ? 0
                    : scratch_bytes_of(cut_.tasks, lowered)};
  }

  Key key_of(const Loop& loop) const {
    if (concatenations_[loop.step] != no_buffer) {
      return {concatenations_[loop.step]};
    }
    const auto [stretch, level] = positions_[loop.step];
    return {no_buffer, stretch, loop.finishes_sums && !takes_all_ ? any_level : level, loop.reduces,
            takes_all_ ? "" : copy_reason(cut_.tasks, *loop_at(loop.step))};
  }

  // The loops that are worth bundling, in the order of their steps.
  std::vector<std::pair<Loop, Key>> keyed_loops() const {
    std::vector<std::pair<Loop, Key>> loops;
    std::map<Key, std::map<std::string, int>> with_outline;
    for (int step = 0; step < std::ssize(cut_.steps); ++step) {
      if (const std::optional<Loop> loop = describe(step)) {
        loops.emplace_back(*loop, key_of(*loop));
        ++with_outline[loops.back().second][loop->outline];
      }
    }
    std::erase_if(loops, [&](const auto& entry) {
      const auto& [loop, key] = entry;
      const int alike = with_outline[key][loop.outline];
      const bool is_worthwhile = loop.reduces
                                     ? alike >= least_reductions || loop.finishes_sums
                                     : alike > 1 || loop.is_small || key.concatenation != no_buffer;
      return !is_worthwhile && !takes_all_;
    });
    return loops;
  }

  static bool has_room(const Bundle& bundle, const Loop& loop) {
    const bool has_room_for_program =
        bundle.outlines.contains(loop.outline) ||
        (bundle.outlines.size() < most_programs &&
         bundle.instructions + loop.instructions <= most_instructions);
    return has_room_for_program && bundle.steps.size() < most_parts &&
           bundle.scratch_bytes + loop.scratch_bytes <= most_scratch_bytes;
  }

  // Steps are added in their order, so none that is bundled already can read this one directly.
  bool is_independent(const Bundle& bundle, int step) const {
    const auto is_bundled = [&](int earlier) { return bundle.steps.contains(earlier); };
    return std::ranges::none_of(predecessors_.needed[step], is_bundled) &&
           !dependencies_.path_returns(std::array{*bundle.steps.begin(), step});
  }

  void add(const Loop& loop, const Key& key) {
    const auto [open, is_first] = open_.try_emplace(key, loop.step);
    if (!is_first) {
      const Bundle& bundle = bundles_.at(open->second);
      if (has_room(bundle, loop) && is_independent(bundle, loop.step)) {
        dependencies_.merge(std::array{open->second, loop.step});
      } else {
        open->second = loop.step;
      }
    }
    Bundle& bundle = bundles_[open->second];
    bundle.steps.insert(loop.step);
    bundle.instructions += bundle.outlines.insert(loop.outline).second ? loop.instructions : 0;
    bundle.scratch_bytes += loop.scratch_bytes;
  }

  const Partition& cut_;
  bool takes_all_;
  Predecessors predecessors_;
  ir::Dependencies dependencies_;
  std::vector<Position> positions_;
  std::map<std::pair<int, int>, int> loops_at_level_;  // by stretch and level
  std::vector<int> concatenations_;                    // for each step, as in Key
  std::map<int, Bundle> bundles_;                      // by their first steps
  std::map<Key, int> open_;                            // the latest bundle with each key
};

}  // namespace

void bundle_loops(Partition& cut, Bundling bundling, const std::vector<ir::Form>& forms) {
  const std::optional<Refused> refusal = check_forms({ir::Form::loop_parts}, forms);
  if (refusal && cut.steps.size() < least_parts_reported) {
    return;
  }
  const std::vector<std::vector<int>> lists = Bundler(cut, bundling).bundle();
  if (refusal) {
    for (const std::vector<int>& list : lists) {
      if (list.size() >= least_parts_reported) {
        const int task = tasks_of(cut.steps[list.front()]).front();
        cut.refusals.push_back({{cut.tasks.node_of(task).origin}, refusal->reason});
      }
    }
    return;
  }
  std::vector<std::variant<Group, int>> steps;
  for (const std::vector<int>& list : lists) {
    steps.push_back(std::move(cut.steps[list.front()]));
    for (auto step = list.begin() + 1; step != list.end(); ++step) {
      std::get<Group>(steps.back())
          .parts.push_back(std::get<Group>(cut.steps[*step]).parts.front());
    }
  }
  cut.steps = std::move(steps);
}

}  // namespace rabbet::fusion
