#include "emit/sweeps.h"

#include <algorithm>
#include <set>

#include "emit/emit.h"
#include "support/contains.h"

namespace rabbet::emit {
namespace {

using namespace ir::scalar;

bool is_apply(const ir::Instruction& instruction, MapOp op) {
  const auto* apply = instruction.as<Apply>();
  return apply != nullptr && apply->op == op;
}

// Whether the instruction gives what an earlier sweep left, at other elements than its own.
bool reads_other_runs(const ir::Instruction& instruction) {
  return instruction.as<Partner>() != nullptr || instruction.as<Argsort>() != nullptr;
}

class Planner {
 public:
  Planner(const ir::Program& program, const std::vector<bool>& in_lanes, bool carry)
      : program_(program),
        in_lanes_(in_lanes),
        carry_(carry),
        facts_(program.instructions.size()) {}

  SweepPlan plan() {
    const std::vector<bool> per_group = ir::same_across_group(program_);
    for (int i = 0; i < count(); ++i) {
      describe(i, per_group[i]);
    }
    form_multiply_adds();
    for (int sweep = 0; sweep < last_sweep() + 1; ++sweep) {
      plan_sweep(sweep);
    }
    assign_fields();
    return std::move(sweep_plan_);
  }

 private:
  struct Facts {
    int ready = 0;            // the first sweep whose `run` can have it
    bool finished = false;    // one value for each group, made from reductions by a `finish`
    bool is_bulk = false;     // depends on data that differs at every point: costly to recompute
    int computed_in = -1;     // the first sweep whose `run` computes it
    int last_carried = -1;    // the last sweep that reads it from the run's own Carry
    bool is_partner = false;  // other runs read it, so its field is never used again
  };

  int count() const { return static_cast<int>(facts_.size()); }
  const ir::Instruction& at(int i) const { return program_.instructions[i]; }

  void describe(int i, bool per_group) {
    Facts& facts = facts_[i];
    for (const int operand : at(i).operands) {
      facts.ready = std::max(facts.ready, facts_[operand].ready);
      facts.finished |= facts_[operand].finished;
      facts.is_bulk |= facts_[operand].is_bulk;
    }
    const bool reduces = at(i).as<Reduce>() != nullptr;
    facts.ready += reduces || reads_other_runs(at(i)) ? 1 : 0;
    facts.finished = per_group && (facts.finished || reduces);
    if (const auto* load = at(i).as<Load>()) {
      const ir::Index& offset = program_.accesses[load->access].offset;
      const bool by_row = offset.depends_on(ir::row_variable) || !at(i).operands.empty();
      facts.is_bulk |= offset.depends_on(ir::column_variable) && (by_row || program_.rows == 1);
    }
    facts.is_bulk = !per_group && (facts.is_bulk || at(i).as<Accumulator>() != nullptr ||
                                   at(i).as<Scan>() != nullptr);
    sweep_plan_.operands.push_back(at(i).operands);
  }

  // A value that two kernels compute must have the same bits in both, as `y == y.max()` shows. So
  // only sums that no other kernel can make are contracted: those that need an accumulator by way
  // of nothing stored. A product that is used twice stays rounded, so that p - p is 0.
  void form_multiply_adds() {
    std::vector<int> uses(count());
    std::vector<bool> is_stored(count());
    for (const ir::Instruction& instruction : program_.instructions) {
      for (const int operand : instruction.operands) {
        ++uses[operand];
        is_stored[operand] = is_stored[operand] || instruction.as<Store>() != nullptr;
      }
    }
    std::vector<bool> only_here(count());
    for (int i = 0; i < count(); ++i) {
      only_here[i] = at(i).as<Accumulator>() != nullptr ||
                     std::any_of(at(i).operands.begin(), at(i).operands.end(), [&](int operand) {
                       return only_here[operand] && !is_stored[operand];
                     });
      if (!only_here[i] || !is_apply(at(i), MapOp::add) || !is_float(at(i).dtype)) {
        continue;
      }
      for (const int side : {0, 1}) {
        const int product = at(i).operands[side];
        if (is_apply(at(product), MapOp::mul) && uses[product] == 1 &&
            facts_[product].finished == facts_[i].finished) {
          sweep_plan_.operands[i] = at(product).operands;
          sweep_plan_.operands[i].push_back(at(i).operands[1 - side]);
          break;
        }
      }
    }
  }

