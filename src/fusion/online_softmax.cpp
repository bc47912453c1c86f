#include "fusion/online_softmax.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "fusion/hidden_blocks.h"
#include "ir/program_copier.h"
#include "support/contains.h"

namespace rabbet::fusion {
namespace {

using namespace ir::scalar;

constexpr double infinity = std::numeric_limits<double>::infinity();

// An instruction between the exponential and the yield, and which operand is the exponential's.
struct Scaling {
  int instruction;
  std::size_t operand;
};

// A row's sum of exp(score - centre).
struct Sum {
  int instruction;
  int centre;
};

// The instructions of a link that make up its softmax.
struct Softmax {
  int scores = 0;
  int centre = 0;
  std::vector<Scaling> scalings;  // from the exponential on
  std::optional<int> kept;        // a boolean; where it is false, a weight is dropped
  std::vector<int> maxima;
  std::vector<Sum> sums;  // in the order of the program
};

class SoftmaxFinder {
 public:
  explicit SoftmaxFinder(const ir::Program& link)
      : link_(link), per_row_(ir::same_across_group(link)) {}

  std::optional<Softmax> find() {
    const ir::Instruction& yield = link_.instructions.back();
    int exponential = without_rounding(yield.operands[0]);
    if (const ir::Instruction& last = at(exponential); applies(last, MapOp::select) &&
                                                       !per_row_[last.operands[0]] &&
                                                       number_of(at(last.operands[2])) == 0) {
      softmax_.kept = last.operands[0];
      exponential = without_rounding(last.operands[1]);
    }
    while (const std::optional<std::size_t> operand = scaled_operand(at(exponential))) {
      softmax_.scalings.insert(softmax_.scalings.begin(), {exponential, *operand});
      exponential = without_rounding(at(exponential).operands[*operand]);
    }
    const ir::Instruction* difference = difference_under(exponential);
    if (difference == nullptr) {
      return std::nullopt;
    }
    softmax_.scores = difference->operands[0];
    softmax_.centre = difference->operands[1];
    return find_reductions() && stands_apart() ? std::optional(softmax_) : std::nullopt;
  }

 private:
  const ir::Instruction& at(int instruction) const { return link_.instructions[instruction]; }

  // The yield rounds the weights to this dtype in any case.
  int without_rounding(int instruction) const {
    const bool rounds = applies(at(instruction), MapOp::cast) &&
                        at(instruction).dtype == link_.instructions.back().dtype &&
                        compute_type(at(instruction).dtype) != at(instruction).dtype;
    return rounds ? at(instruction).operands[0] : instruction;
  }

  // The x - c of exp(x - c), where c is the same along the row.
  const ir::Instruction* difference_under(int exponential) const {
    if (!applies(at(exponential), MapOp::exp)) {
      return nullptr;
    }
    const ir::Instruction& difference = at(at(exponential).operands[0]);
    return applies(difference, MapOp::sub) && per_row_[difference.operands[1]] ? &difference
                                                                               : nullptr;
  }

  // The operand that the instruction multiplies by something that is the same along the row.
  std::optional<std::size_t> scaled_operand(const ir::Instruction& instruction) const {
    const std::vector<int>& operands = instruction.operands;
    const bool multiplies = applies(instruction, MapOp::mul);
    if ((multiplies || applies(instruction, MapOp::div)) && per_row_[operands[1]]) {
      return 0;
    }
    if (multiplies && per_row_[operands[0]]) {
      return 1;
    }
    for (const std::size_t side : {1U, 2U}) {
      if (applies(instruction, MapOp::select) && per_row_[operands[0]] &&
          number_of(at(operands[3 - side])) == 0) {
        return side;
      }
    }
    return std::nullopt;
  }

  bool find_reductions() {
    for (int i = 0; i < std::ssize(link_.instructions); ++i) {
      const auto* reduce = at(i).as<Reduce>();
      if (reduce == nullptr) {
        continue;
      }
      const int operand = at(i).operands[0];
      const ir::Instruction* difference = difference_under(without_rounding(operand));
      if (reduce->kind == ReduceKind::max && operand == softmax_.scores) {
        softmax_.maxima.push_back(i);
      } else if (reduce->kind == ReduceKind::sum && difference != nullptr &&
                 difference->operands[0] == softmax_.scores) {
        softmax_.sums.push_back({i, difference->operands[1]});
      } else {
        return false;
      }
    }
    return !softmax_.maxima.empty();
  }

