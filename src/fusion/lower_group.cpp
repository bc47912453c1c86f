#include "fusion/lower_group.h"

#include <algorithm>

#include "fusion/fold_space.h"
#include "fusion/hidden_blocks.h"
#include "fusion/images.h"
#include "fusion/lower_part.h"
#include "fusion/online_softmax.h"
#include "ir/index_growth.h"
#include "ir/loop_parts.h"
#include "ir/own_memory.h"
#include "ir/scalar_operations.h"
#include "ir/segments.h"
#include "support/contains.h"
#include "support/overloaded.h"

namespace rabbet::fusion {
namespace {

constexpr std::size_t most_words_in_name = 4;
// Beyond these a kernel runs out of registers and arguments, and compiles slowly.
constexpr std::size_t most_instructions = 400;
constexpr std::size_t most_buffers = 48;

ir::Matrix as_matrix(const Placement& placement) {
  const ir::Layout& layout = placement.layout;
  return {placement.buffer, layout.offset, layout.shape[0] == 1 ? Size(0) : layout.strides[0],
          layout.strides[1], layout.strides[2]};
}

std::optional<Refused> check_groups(const ir::Program& program) {
  const std::vector<bool> per_group = ir::same_across_group(program);
  for (const ir::Instruction& instruction : program.instructions) {
    const auto* store = instruction.as<ir::scalar::Store>();
    if (store != nullptr && store->per_group &&
        !std::all_of(instruction.operands.begin(), instruction.operands.end(),
                     [&](int operand) { return per_group[operand]; })) {
      return refuse("a result of the group reads single elements of it");
    }
    if (instruction.as<ir::scalar::Partner>() != nullptr && per_group[instruction.operands[0]]) {
      return refuse("it reads a result of another group");
    }
  }
  return std::nullopt;
}

// Whether the kernel reads the buffer that `store` writes, other than in the same program at the
// element being written. A region of several kernels can tell that only if the store starts at 0.
bool reads_what_it_stores(const ir::Kernel& kernel, const ir::Program& storing,
                          const ir::Access& store) {
  const Size& start = store.offset.constant();
  const bool is_one_kernel = !kernel.product && !storing.grouping;
  const bool is_plain = kernel.links.empty() && !(kernel.product && kernel.product->segments);
  const bool may_read_own = is_plain && ir::is_static(store.offset) &&
                            (is_one_kernel || (!start.varies() && start == 0)) &&
                            ir::may_store_over_loads(storing);
  for (const ir::Operand* operand : ir::operands_of(kernel)) {
    if (operand->as<ir::Matrix>() != nullptr && operand->matrix().buffer == store.buffer) {
      return true;
    }
  }
  if (kernel.product && kernel.product->segments &&
      kernel.product->segments->buffer == store.buffer) {
    return true;
  }
  for (const ir::Program* program : ir::programs_of(kernel)) {
    const bool may_read = may_read_own && program == &storing;
    for (const ir::Access& load : program->accesses) {
      if (!load.is_store && load.buffer == store.buffer &&
          !(may_read && load.offset == store.offset)) {
        return true;
      }
    }
  }
  return false;
}

std::optional<Refused> check_updates(const TaskGraph& tasks, const ir::Kernel& kernel) {
  for (const ir::Program* program : ir::programs_of(kernel)) {
    for (const ir::Access& store : program->accesses) {
      if (store.is_store && tasks.buffers[store.buffer].kind == Buffer::Kind::input &&
          reads_what_it_stores(kernel, *program, store)) {
        return refuse("it reads the input that it updates");
      }
    }
  }
  return std::nullopt;
}

// The length of the indices that nest, each of which costs the kernel divisions of its own.
int nested_index_length(const ir::Program& program) {
  int length = 0;
  const auto add = [&](const ir::Index& index) {
    for (const ir::Term& term : index.terms()) {
      length += term.digit.nested ? ir::index_length(*term.digit.nested) : 0;
    }
  };
  for (const ir::Access& access : program.accesses) {
    add(access.offset);
  }
  for (const ir::Instruction& instruction : program.instructions) {
    if (const auto* position = instruction.as<ir::scalar::Position>()) {
      add(position->index);
    }
  }
  return length;
}

// Names the kernel after its operations, the rarest kinds first, since those tell the most.
std::string kernel_name(const ir::Kernel& kernel) {
  std::vector<std::string_view> telling;
  std::vector<std::string_view> common;
  std::vector<std::string_view> logic;  // mostly about indices, so it tells the least
  std::vector<const ir::Program*> programs = ir::programs_of(kernel);
  for (const ir::Operand* operand : ir::operands_of(kernel)) {
    std::erase(programs, operand->windows ? operand->as<ir::Program>() : nullptr);
  }
  for (const ir::Program* program : programs) {
    for (const ir::Instruction& instruction : program->instructions) {
      if (const auto* reduce = instruction.as<ir::scalar::Reduce>()) {
        telling.push_back(name_of(reduce->kind));
      } else if (const auto* scan = instruction.as<ir::scalar::Scan>()) {
        telling.push_back(name_of(scan->kind));
      } else if (instruction.as<ir::scalar::Argsort>() != nullptr) {
        telling.emplace_back("argsort");
      } else if (const auto* apply = instruction.as<ir::scalar::Apply>()) {
        using enum ir::Signature;
        const ir::Signature signature = ir::describe(apply->op).signature;
        const bool tells = signature == floats || signature == any;
        const bool is_common = signature == numbers || signature == conversion;
        (tells ? telling : is_common ? common : logic).push_back(name_of(apply->op));
      }
    }
  }
  telling.insert(telling.end(), common.begin(), common.end());
  telling.insert(telling.end(), logic.begin(), logic.end());
  std::vector<std::string_view> words{!kernel.links.empty()          ? "chain"
                                      : !kernel.product              ? "loop"
                                      : kernel.product->left.windows ? "convolution"
                                                                     : "product"};
  std::string name(words.front());
  for (const std::string_view word : telling) {
    if (words.size() < most_words_in_name &&
        std::find(words.begin(), words.end(), word) == words.end()) {
      words.push_back(word);
      name.append("_").append(word);
    }
  }
  return name;
}

LoweredGroup number_buffers(const TaskGraph& tasks, ir::Kernel kernel) {
  std::vector<int> used;
  const auto renumber = [&](int& buffer) {
    if (!contains(used, buffer)) {
      const Buffer& described = tasks.buffers[buffer];
      used.push_back(buffer);
      kernel.buffers.push_back(
          {described.dtype, ir::span(described.layout), described.alignment, described.on_host});
    }
    buffer = static_cast<int>(std::find(used.begin(), used.end(), buffer) - used.begin());
  };
  const auto renumber_program = [&](ir::Program& program) {
    for (ir::Access& access : program.accesses) {
      renumber(access.buffer);
    }
  };
  const auto renumber_operand = [&](ir::Operand& operand) {
    std::visit(Overloaded{[&](ir::Matrix& matrix) { renumber(matrix.buffer); }, renumber_program,
                          [](ir::Chained) {}},
               operand.source);
  };
  const auto renumber_part = [&](ir::Part& part) {
    std::ranges::for_each(part.rights, renumber_operand);
    for (ir::SideProduct& side : part.side_products) {
      renumber_operand(side.left);
      renumber_operand(side.right);
    }
    std::ranges::for_each(part.right_scales, renumber_program);
    renumber_program(part.program);
    if (part.operand_loop) {
      renumber_program(part.operand_loop->program);
    }
  };
  for (ir::Link& link : kernel.links) {
    renumber_operand(link.product.left);
    renumber_part(link.part);
  }
  if (kernel.product) {
    renumber_operand(kernel.product->left);
    if (kernel.product->segments) {
      renumber(kernel.product->segments->buffer);
    }
    if (kernel.product->visited_k) {
      renumber_program(kernel.product->visited_k->program);
    }
    if (kernel.product->left_scales) {
      renumber_program(*kernel.product->left_scales);
    }
  }
  std::ranges::for_each(kernel.parts, renumber_part);
  kernel.name = kernel_name(kernel);
  return {std::move(kernel), std::move(used)};
}

class GroupLowerer {
 public:
  GroupLowerer(const TaskGraph& tasks, const Group& group,
               const std::vector<std::vector<int>>& readers)
      : tasks_(tasks),
        group_(group),
        readers_(readers),
        members_(group.computed_tasks()),
        row_results_(group.row_results()),
        context_{tasks, [this](int task) { return contains(members_, task); },
                 [this, &readers](int task) { return is_stored(tasks_, task, members_, readers); },
                 [&group](int task) {
                   return contains(group.inlined, task) || contains(group.borrowed, task);
                 }} {}

