#include "fusion/simulate_program.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "interpreter/arithmetic.h"
#include "interpreter/scalars.h"
#include "ir/scalar_operations.h"
#include "support/fail.h"
#include "support/overloaded.h"

namespace rabbet::fusion {
namespace {

using interpreter::Tensor;
using namespace ir::scalar;

// Narrow enough that small tests carry a running total over several blocks.
constexpr std::int64_t running_block = 3;
constexpr double infinity = std::numeric_limits<double>::infinity();

class ProgramSimulator {
 public:
  ProgramSimulator(const ir::Program& program, Surroundings surroundings, Launch& launch)
      : program_(program),
        surroundings_(std::move(surroundings)),
        launch_(launch),
        rows_(program_.rows.value()),
        columns_(program_.columns.value()),
        points_(program_.batch.value() * rows_ * columns_),
        per_group_(ir::same_across_group(program)) {}

  Yielded run() && {
    for (const ir::Instruction& instruction : program_.instructions) {
      values_.push_back(evaluate(instruction));
      if (instruction.as<Yield>() != nullptr) {
        yielded_.values.push_back(values_.back());
      }
    }
    for (std::size_t point = 0; point < rescaling_.size(); ++point) {
      yielded_.values.front().floats[point] *= rescaling_[point];
    }
    return std::move(yielded_);
  }

 private:
  bool yields() const {
    return !program_.instructions.empty() && program_.instructions.back().as<Yield>() != nullptr;
  }

  bool is_visited(std::int64_t point) const {
    return surroundings_.visited.empty() || surroundings_.visited[point];
  }

  Tensor evaluate(const ir::Instruction& instruction) {
    Tensor result = Tensor::zeros(compute_type(instruction.dtype), {points_});
    const auto* apply = instruction.as<Apply>();
    if (apply != nullptr || instruction.as<Yield>() != nullptr) {
      std::vector<const Tensor*> operands;
      for (const int operand : instruction.operands) {
        operands.push_back(&values_[operand]);
      }
      const MapOp op = apply != nullptr ? apply->op : MapOp::cast;
      result = interpreter::evaluate_map({op, instruction.dtype}, operands);
      result.dtype = compute_type(instruction.dtype);
    } else if (const auto* running = instruction.as<Running>()) {
      const std::vector<double>& operand = values_[instruction.operands[0]].floats;
      if (running->kind == ReduceKind::max) {
        run_maximum(operand, result);
      } else {
        run_sum(operand);
      }
    } else {
      for (std::int64_t point = 0; point < points_; ++point) {
        if (is_visited(point)) {
          evaluate(instruction, point, result);
        }
      }
    }
    return result;
  }

  void run_maximum(const std::vector<double>& operand, Tensor& result) {
    std::vector<double>& totals = yielded_.totals[static_cast<int>(values_.size())];
    rescaling_.resize(points_);
    for (std::int64_t row = 0; row < points_; row += columns_) {
      double maximum = -infinity;
      for (std::int64_t start = row; start < row + columns_; start += running_block) {
        const std::int64_t end = std::min(start + running_block, row + columns_);
        for (std::int64_t point = start; point < end; ++point) {
          if (is_visited(point) && (operand[point] > maximum || std::isnan(operand[point]))) {
            maximum = operand[point];
          }
        }
        std::fill(&result.floats[start], &result.floats[end - 1] + 1, maximum);
      }
      for (std::int64_t point = row; point < row + columns_; ++point) {
        double& so_far = result.floats[point];
        rescaling_[point] = so_far == -infinity ? 0 : std::exp(so_far - maximum);
        so_far = so_far == -infinity ? 0 : so_far;
      }
      totals.push_back(maximum);
    }
  }

  void run_sum(const std::vector<double>& operand) {
    std::vector<double>& totals = yielded_.totals[static_cast<int>(values_.size())];
    totals.resize(points_ / columns_);
    for (std::int64_t point = 0; point < points_; ++point) {
      if (is_visited(point)) {
        totals[point / columns_] += operand[point] * (rescaling_.empty() ? 1 : rescaling_[point]);
      }
    }
  }

  std::array<std::int64_t, 3> coordinates(std::int64_t point) const {
    return {point / columns_ / rows_, point / columns_ % rows_, point % columns_};
  }

  std::int64_t value_of(const ir::Index& index, std::int64_t point) const {
    return index.evaluate([&](int variable) {
      return variable < ir::first_data_variable
                 ? coordinates(point)[variable]
                 : values_[variable - ir::first_data_variable].integers[point];
    });
  }

  std::vector<std::int64_t> group_of(std::int64_t point) const {
    const bool along_rows = program_.grouping->axis == ir::Axis::row;
    const std::int64_t own = coordinates(point)[along_rows ? 1 : 2];
    const std::int64_t size = program_.grouping->size.value();
    const std::int64_t end = std::min(own / size * size + size, along_rows ? rows_ : columns_);
    std::vector<std::int64_t> group;
    for (std::int64_t other = own / size * size; other < end; ++other) {
      group.push_back(point + (other - own) * (along_rows ? columns_ : 1));
    }
    return group;
  }

