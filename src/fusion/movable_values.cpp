#include "fusion/movable_values.h"

#include <algorithm>
#include <map>

#include "fusion/lower_group.h"
#include "ir/scalar_operations.h"

namespace rabbet::fusion {
namespace {

// The statistics may add one part in this many to the bytes that are stored. Shorter groups than
// that allows fit a tile, where normalising takes no pass of its own.
constexpr std::int64_t statistics_share = 128;

// The tasks that would move to compute a value elsewhere, and what they would load there.
struct Move {
  std::set<int> tasks;
  std::set<ir::ValueId> sources;
};

class MovableValueFinder {
 public:
  explicit MovableValueFinder(const Partition& cut)
      : cut_(cut), tasks_(cut.tasks), graph_(*tasks_.graph), group_of_(tasks_.tasks.size()) {
    for (const auto& step : cut.steps) {
      if (const auto* group = std::get_if<Group>(&step)) {
        for (const int task : group->tasks()) {
          group_of_[task] = group;
          written_buffers_.insert(tasks_.tasks[task].placement.buffer);
        }
      }
    }
  }

  std::set<ir::ValueId> find() && {
    for (const auto& step : cut_.steps) {
      if (const auto* group = std::get_if<Group>(&step)) {
        std::ranges::for_each(group->parts, [&](const GroupPart& part) { search(part); });
        consider_for_epilogue(*group);
      }
    }
    return std::move(found_);
  }

 private:
  void search(const GroupPart& part) {
    std::map<int, bool> is_statistic;
    for (const Member& member : part.members) {
      is_statistic[member.task] = member.per_group || tasks_.computes<ir::Reduce>(member.task);
    }
    // In the order of the tasks, for each pointwise member that follows from a statistic.
    std::map<int, Move> moves;
    for (const auto& [task, gives_statistic] : is_statistic) {
      if (gives_statistic || tasks_.computes<ir::Map>(task) == nullptr) {
        continue;
      }
      Move move{{task}};
      bool follows_statistic = false;
      for (const ir::ValueId source : tasks_.tasks[task].sources) {
        const int producer = tasks_.providers[source]->computed_by;
        if (const auto earlier = moves.find(producer); earlier != moves.end()) {
          move.tasks.insert(earlier->second.tasks.begin(), earlier->second.tasks.end());
          move.sources.insert(earlier->second.sources.begin(), earlier->second.sources.end());
          follows_statistic = true;
        } else {
          move.sources.insert(source);
          follows_statistic |= is_statistic.contains(producer) && is_statistic.at(producer);
        }
      }
      if (follows_statistic) {
        consider(task, moves[task] = std::move(move));
      }
    }
  }

  // A loop that computes one value for one epilogue, where several members read it. An epilogue
  // takes in only what follows its product.
  void consider_for_epilogue(const Group& loop) {
    const std::vector<int> members = loop.tasks();
    const int task = members.front();
    if (members.size() != 1 || tasks_.computes<ir::Map>(task) == nullptr || !is_temporary(task)) {
      return;
    }
    const std::set<const Group*> readers = other_readers(task);
    const std::vector<ir::ValueId>& sources = tasks_.tasks[task].sources;
    if (readers.size() != 1 || *readers.begin() == nullptr || !(*readers.begin())->has_product()) {
      return;
    }
    const Size elements = element_count(graph_.shape(tasks_.tasks[task].value));
    const auto has_as_many = [&](const GroupPart& part) {
      return part.batch * part.rows * part.columns == elements;
    };
    const auto is_pointwise = [&](int reader) { return !tasks_.evaluated_by(reader).empty(); };
    const auto can_be_loaded = [&](ir::ValueId source) { return stays_available(source); };
    if ((*readers.begin())->links.empty() &&
        std::ranges::all_of((*readers.begin())->parts, has_as_many) &&
        std::ranges::all_of(cut_.readers[task], is_pointwise) &&
        std::ranges::all_of(sources, can_be_loaded) &&
        saves_bytes(task, {{task}, {sources.begin(), sources.end()}})) {
      found_.insert(tasks_.tasks[task].value);
    }
  }

  void consider(int task, const Move& move) {
    const std::set<const Group*> readers = other_readers(task);
    const auto is_loop = [](const Group* group) {
      return group != nullptr && !group->has_product();
    };
    const auto can_be_loaded = [&](ir::ValueId source) { return stays_available(source); };
    if (readers.empty() || !std::ranges::all_of(readers, is_loop) || !is_temporary(task) ||
        !std::ranges::all_of(move.sources, can_be_loaded) || !saves_bytes(task, move)) {
      return;
    }
    const Size elements = element_count(graph_.shape(tasks_.tasks[task].value));
    if (elements_read(task, readers) <= elements * (is_cheap(move) ? 2 : 1)) {
      for (const int moved : move.tasks) {
        found_.insert(tasks_.tasks[moved].value);
      }
    }
  }

  // A call is a null group.
  std::set<const Group*> other_readers(int task) const {
    std::set<const Group*> groups;
    for (const int reader : cut_.readers[task]) {
      groups.insert(group_of_[reader]);
    }
    groups.erase(group_of_[task]);
    return groups;
  }

  bool is_temporary(int task) const {
    const Task& own = tasks_.tasks[task];
    return !own.must_store && tasks_.buffers[own.placement.buffer].kind == Buffer::Kind::scratch;
  }

  // A value that moves is no longer in memory, and an updated input would have to be copied.
  bool stays_available(ir::ValueId source) const {
    const int buffer = tasks_.providers[source]->placement.buffer;
    return !found_.contains(source) && (tasks_.buffers[buffer].kind != Buffer::Kind::input ||
                                        !written_buffers_.contains(buffer));
  }

  Size bytes_of(ir::ValueId value) const {
    return element_count(graph_.shape(value)) * byte_size(graph_.dtype(value));
  }

  bool saves_bytes(int task, const Move& move) const {
    Size loaded = 0;
    for (const ir::ValueId source : move.sources) {
      loaded = loaded + bytes_of(source);
    }
    return loaded * statistics_share <= bytes_of(tasks_.tasks[task].value) * (statistics_share + 1);
  }

  bool is_cheap(const Move& move) const {
    const Group moved{.inlined = {move.tasks.begin(), move.tasks.end()}};
    return std::ranges::none_of(nodes_of(tasks_, moved), [&](ir::NodeId id) {
      const auto* map = graph_.node(id).as<ir::Map>();
      return map != nullptr && ir::is_transcendental(map->op);
    });
  }

  // Each would be computed anew, as for every window of a pool that holds it.
  Size elements_read(int task, const std::set<const Group*>& readers) const {
    Size count = 0;
    for (const Group* reader : readers) {
      const LoweredGroup loop = *lower_group(tasks_, *reader, cut_.readers);
      const ir::Program& program = loop.kernel.parts.front().program;
      for (const ir::Access& access : program.accesses) {
        if (loop.buffers[access.buffer] == tasks_.tasks[task].placement.buffer) {
          count = count + reader->parts.front().columns;
        }
      }
    }
    return count;
  }

  const Partition& cut_;
  const TaskGraph& tasks_;
  const ir::Graph& graph_;
  std::vector<const Group*> group_of_;  // for each task
  std::set<int> written_buffers_;
  std::set<ir::ValueId> found_;
};

}  // namespace

std::set<ir::ValueId> find_movable_values(const Partition& cut) {
  return MovableValueFinder(cut).find();
}

}  // namespace rabbet::fusion