  // Whether the scores and the checks need no total, and what moves to the next product no column.
  bool stands_apart() const {
    std::vector<int> totals = softmax_.maxima;
    for (const Sum& sum : softmax_.sums) {
      totals.push_back(sum.instruction);
    }
    const std::vector<bool> needs_total = ir::computed_from(link_, totals);
    for (int i = 0; i < std::ssize(link_.instructions); ++i) {
      const auto* load = at(i).as<Load>();
      const auto* position = at(i).as<Position>();
      const bool names_column =
          (load != nullptr &&
           link_.accesses[load->access].offset.depends_on(ir::column_variable)) ||
          (position != nullptr && position->index.depends_on(ir::column_variable));
      if ((per_row_[i] && names_column) || (needs_total[i] && at(i).as<Require>() != nullptr)) {
        return false;
      }
    }
    return !needs_total[softmax_.scores] && !(softmax_.kept && needs_total[*softmax_.kept]);
  }

  const ir::Program& link_;
  std::vector<bool> per_row_;
  Softmax softmax_;
};

struct OnlineLink {
  ir::Program program;
  int maximum, sum;  // the running totals
};

// `masking` is the instruction whose work a block mask takes over, if there is one.
OnlineLink write_link(const ir::Program& old, const Softmax& softmax, std::optional<int> masking) {
  ir::Program link{old.batch, old.rows, old.columns};
  ir::ProgramCopier copier(old, link);
  if (masking) {
    copier.replace(*masking, copier.copy(old.instructions[*masking].operands[1]));
  }
  for (int i = 0; i < std::ssize(old.instructions); ++i) {
    if (old.instructions[i].as<Require>() != nullptr) {
      copier.copy(i);
    }
  }
  const int scores = copier.copy(softmax.scores);
  const DType dtype = compute_type(link.instructions[scores].dtype);
  const int maximum = append(link, {Running{ReduceKind::max}, dtype, {scores}});
  const int difference = append(link, {Apply{MapOp::sub}, dtype, {scores, maximum}});
  const int weights = append(link, {Apply{MapOp::exp}, dtype, {difference}});
  const int sum = append(link, {Running{ReduceKind::sum}, dtype, {weights}});
  int yielded = weights;
  if (softmax.kept) {
    const int kept = copier.copy(*softmax.kept);
    const int zero = append(link, {Constant{0.0}, dtype});
    yielded = append(link, {Apply{MapOp::select}, dtype, {kept, weights, zero}});
  }
  append(link, {Yield{}, old.instructions.back().dtype, {yielded}});
  return {std::move(link), maximum, sum};
}

// The link's store of the element that the epilogue's `access` reads, if the link has one.
std::optional<int> store_read_by(const ir::Program& link, const ir::Access& access) {
  for (int i = 0; i < std::ssize(link.instructions); ++i) {
    const auto* store = link.instructions[i].as<Store>();
    if (store != nullptr && link.accesses[store->access].buffer == access.buffer &&
        link.accesses[store->access].offset == access.offset && ir::is_static(access.offset)) {
      return i;
    }
  }
  return std::nullopt;
}

// Whether the epilogue can store the link's results for each row, and reads only its own row's.
bool can_take_stores(const ir::Program& epilogue, const ir::Program& link) {
  const auto is_stored_by_link = [&](const ir::Access& access) {
    return std::ranges::any_of(link.accesses, [&](const ir::Access& store) {
      return store.is_store && store.buffer == access.buffer;
    });
  };
  const bool reads_own_row = std::ranges::all_of(epilogue.accesses, [&](const ir::Access& access) {
    return access.is_store || !is_stored_by_link(access) || store_read_by(link, access);
  });
  const ir::Grouping rows{ir::Axis::column, epilogue.columns};
  return reads_own_row && (!ir::has<Store>(link) || epilogue.grouping.value_or(rows) == rows);
}

// The program after the next product, with what the link no longer does put before it.
ir::Program write_epilogue(const ir::Program& old, const ir::Program& old_link,
                           const Softmax& softmax, const OnlineLink& link) {
  ir::Program epilogue = ir::with_space_of(old);
  const DType dtype = link.program.instructions[link.maximum].dtype;
  const auto apply = [&](MapOp op, std::vector<int> operands) {
    return append(epilogue, {Apply{op}, dtype, std::move(operands)});
  };
  ir::ProgramCopier from_link(old_link, epilogue);
  const int maximum = append(epilogue, {Carried{link.maximum}, dtype});
  for (const int instruction : softmax.maxima) {
    from_link.replace(instruction, maximum);
  }
  std::map<int, int> shifts;  // from the running maximum to each centre
  const auto shift_to = [&](int centre) {
    if (!shifts.contains(centre)) {
      shifts[centre] = apply(MapOp::exp, {apply(MapOp::sub, {maximum, from_link.copy(centre)})});
    }
    return shifts[centre];
  };
  for (const auto& [instruction, centre] : softmax.sums) {
    const int shift = shift_to(centre);
    int sum = apply(MapOp::mul, {append(epilogue, {Carried{link.sum}, dtype}), shift});
    if (!contains(softmax.maxima, centre)) {
      // An infinite score makes the running sum NaN, but a sum from a finite centre infinite.
      const int largest = append(epilogue, {Constant{infinity}, dtype});
      const int overflows =
          append(epilogue, {Apply{MapOp::eq}, DType::boolean, {maximum, largest}});
      sum = apply(MapOp::select, {overflows, shift, sum});
    }
    from_link.replace(instruction, sum);
  }
  const int shift = shift_to(softmax.centre);

  for (int i = 0; i < std::ssize(old_link.instructions); ++i) {
    if (old_link.instructions[i].as<Store>() != nullptr) {
      epilogue.grouping = {ir::Axis::column, old.columns};
      from_link.copy(i);
    }
  }

  ir::ProgramCopier from_old(old, epilogue);
  for (int i = 0; i < std::ssize(old.instructions); ++i) {
    if (const auto* load = old.instructions[i].as<Load>()) {
      if (const auto store = store_read_by(old_link, old.accesses[load->access])) {
        const ir::Instruction& stored = old_link.instructions[*store];
        from_old.replace(
            i, append(epilogue,
                      {Apply{MapOp::cast}, stored.dtype, {from_link.copy(stored.operands[0])}}));
      }
    }
    if (old.instructions[i].as<Accumulator>() == nullptr) {
      continue;
    }
    // A row of minus infinities has no weights, and under a finite centre its shift is 0 too.
    int value = apply(MapOp::mul, {append(epilogue, old.instructions[i]), shift});
    for (const auto& [number, scaled] : softmax.scalings) {
      ir::Instruction scaling = old_link.instructions[number];
      for (std::size_t operand = 0; operand < scaling.operands.size(); ++operand) {
        int& read = scaling.operands[operand];
        read = operand == scaled ? value : from_link.copy(read);
      }
      value = append(epilogue, std::move(scaling));
    }
    from_old.replace(i, value);
  }
  from_old.copy_effects();
  return epilogue;
}

}  // namespace

std::optional<Refused> make_softmax_online(ir::Kernel& kernel) {
  ir::Program& old = kernel.links.back().part.program;
  const bool reduces_rows = old.grouping && old.grouping->axis == ir::Axis::column &&
                            old.grouping->size == old.columns && ir::partner_distance(old) == 0;
  const std::optional<Softmax> softmax = reduces_rows ? SoftmaxFinder(old).find() : std::nullopt;
  if (!softmax || kernel.parts.size() != 1) {
    return refuse("what lies between the products is not a softmax that one product reads");
  }
  ir::Program& epilogue = kernel.parts.front().program;
  if (!can_take_stores(epilogue, old)) {
    return refuse("the results of the softmax's rows do not fit the work after the product");
  }
  std::optional<HiddenBlocks> hidden = find_hidden_scores(old, softmax->scores);
  OnlineLink link =
      write_link(old, *softmax, hidden ? std::optional(hidden->selection) : std::nullopt);
  epilogue = write_epilogue(epilogue, old, *softmax, link);
  old = std::move(link.program);
  if (hidden) {
    kernel.product.value().visited_k = std::move(hidden->mask);
  }
  return std::nullopt;
}

}  // namespace rabbet::fusion