  bool runs_in_finish(int i) const {
    const auto* store = at(i).as<Store>();
    return store != nullptr ? store->per_group : facts_[i].finished && !at(i).as<Yield>();
  }

  // The sweep whose `run` or `finish` is the place for an instruction.
  int sweep_of(int i) const {
    return runs_in_finish(i) ? std::max(facts_[i].ready - 1, 0) : facts_[i].ready;
  }

  int last_sweep() const {
    int last = 0;
    for (int i = 0; i < count(); ++i) {
      last = std::max(last, sweep_of(i));
    }
    return last;
  }

  void plan_sweep(int number) {
    sweep_plan_.sweeps.emplace_back();
    std::set<int> in_run;
    std::set<int> in_finish;
    for (int i = 0; i < count(); ++i) {
      const bool feeds_next = at(i).as<Partner>() != nullptr && facts_[i].ready == number + 1;
      if (feeds_next) {
        need_in_run(at(i).operands[0], number, in_run);
        facts_[at(i).operands[0]].is_partner = true;
      }
      if (at(i).as<Argsort>() != nullptr && facts_[i].ready == number + 1) {
        need_in_run(at(i).operands[0], number, in_run);
        sweep_plan_.sweeps.back().sorts.push_back(i);
      }
      if (sweep_of(i) != number) {
        continue;
      }
      const bool reduces = at(i).as<Reduce>() != nullptr;
      const bool writes = at(i).as<Store>() != nullptr || at(i).as<Yield>() != nullptr;
      if (reduces || (writes && !runs_in_finish(i))) {
        for (const int operand : at(i).operands) {
          need_in_run(operand, number, in_run);
        }
        Sweep& sweep = sweep_plan_.sweeps.back();
        (reduces ? sweep.totals : sweep.stores).push_back(i);
      } else if (at(i).as<Require>() != nullptr && !runs_in_finish(i)) {
        need_in_run(i, number, in_run);
      }
      if (runs_in_finish(i) && at(i).as<Store>() == nullptr) {
        need_in_finish(i, number, in_finish);
      }
    }
    plan_group_stores(number, in_finish);
  }

  void plan_group_stores(int number, std::set<int>& present) {
    std::vector<Line> stores;
    for (int i = 0; i < count(); ++i) {
      if (at(i).as<Store>() != nullptr && runs_in_finish(i) && sweep_of(i) == number) {
        for (const int operand : at(i).operands) {
          need_in_finish(operand, number, present);
        }
        stores.push_back({i, Line::Source::computed});
      }
    }
    std::vector<Line>& lines = sweep_plan_.sweeps[number].finish;
    lines.insert(lines.end(), stores.begin(), stores.end());
  }

  Line read_shared(int i) {
    std::vector<int>& published = sweep_plan_.sweeps[sweep_of(i)].published;
    if (!contains(published, i)) {
      published.push_back(i);
    }
    return {i, Line::Source::shared};
  }

  void need_in_run(int i, int number, std::set<int>& present) {
    if (!present.insert(i).second) {
      return;
    }
    Facts& facts = facts_[i];
    Line line{i, Line::Source::computed};
    if (facts.finished) {
      line = read_shared(i);
    } else if (facts.computed_in >= 0 &&
               (facts.is_partner || (carry_ && facts.is_bulk && !at(i).as<Argsort>()))) {
      facts.last_carried = number;
      line.source = Line::Source::carry;
    } else {
      if (!reads_other_runs(at(i))) {
        for (const int operand : sweep_plan_.operands[i]) {
          need_in_run(operand, number, present);
        }
      }
      facts.computed_in = facts.computed_in >= 0 ? facts.computed_in : number;
    }
    sweep_plan_.sweeps[number].run.push_back(line);
  }