  Refusable<LoweredGroup> lower() && {
    if (auto refusal = check_segments()) {
      return *refusal;
    }
    for (std::size_t i = 0; i < group_.links.size(); ++i) {
      const GroupPart& next = i + 1 < group_.links.size() ? group_.links[i + 1] : group_.parts[0];
      if (auto refusal = add_link(group_.links[i], next)) {
        return *refusal;
      }
    }
    if (group_.has_product()) {
      Refusable<ir::Product> product = lower_product(group_.parts.front().products.front());
      if (!product) {
        return product.refusal();
      }
      kernel_.product = std::move(*product);
    }
    // The epilogue loads the row results that it needs, and `make_softmax_online` forwards those.
    LoweringContext context = context_;
    context.is_in_group = [this](int task) {
      return contains(members_, task) && !contains(row_results_, task);
    };
    for (const GroupPart& part : group_.parts) {
      Refusable<ir::Part> lowered = complete(part, lower_part(part, context));
      if (!lowered) {
        return lowered.refusal();
      }
      kernel_.parts.push_back(std::move(*lowered));
    }
    for (const auto& [part, side, loop] : group_.operand_loops) {
      Refusable<ir::Part> lowered = complete(loop, lower_part(loop, context));
      if (!lowered) {
        return lowered.refusal();
      }
      kernel_.parts[part].operand_loop = {side == Side::left, std::move(lowered->program)};
    }
    if (auto refusal = group_.has_online_softmax ? make_softmax_online(kernel_) : std::nullopt) {
      return *refusal;
    }
    if (group_.has_recomputed_weights) {
      pass_over_hidden_blocks(kernel_);
    }
    if (auto refusal = check_updates(tasks_, kernel_)) {
      return *refusal;
    }
    return number_buffers(tasks_, std::move(kernel_));
  }

