#include "fusion/join_producers.h"

#include <algorithm>
#include <functional>
#include <set>

#include "fusion/lower_group.h"
#include "fusion/narrow_chains.h"
#include "fusion/saving_operands.h"
#include "fusion/weights_chain.h"
#include "ir/program_copier.h"
#include "ir/segments.h"
#include "ir/softmax_link.h"
#include "ir/summed_products.h"
#include "ir/windows.h"
#include "support/contains.h"

namespace rabbet::fusion {
namespace {

// A wider link holds so much work that keeping its result out of memory saves little.
constexpr std::int64_t widest_link = 512;
constexpr std::size_t most_links = 3;
// An operand program picks among all the pieces of a concatenation at every element.
constexpr std::size_t most_loops_in_an_operand = 8;
// With more rows, it may be best to store a weight, and then once is better than for each product.
constexpr std::int64_t most_rows_of_a_shared_weight = 256;

using KernelCheck = std::function<std::optional<Refused>(const ir::Kernel&)>;

// Whether each batch of the access is a matrix with a stride of 1 whose lines start on 16 bytes.
bool is_aligned_view(const ir::Access& access, const ir::KernelBuffer& buffer) {
  constexpr int alignment = 16;
  const auto is_aligned = [&](const Size& elements) {
    return divides(alignment, elements * byte_size(buffer.dtype));
  };
  const ir::Index& offset = access.offset;
  const auto rows = offset.stride(ir::row_variable);
  const auto columns = offset.stride(ir::column_variable);
  if (!rows || !columns || (*rows != 1 && *columns != 1) || buffer.alignment < alignment) {
    return false;
  }
  const ir::Index lines =
      offset.substitute(*columns == 1 ? ir::column_variable : ir::row_variable, {});
  return is_aligned(lines.constant()) &&
         std::ranges::all_of(lines.terms(), is_aligned, &ir::Term::factor);
}

std::optional<Refused> check_views(const ir::Kernel& kernel) {
  for (const ir::Operand* operand : ir::operands_of(kernel)) {
    if (const auto* program = operand->as<ir::Program>()) {
      const std::optional<ir::Access> access = ir::only_load_of(*program);
      if (!access || !is_aligned_view(*access, kernel.buffers[access->buffer])) {
        return refuse("the operand is not an aligned view of memory");
      }
    }
  }
  return std::nullopt;
}

std::optional<Refused> check_exponential(const ir::Kernel& kernel) {
  const auto is_exponential = [](const ir::Instruction& step) { return applies(step, MapOp::exp); };
  if (std::ranges::none_of(kernel.links.front().part.program.instructions, is_exponential)) {
    return refuse("what lies between the products are not the weights of a softmax");
  }
  return std::nullopt;
}

std::optional<Refused> check_sum(const ir::Kernel& kernel) {
  if (!ir::with_summed_accumulator(kernel)) {
    return refuse("the products are not just added up");
  }
  return std::nullopt;
}

// Only a target that runs attention's backward pass has use for its dropout.
std::optional<Refused> check_nothing_is_dropped(const ir::Kernel& kernel) {
  if (ir::find_dropping(kernel.links.back().part.program) != nullptr) {
    return refuse("no available kernel drops the weights of an online softmax");
  }
  return std::nullopt;
}

std::optional<Refused> any_kernel(const ir::Kernel& /*kernel*/) {
  return std::nullopt;
}

class ProducerJoiner {
 public:
  ProducerJoiner(const TaskGraph& tasks, const std::vector<std::vector<int>>& readers,
                 ir::Dependencies& dependencies, const std::vector<ir::Form>& forms,
                 FusedGroups& fused)
      : tasks_(tasks),
        readers_(readers),
        dependencies_(dependencies),
        forms_(forms),
        groups_(fused.groups),
        refusals_(fused.refusals),
        group_of_(tasks.tasks.size()) {
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (const int task : groups_[group].tasks()) {
        group_of_[task] = group;
      }
    }
    for (const Task& task : tasks.tasks) {
      awaited_.insert(task.after.begin(), task.after.end());
    }
  }