  void need_in_finish(int i, int number, std::set<int>& present) {
    if (!present.insert(i).second) {
      return;
    }
    Line line{i, Line::Source::computed};
    if (facts_[i].finished && sweep_of(i) < number) {
      line = read_shared(i);
    } else if (at(i).as<Reduce>() == nullptr) {
      for (const int operand : sweep_plan_.operands[i]) {
        need_in_finish(operand, number, present);
      }
    }
    sweep_plan_.sweeps[number].finish.push_back(line);
  }

  // A sweep reads the Carry before it writes, so a field is free in the sweep that last reads it.
  void assign_fields() {
    sweep_plan_.carry_field.assign(count(), -1);
    std::vector<int> holders;
    for (int number = 0; number < static_cast<int>(sweep_plan_.sweeps.size()); ++number) {
      for (int i = 0; i < count(); ++i) {
        const Facts& facts = facts_[i];
        if (facts.computed_in != number || (facts.last_carried < 0 && !facts.is_partner)) {
          continue;
        }
        auto field = std::find_if(holders.begin(), holders.end(), [&](int holder) {
          return !facts_[holder].is_partner && facts_[holder].last_carried <= number &&
                 compute_type(at(holder).dtype) == compute_type(at(i).dtype) &&
                 in_lanes_[holder] == in_lanes_[i];
        });
        if (field == holders.end()) {
          field = holders.insert(field, i);
        }
        *field = i;
        sweep_plan_.carry_field[i] = static_cast<int>(field - holders.begin());
        sweep_plan_.sweeps[number].carried.push_back(i);
      }
    }
    sweep_plan_.field_owners = holders;
  }

  const ir::Program& program_;
  const std::vector<bool>& in_lanes_;
  bool carry_;
  std::vector<Facts> facts_;
  SweepPlan sweep_plan_;
};

SweepPlan sweeps_in_lanes(const ir::Program& program) {
  return plan_sweeps(program, std::vector<bool>(program.instructions.size(), true), true);
}

}  // namespace

SweepPlan plan_sweeps(const ir::Program& program, const std::vector<bool>& in_lanes, bool carry) {
  return Planner(program, in_lanes, carry).plan();
}

int first_sweep(const SweepPlan& sweep_plan, int instruction) {
  const auto has = [instruction](const std::vector<Line>& lines) {
    return std::any_of(lines.begin(), lines.end(),
                       [instruction](const Line& line) { return line.instruction == instruction; });
  };
  const auto found =
      std::find_if(sweep_plan.sweeps.begin(), sweep_plan.sweeps.end(), [&](const Sweep& sweep) {
        return has(sweep.run) || has(sweep.finish) || contains(sweep.stores, instruction);
      });
  return static_cast<int>(found - sweep_plan.sweeps.begin());
}

int sweep_count(const ir::Program& program) {
  return static_cast<int>(sweeps_in_lanes(program).sweeps.size());
}

std::vector<int> access_sweeps(const ir::Program& program) {
  const SweepPlan sweep_plan = sweeps_in_lanes(program);
  std::vector<int> sweeps(program.accesses.size());
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    if (const auto* load = program.instructions[i].as<Load>()) {
      sweeps[load->access] = first_sweep(sweep_plan, i);
    } else if (const auto* store = program.instructions[i].as<Store>()) {
      sweeps[store->access] = first_sweep(sweep_plan, i);
    }
  }
  return sweeps;
}

int carried_bytes(const ir::Program& program) {
  int bytes = 0;
  for (const int owner : sweeps_in_lanes(program).field_owners) {
    bytes += byte_size(compute_type(program.instructions[owner].dtype));
  }
  return bytes;
}

}  // namespace rabbet::emit