 private:
  std::optional<Refused> check_segments() const {
    std::vector<int> products = group_.products();
    std::ranges::copy(Group{group_.links}.products(), std::back_inserter(products));
    const auto is_segmented = [&](int task) { return ir::is_segmented(tasks_.node_of(task)); };
    const auto is_sibling = [&](int task) { return tasks_.are_siblings(task, products.front()); };
    if (std::ranges::any_of(products, is_segmented) && !std::ranges::all_of(products, is_sibling)) {
      return refuse("a product in segments shares a kernel only with its siblings");
    }
    return std::nullopt;
  }

  std::optional<Refused> add_link(const GroupPart& link, const GroupPart& next) {
    if (link.reduced && link.reduced->variable != ir::column_variable) {
      return refuse("a reduction over rows lies between the products");
    }
    Refusable<ir::Product> product = lower_product(link.products.front());
    if (!product) {
      return product.refusal();
    }
    LoweringContext context = context_;
    const std::vector<int> linked = Group{{link}}.tasks();
    context.is_stored = [&](int task) {
      return contains(row_results_, task) && is_stored(tasks_, task, linked, readers_);
    };
    std::vector<ir::ValueId> yielded;
    for (const int task : next.products) {
      if (yielded.empty() || !tasks_.are_siblings(task, next.products.front())) {
        yielded.push_back(tasks_.operand_value(task, Side::left));
      }
    }
    Refusable<ir::Part> part = complete(link, lower_link(link, yielded, context));
    if (!part) {
      return part.refusal();
    }
    kernel_.links.push_back({std::move(*product), std::move(*part)});
    return std::nullopt;
  }

  // The product that follows the links that have been added so far.
  Refusable<ir::Product> lower_product(int task) const {
    const ir::Type& type = tasks_.graph->type(tasks_.operand_value(task, Side::left));
    if (byte_size(type.dtype) == 1 && !group_.links.empty()) {
      return refuse("a product of 8 bits is no part of a chain");
    }
    Refusable<ir::Operand> left =
        kernel_.links.empty() ? operand(task, Side::left) : ir::Operand{ir::Chained{}};
    if (!left) {
      return left.refusal();
    }
    const ir::Contract& contract = *tasks_.computes<ir::Contract>(task);
    ir::Product product{.left = std::move(*left),
                        .dtype = type.dtype,
                        .k = type.shape[2],
                        .fast_accumulation = contract.fast_accumulation};
    if (contract.scaled) {
      Refusable<ir::Program> scales = lower_operand(tasks_.evaluated_by(task).front(), context_);
      if (!scales) {
        return scales.refusal();
      }
      product.left_scales = std::move(*scales);
    }
    if (const ir::Node& node = tasks_.node_of(task); ir::is_segmented(node)) {
      const Placement& ends = tasks_.tasks[task].operands.back();
      product.segments = {node.as<ir::Contract>()->segmented, ends.buffer, ends.layout.offset,
                          ends.layout.shape[0]};
    }
    return product;
  }

