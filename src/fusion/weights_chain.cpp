#include "fusion/weights_chain.h"

#include <algorithm>

#include "ir/block_masks.h"
#include "support/contains.h"

namespace rabbet::fusion {
namespace {

constexpr std::size_t most_joined = 2;

Shape space_of(const GroupPart& part) {
  return {part.batch, part.rows, part.columns};
}

class ChainFinder {
 public:
  ChainFinder(const TaskGraph& tasks, const std::vector<std::vector<int>>& readers,
              const std::vector<Group>& groups, const std::vector<std::size_t>& group_of)
      : tasks_(tasks), readers_(readers), groups_(groups), group_of_(group_of) {}

  std::optional<WeightsChain> find(std::size_t reader) && {
    if (!groups_[reader].is_one_product()) {
      return std::nullopt;
    }
    const int product = groups_[reader].products().front();
    const std::vector<int> writers = tasks_.operand_writers(product, Side::left);
    weights_ = tasks_.graph->type(tasks_.operand_value(product, Side::left));
    if (writers.size() != 1 || !gives_scores(writers.front()) || !take_in(writers.front())) {
      return std::nullopt;
    }
    const std::optional<GroupPart> link = joined(chain_.scoring);
    const std::optional<GroupPart> part = joined(chain_.weighing);
    if (!link || !part || !ir::is_head_size(part->columns)) {
      return std::nullopt;
    }
    chain_.group = {.parts = {*part}, .links = {*link}, .has_recomputed_weights = true};
    return std::move(chain_);
  }

 private:
  bool gives_scores(int task) const {
    if (tasks_.tasks[task].kind == Task::Kind::call || !groups_[group_of_[task]].is_one_product()) {
      return false;
    }
    const GroupPart& part = groups_[group_of_[task]].parts.front();
    const ir::Type& left = tasks_.graph->type(tasks_.operand_value(part.products[0], Side::left));
    return !part.reduced && left.dtype == weights_.dtype && space_of(part) == weights_.shape &&
           ir::is_head_size(left.shape[2]);
  }

  bool weighs_by(int task, int weights) const {
    return groups_[group_of_[task]].is_one_product() &&
           tasks_.graph->type(tasks_.operand_value(task, Side::left)) == weights_ &&
           !contains(tasks_.operand_writers(task, Side::right), weights);
  }

  // Adds the task's group to the scoring ones, with all that exchange elements with it.
  bool take_in(int task) {
    if (!chain_.scoring.insert(group_of_[task]).second) {
      return true;
    }
    return chain_.scoring.size() <= most_joined &&
           std::ranges::all_of(groups_[group_of_[task]].tasks(), [&](int member) {
             return take_in_sources(member) && take_in_readers(member);
           });
  }

  bool take_in_sources(int member) {
    return tasks_.computes<ir::Contract>(member) != nullptr ||
           std::ranges::all_of(tasks_.tasks[member].reads, [&](int source) {
             return !gives_scores(source) || take_in(source);
           });
  }

  bool take_in_readers(int member) {
    return std::ranges::all_of(readers_[member], [&](int reader) {
      if (tasks_.computes<ir::Contract>(reader) == nullptr) {
        return gives_scores(reader) && take_in(reader);
      }
      chain_.weighing.insert(group_of_[reader]);
      return weighs_by(reader, member);
    });
  }

  std::optional<GroupPart> joined(const std::set<std::size_t>& numbers) const {
    std::optional<GroupPart> all;
    for (const std::size_t number : numbers) {
      const GroupPart& part = groups_[number].parts.front();
      if (!all) {
        all = part;
      } else if (numbers.size() > most_joined || !all->join(part)) {
        return std::nullopt;
      }
    }
    return all;
  }

  const TaskGraph& tasks_;
  const std::vector<std::vector<int>>& readers_;
  const std::vector<Group>& groups_;
  const std::vector<std::size_t>& group_of_;
  ir::Type weights_;
  WeightsChain chain_;
};

}  // namespace

std::optional<WeightsChain> find_weights_chain(const TaskGraph& tasks,
                                               const std::vector<std::vector<int>>& readers,
                                               const std::vector<Group>& groups,
                                               const std::vector<std::size_t>& group_of,
                                               std::size_t reader) {
  return ChainFinder(tasks, readers, groups, group_of).find(reader);
}

}  // namespace rabbet::fusion