  void reduce(ReduceKind kind, const std::vector<int>& operands, std::int64_t point,
              Tensor& result) {
    std::vector<std::int64_t> group = group_of(point);
    if (group.front() != point) {
      result.copy_element(point, result, group.front());
      return;
    }
    if (gives_index(kind)) {
      const std::vector<std::int64_t>& positions = values_[operands[1]].integers;
      std::sort(group.begin(), group.end(),
                [&](auto a, auto b) { return positions[a] < positions[b]; });
    }
    Tensor gathered = Tensor::zeros(values_[operands[0]].dtype, {std::ssize(group)});
    for (std::int64_t i = 0; i < gathered.count(); ++i) {
      gathered.copy_element(i, values_[operands[0]], group[i]);
    }
    Tensor total = Tensor::zeros(result.dtype, {1});
    interpreter::evaluate_reduce({kind, {0}}, gathered, total);
    if (gives_index(kind)) {
      result.copy_element(point, values_[operands[1]], group[total.integers[0]]);
    } else {
      result.copy_element(point, total, 0);
    }
  }

  // Scans or sorts a whole group when its first point is reached.
  void order(const ir::Instruction& instruction, std::int64_t point, Tensor& result) {
    const std::vector<std::int64_t> group = group_of(point);
    if (group.front() != point) {
      return;
    }
    const Tensor& operand = values_[instruction.operands[0]];
    Tensor gathered = Tensor::zeros(operand.dtype, {std::ssize(group)});
    for (std::int64_t i = 0; i < gathered.count(); ++i) {
      gathered.copy_element(i, operand, group[i]);
    }
    Tensor ordered = Tensor::zeros(result.dtype, gathered.shape);
    if (const auto* scan = instruction.as<Scan>()) {
      interpreter::evaluate_scan({scan->kind, 0}, gathered, ordered);
    } else {
      gathered.dtype = instruction.as<Argsort>()->key;
      interpreter::evaluate_argsort({0, instruction.as<Argsort>()->descending}, gathered, ordered);
    }
    for (std::int64_t i = 0; i < ordered.count(); ++i) {
      result.copy_element(group[i], ordered, i);
    }
  }

  void store(const Store& how, const ir::Instruction& instruction, std::int64_t point) {
    if (how.per_group && group_of(point).back() != point) {
      return;
    }
    const std::int64_t row = coordinates(point)[1];
    if (how.summed_rows > 0 && row % how.summed_rows != 0) {
      return;
    }
    const ir::Access& access = program_.accesses[how.access];
    Tensor value = Tensor::zeros(instruction.dtype, {1});
    value.copy_element(0, values_[instruction.operands[0]], point);
    for (std::int64_t below = 1; below < std::min(how.summed_rows, rows_ - row); ++below) {
      value.floats[0] += values_[instruction.operands[0]].floats[point + below * columns_];
    }
    for (double& number : value.floats) {
      number = interpreter::round_to(instruction.dtype, number);
    }
    const Place to = launch_.place(access.buffer, value_of(access.offset, point), how.accumulate);
    launch_.writes.push_back({to, {&program_, point}, std::move(value), how});
  }

  void load(const Load& how, const ir::Instruction& instruction, std::int64_t point,
            Tensor& result) {
    if (how.masked && values_[instruction.operands[0]].integers[point] == 0) {
      return;
    }
    const ir::Access& access = program_.accesses[how.access];
    const Place from = launch_.place(access.buffer, value_of(access.offset, point), true);
    // What all of a group load counts as read where the group's results are stored.
    const bool is_of_group = per_group_[values_.size()];
    launch_.reads[from].insert(
        {yields() ? nullptr : &program_, is_of_group ? group_of(point).back() : point});
    result.copy_element(point, from.first->values, from.second);
  }

  void evaluate(const ir::Instruction& instruction, std::int64_t point, Tensor& result) {
    std::visit(
        Overloaded{
            [&](const Constant& constant) {
              const auto* number = std::get_if<double>(&constant.value);
              if (number != nullptr) {
                result.floats[point] = *number;
              } else {
                result.integers[point] = std::get<Size>(constant.value).value();
              }
            },
            [&](const Position& position) {
              result.integers[point] = value_of(position.index, point);
            },
            [&](const Load& how) { load(how, instruction, point, result); },
            [&](const Accumulator& accumulator) {
              const double sum = surroundings_.accumulators[accumulator.member][point];
              if (is_float(result.dtype)) {
                result.floats[point] = sum;
              } else {
                result.integers[point] = static_cast<std::int64_t>(sum);
              }
            },
            [&](const Carried& carried) {
              result.floats[point] =
                  surroundings_.carried.at(carried.instruction)[point / columns_];
            },
            [&](const Reduce& how) { reduce(how.kind, instruction.operands, point, result); },
            [&](const Scan&) { order(instruction, point, result); },
            [&](const Argsort&) { order(instruction, point, result); },
            [&](const Partner& partner) {
              const bool in_first = point % columns_ / partner.distance % 2 == 0;
              result.copy_element(point, values_[instruction.operands[0]],
                                  point + (in_first ? partner.distance : -partner.distance));
            },
            [&](const Require&) {
              expect(values_[instruction.operands[0]].integers[point] != 0, "there is no fault");
            },
            [&](const Store& how) { store(how, instruction, point); },
            [](const auto&) {},
        },
        instruction.operation);
  }

  const ir::Program& program_;
  Surroundings surroundings_;
  Launch& launch_;
  std::int64_t rows_, columns_, points_;
  std::vector<bool> per_group_;  // for each instruction
  std::vector<Tensor> values_;
  // For each point, what takes a value from its block's running maximum to the row's final one.
  std::vector<double> rescaling_;
  Yielded yielded_;
};

}  // namespace

Yielded simulate_program(const ir::Program& program, Surroundings surroundings, Launch& launch) {
  return ProgramSimulator(program, std::move(surroundings), launch).run();
}

}  // namespace rabbet::fusion