  Refusable<ir::Operand> operand(int product, Side side) const {
    if (std::ranges::none_of(tasks_.operand_writers(product, side),
                             std::cref(context_.is_in_group))) {
      return ir::Operand{as_matrix(tasks_.operand_placement(product, side))};
    }
    Refusable<ir::Program> program = lower_operand(tasks_.operand_value(product, side), context_);
    if (!program) {
      return program.refusal();
    }
    return ir::Operand{std::move(*program),
                       side == Side::left ? windows_of(product) : std::nullopt};
  }

  // Nothing unless the product's left operand is the windows of an image that it loads.
  std::optional<ir::ImageWindows> windows_of(int product) const {
    const ir::ValueId left = tasks_.operand_value(product, Side::left);
    const ir::Node& node = tasks_.graph->producer(left);
    const auto* windows = node.as<ir::Windows>();
    const auto image = windows != nullptr ? find_image(tasks_, node.operands[0]) : std::nullopt;
    const auto is_loaded = [&](ir::ValueId value) {
      const std::optional<Provider>& provider = tasks_.providers[value];
      return provider && std::ranges::none_of(provider->tasks, std::cref(context_.is_in_group));
    };
    if (!image || is_loaded(left) || !is_loaded(image->source) ||
        ir::is_on_host(*tasks_.graph, image->source)) {
      return std::nullopt;
    }
    return ir::ImageWindows{*windows, image->layout};
  }

  // Gives a part's program its reduction groups, its right operands and its side products.
  Refusable<ir::Part> complete(const GroupPart& part, Refusable<ir::Program> program) const {
    if (!program) {
      return program.refusal();
    }
    if (part.products.empty()) {
      fold_space(*program, part.reduced);
    } else if (const auto& reduced = part.reduced) {
      program->grouping = {reduced->variable == ir::row_variable ? ir::Axis::row : ir::Axis::column,
                           reduced->block > 0 ? Size(reduced->block) : reduced->extent};
    }
    if (auto refusal = check_groups(*program)) {
      return *refusal;
    }
    ir::Part lowered{{}, std::move(*program)};
    for (const int product : part.products) {
      Refusable<ir::Operand> right = operand(product, Side::right);
      if (!right) {
        return right.refusal();
      }
      if (tasks_.computes<ir::Contract>(product)->scaled) {
        Refusable<ir::Program> scales =
            lower_operand(tasks_.evaluated_by(product).back(), context_);
        if (!scales) {
          return scales.refusal();
        }
        lowered.right_scales.push_back(std::move(*scales));
      }
      if (tasks_.are_siblings(product, part.products.front())) {
        lowered.rights.push_back(std::move(*right));
        continue;
      }
      Refusable<ir::Product> side = lower_product(product);
      if (!side) {
        return side.refusal();
      }
      lowered.side_products.push_back({std::move(side->left), std::move(*right), side->k});
    }
    return lowered;
  }

  const TaskGraph& tasks_;
  const Group& group_;
  const std::vector<std::vector<int>>& readers_;
  std::vector<int> members_;
  std::vector<int> row_results_;
  LoweringContext context_;
  ir::Kernel kernel_;
};

}  // namespace

bool is_too_large(const ir::Kernel& kernel) {
  return kernel.buffers.size() > most_buffers ||
         std::ranges::any_of(ir::programs_of(kernel), [](const ir::Program* program) {
           return program->instructions.size() > most_instructions ||
                  nested_index_length(*program) > longest_fused_index;
         });
}

bool is_stored(const TaskGraph& tasks, int task, const std::vector<int>& group_tasks,
               const std::vector<std::vector<int>>& readers) {
  return tasks.tasks[task].must_store ||
         std::any_of(readers[task].begin(), readers[task].end(),
                     [&](int reader) { return !contains(group_tasks, reader); });
}

Refusable<LoweredGroup> lower_group(const TaskGraph& tasks, const Group& group,
                                    const std::vector<std::vector<int>>& readers) {
  if (!group.is_bundle()) {
    return GroupLowerer(tasks, group, readers).lower();
  }
  std::vector<ir::BoundLoop> loops;
  for (const GroupPart& part : group.parts) {
    Refusable<LoweredGroup> lowered = lower_group(tasks, {{part}}, readers);
    if (!lowered) {
      return lowered.refusal();
    }
    loops.push_back({std::move(lowered->kernel), std::move(lowered->buffers)});
  }
  ir::BoundLoop joined = ir::join_loops(std::move(loops));
  return LoweredGroup{std::move(joined.kernel), std::move(joined.buffers)};
}

}  // namespace rabbet::fusion