  // Products' groups are in the order in which they depend on each other, so a chain grows at its
  // end. A group that has moved is left without parts.
  void join_all() {
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      if (!groups_[group].parts.empty() && groups_[group].has_product()) {
        join_softmax(group);
        join_recomputed_weights(group);
      }
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      join_terms(group);
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      if (reads_views(group)) {
        join_views(group);
      }
    }
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      if (groups_[group].parts.empty() || !groups_[group].has_product() ||
          groups_[group].has_recomputed_weights) {
        continue;
      }
      const std::vector<int> products = groups_[group].products();
      join(group, products.front(), Side::left);
      for (const int product : products) {
        join(group, product, Side::right);
      }
    }
    std::erase_if(groups_, [](const Group& group) { return group.parts.empty(); });
  }

 private:
  void join(std::size_t reader, int product, Side side) {
    const std::set<std::size_t> producers = producers_of(product, side);
    if (producers.empty() || producers.contains(reader) || views_memory(product, side)) {
      return;
    }
    if (!serve_only(producers, reader)) {
      if (side == Side::right && are_pointwise_loops(producers)) {
        share_weight(producers);
      }
      return;
    }
    const Group& first = groups_[*producers.begin()];
    const bool is_chain = producers.size() == 1 && side == Side::left && can_link(first, product) &&
                          first.parts.front().columns <= widest_link;
    if (!is_chain && !are_pointwise_loops(producers)) {
      return;
    }
    const ir::Form form = is_chain                                     ? ir::Form::chain
                          : side == Side::left && has_windows(product) ? ir::Form::windows
                                                                       : ir::Form::operand_program;
    const bool must_save =
        form == ir::Form::operand_program && contains(forms_, ir::Form::saving_operand_program);
    const bool must_be_narrow = is_chain && contains(forms_, ir::Form::narrow_chain);
    const KernelCheck check = [&](const ir::Kernel& kernel) {
      return must_save        ? check_savings(kernel)
             : must_be_narrow ? check_narrow_chain(kernel)
                              : check_forms(ir::forms_of(kernel), forms_);
    };
    std::optional<Refused> refusal = must_save ? std::nullopt : check_forms({form}, forms_);
    if (!refusal) {
      refusal = merge(reader, producers, merged(reader, producers, is_chain), check);
    }
    if (refusal) {
      const int writer = tasks_.operand_writers(product, side).front();
      refusals_.push_back(
          {{tasks_.node_of(writer).origin, tasks_.node_of(product).origin}, refusal->reason});
    }
  }

  // Whether the operand is a view through `as_strided`, and so is meant to be in memory.
  bool views_memory(int product, Side side) const {
    const ir::Node* node = &tasks_.graph->producer(tasks_.operand_value(product, side));
    while (node->as<ir::View>() != nullptr && node->as_view<ir::AsStrided>() == nullptr) {
      node = &tasks_.graph->producer(node->operands[0]);
    }
    return node->as<ir::View>() != nullptr;
  }

  bool has_windows(int product) const {
    return ir::is_windows(*tasks_.graph, tasks_.operand_value(product, Side::left));
  }

  // Several products each dequantize a weight for themselves, as when a layer is applied twice.
  void share_weight(const std::set<std::size_t>& loops) {
    const bool must_save = contains(forms_, ir::Form::saving_operand_program);
    if (!must_save && !contains(forms_, ir::Form::operand_program)) {
      return;
    }
    share_loops(loops, [&](std::size_t reader, const ir::Kernel& kernel) {
      const auto is_weight = [&](const ir::Operand& right) {
        return right.as<ir::Program>() != nullptr && dequantizes(kernel, *right.as<ir::Program>());
      };
      return !reads_views(reader) && !is_too_large(kernel) &&
             std::ranges::all_of(kernel.parts,
                                 [&](const ir::Part& part) {
                                   return part.program.rows <= most_rows_of_a_shared_weight &&
                                          std::ranges::all_of(part.rights, is_weight);
                                 }) &&
             !(must_save ? check_savings(kernel) : check_forms(ir::forms_of(kernel), forms_));
    });
  }

  // Whether nothing that the producers compute has to reach memory once they have moved, apart from
  // the tasks that the merged kernel `can_store`.
  bool serve_only(const std::set<std::size_t>& producers, std::size_t reader,
                  const std::vector<int>& can_store = {}) const {
    const auto is_inside = [&](int task) {
      return tasks_.tasks[task].kind != Task::Kind::call &&
             (group_of_[task] == reader || producers.contains(group_of_[task]));
    };
    return std::ranges::all_of(producers, [&](std::size_t producer) {
      return std::ranges::all_of(groups_[producer].tasks(), [&](int task) {
        return contains(can_store, task) ||
               (is_temporary(tasks_.tasks[task]) && std::ranges::all_of(readers_[task], is_inside));
      });
    });
  }

  // Whether only the task's listed readers need what it writes.
  bool is_temporary(const Task& task) const {
    const int buffer = task.placement.buffer;
    return tasks_.buffers[buffer].kind == Buffer::Kind::scratch &&
           task.kind != Task::Kind::scatter && task.after.empty() &&
           std::ranges::none_of(tasks_.write_backs, [&](const WriteBack& write_back) {
             return write_back.from.buffer == buffer;
           });
  }

  bool updates_memory(const Task& task) const {
    return task.kind == Task::Kind::scatter || !task.after.empty() ||
           tasks_.buffers[task.placement.buffer].kind == Buffer::Kind::input;
  }

  bool can_link(const Group& producer, int product) const {
    const GroupPart& part = producer.parts.front();
    return producer.has_product() && producer.parts.size() == 1 &&
           !has_windows(part.products.front()) && !ir::is_segmented(tasks_.node_of(product)) &&
           !ir::is_segmented(tasks_.node_of(part.products.front())) &&
           producer.links.size() < most_links && !producer.has_online_softmax &&
           !producer.has_recomputed_weights &&
           tasks_.graph->shape(tasks_.operand_value(product, Side::left)) ==
               Shape{part.batch, part.rows, part.columns};
  }

  bool are_pointwise_loops(const std::set<std::size_t>& producers) const {
    return producers.size() <= most_loops_in_an_operand &&
           std::ranges::none_of(producers, [&](std::size_t producer) {
             return groups_[producer].has_product() || groups_[producer].parts.front().reduced;
           });
  }

  // A target that runs an online softmax runs its chain and its block mask too.
  void join_softmax(std::size_t reader) {
    const int product = groups_[reader].products().front();
    const std::set<std::size_t> producers = producers_of(product, Side::left);
    if (!contains(forms_, ir::Form::online_softmax) || producers.size() != 1) {
      return;
    }
    const Group& link = groups_[*producers.begin()];
    if (!link.parts.front().reduced || !can_link(link, product)) {
      return;
    }
    Group chain = merged(reader, producers, true);
    chain.has_online_softmax = true;
    std::vector<int> can_store = chain.row_results();
    std::erase_if(can_store, [&](int task) { return updates_memory(tasks_.tasks[task]); });
    if (serve_only(producers, reader, can_store)) {
      merge(reader, producers, std::move(chain),
            contains(forms_, ir::Form::side_products) ? any_kernel : check_nothing_is_dropped);
    }
  }

  // So does one that runs side products, for the chains that need them.
  void join_recomputed_weights(std::size_t reader) {
    if (!contains(forms_, ir::Form::side_products)) {
      return;
    }
    std::optional<WeightsChain> chain =
        find_weights_chain(tasks_, readers_, groups_, group_of_, reader);
    if (!chain || !are_temporary(Group{chain->group.links}.tasks())) {
      return;
    }
    std::set<std::size_t> moved = chain->scoring;
    moved.merge(chain->weighing);
    moved.erase(reader);
    merge(reader, moved, std::move(chain->group), check_exponential);
  }

  // Products that are only added to the reader's become its side products.
  void join_terms(std::size_t reader) {
    Group sum = groups_[reader];
    if (!contains(forms_, ir::Form::side_products) || !sum.is_one_product() ||
        has_windows(sum.products().front())) {
      return;
    }
    std::set<std::size_t> terms;
    for (const int member : groups_[reader].tasks()) {
      for (const int source : tasks_.tasks[member].reads) {
        if (terms.size() < ir::most_side_products && member != sum.products().front() &&
            is_term(source, reader) && terms.insert(group_of_[source]).second) {
          sum.parts.front().join(groups_[group_of_[source]].parts.front());
        }
      }
    }
    if (!terms.empty()) {
      merge(reader, terms, std::move(sum), check_sum);
    }
  }

  bool is_term(int task, std::size_t reader) const {
    if (tasks_.computes<ir::Contract>(task) == nullptr || group_of_[task] == reader) {
      return false;
    }
    const Group& own = groups_[group_of_[task]];
    const GroupPart& sum = groups_[reader].parts.front();
    const ir::Type& left = tasks_.graph->type(tasks_.operand_value(task, Side::left));
    const DType dtype = tasks_.graph->dtype(tasks_.operand_value(sum.products[0], Side::left));
    return own.is_one_product() && !has_windows(task) && own.tasks().size() == 1 &&
           left.dtype == dtype && ir::can_be_summed(left) &&
           !tasks_.are_siblings(task, sum.products[0]) &&
           tasks_.graph->shape(tasks_.tasks[task].value) ==
               Shape{sum.batch, sum.rows, sum.columns} &&
           serve_only({group_of_[task]}, reader);
  }

  bool are_temporary(const std::vector<int>& tasks) const {
    return std::ranges::all_of(tasks, [&](int task) { return is_temporary(tasks_.tasks[task]); });
  }

  // Attention's kernels read operands that are aligned views in place.
  bool reads_views(std::size_t group) const {
    return groups_[group].has_online_softmax || groups_[group].has_recomputed_weights;
  }

  void join_views(std::size_t reader) {
    std::vector<int> products = groups_[reader].links.back().products;
    std::ranges::copy(groups_[reader].products(), std::back_inserter(products));
    for (const int product : products) {
      for (const Side side : {Side::left, Side::right}) {
        const std::set<std::size_t> producers = producers_of(product, side);
        if (producers.size() == 1 && are_pointwise_loops(producers)) {
          share_loops(producers, [&](std::size_t group, const ir::Kernel& kernel) {
            return reads_views(group) && !check_views(kernel);
          });
        }
      }
    }
  }

  // The loops go into the first of their readers, and the others borrow them, if each reader has a
  // product and `accepts` its kernel.
  void share_loops(const std::set<std::size_t>& loops,
                   const std::function<bool(std::size_t, const ir::Kernel&)>& accepts) {
    std::vector<int> copies;
    for (const std::size_t loop : loops) {
      std::ranges::copy(groups_[loop].tasks(), std::back_inserter(copies));
    }
    std::set<std::size_t> all;
    for (const int copy : copies) {
      for (const int reader : readers_[copy]) {
        if (tasks_.tasks[reader].kind == Task::Kind::call) {
          return;
        }
        all.insert(group_of_[reader]);
      }
    }
    std::erase_if(all, [&](std::size_t group) { return loops.contains(group); });
    const auto can_read = [&](std::size_t reader) {
      const auto lowered = groups_[reader].has_product()
                               ? lower_group(tasks_, merged(reader, loops, false), readers_)
                               : Refused{};
      return lowered && accepts(reader, lowered->kernel);
    };
    if (!are_temporary(copies) || (all.size() > 1 && is_awaited(copies)) ||
        !std::ranges::all_of(all, can_read)) {
      return;
    }
    for (const std::size_t first : all) {
      if (!merge(first, loops, merged(first, loops, false), any_kernel)) {
        for (const std::size_t other : all) {
          if (other != first) {
            std::ranges::copy(copies, std::back_inserter(groups_[other].borrowed));
          }
        }
        return;
      }
    }
  }

  // Whether an update in place has to wait for one of the tasks.
  bool is_awaited(const std::vector<int>& tasks) const {
    return std::ranges::any_of(tasks, [&](int task) { return awaited_.contains(task); });
  }

  std::set<std::size_t> producers_of(int product, Side side) const {
    std::set<std::size_t> producers;
    for (const int writer : tasks_.operand_writers(product, side)) {
      const bool is_borrowed = contains(groups_[group_of_[product]].borrowed, writer);
      producers.insert(group_of_[is_borrowed ? product : writer]);
    }
    return producers;
  }

  Group merged(std::size_t reader, const std::set<std::size_t>& producers, bool is_chain) const {
    Group group = groups_[reader];
    for (const std::size_t number : producers) {
      const Group& producer = groups_[number];
      if (is_chain) {
        group.links = producer.links;
        group.links.push_back(producer.parts.front());
      }
      const std::vector<int> inlined = is_chain ? producer.inlined : producer.tasks();
      group.inlined.insert(group.inlined.end(), inlined.begin(), inlined.end());
    }
    return group;
  }

  // Puts `merged` in the place of the reader and the producers, if its kernel passes the check.
  std::optional<Refused> merge(std::size_t reader, const std::set<std::size_t>& producers,
                               Group merged, const KernelCheck& check) {
    std::vector<int> units{groups_[reader].tasks().front()};
    for (const std::size_t producer : producers) {
      units.push_back(groups_[producer].tasks().front());
    }
    const std::vector<int> members = merged.tasks();
    if (waits_for_itself(members) || dependencies_.path_returns(units)) {
      return refuse("an update in place has to come between the operand and the product");
    }
    const Refusable<LoweredGroup> lowered = lower_group(tasks_, merged, readers_);
    if (!lowered) {
      return lowered.refusal();
    }
    if (auto refusal = check(lowered->kernel)) {
      return refusal;
    }
    if (is_too_large(lowered->kernel)) {
      return refuse("the kernel would be too large");
    }

    dependencies_.merge(units);
    for (const int task : members) {
      group_of_[task] = reader;
    }
    for (const std::size_t producer : producers) {
      groups_[producer] = {};
    }
    groups_[reader] = std::move(merged);
    return std::nullopt;
  }

  bool waits_for_itself(const std::vector<int>& members) const {
    return std::ranges::any_of(members, [&](int member) {
      return std::ranges::any_of(tasks_.tasks[member].after,
                                 [&](int earlier) { return contains(members, earlier); });
    });
  }

  const TaskGraph& tasks_;
  const std::vector<std::vector<int>>& readers_;
  ir::Dependencies& dependencies_;
  const std::vector<ir::Form>& forms_;
  std::vector<Group>& groups_;
  std::vector<Refusal>& refusals_;
  std::vector<std::size_t> group_of_;  // for each task that is no call
  std::set<int> awaited_;
};

}  // namespace

void join_producers(const TaskGraph& tasks, const std::vector<std::vector<int>>& readers,
                    ir::Dependencies& dependencies, const std::vector<ir::Form>& forms,
                    FusedGroups& fused) {
  ProducerJoiner(tasks, readers, dependencies, forms, fused).join_all();
}

}  // namespace rabbet::fusion
