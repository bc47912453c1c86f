#include "fusion/simulate_kernel.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "interpreter/arithmetic.h"
#include "interpreter/scalars.h"
#include "support/fail.h"
#include "support/overloaded.h"

namespace rabbet::fusion {
namespace {

using interpreter::Tensor;
using namespace ir::scalar;

using Place = std::pair<Memory*, std::int64_t>;
using Point = std::pair<const ir::Part*, std::int64_t>;

struct Write {
  Place place;
  Point point;
  Tensor value;
  bool accumulate;
};

// Stores wait until every part has been evaluated.
struct Traffic {
  std::map<Place, std::set<Point>> reads;
  std::vector<Write> writes;
};

class PartSimulator {
 public:
  PartSimulator(const ir::Kernel& kernel, const ir::Part& part, const std::vector<Address>& buffers,
                Traffic& traffic)
      : kernel_(kernel),
        part_(part),
        program_(part.program),
        buffers_(buffers),
        traffic_(traffic),
        rows_(program_.rows.value()),
        columns_(program_.columns.value()),
        points_(program_.batch.value() * rows_ * columns_) {}

  void run() {
    for (const ir::Instruction& instruction : program_.instructions) {
      Tensor result = Tensor::zeros(compute_type(instruction.dtype), {points_});
      if (const auto* apply = instruction.as<Apply>()) {
        std::vector<const Tensor*> operands;
        for (const int operand : instruction.operands) {
          operands.push_back(&values_[operand]);
        }
        result = interpreter::evaluate_map({apply->op, instruction.dtype}, operands);
        result.dtype = compute_type(instruction.dtype);
      } else {
        for (std::int64_t point = 0; point < points_; ++point) {
          evaluate(instruction, point, result);
        }
      }
      values_.push_back(std::move(result));
    }
  }

 private:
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

  Place place(int buffer, std::int64_t offset, bool is_read) const {
    const Address& address = buffers_[buffer];
    expect(offset < kernel_.buffers[buffer].elements.value(), "a kernel keeps to its buffer");
    return {address.memory, address.memory->checked(address.offset + offset, is_read)};
  }

  double element(const ir::Matrix& matrix, std::int64_t batch, std::int64_t row,
                 std::int64_t column) {
    const Size offset = matrix.offset + matrix.batch_stride * batch + matrix.row_stride * row +
                        matrix.column_stride * column;
    const Place from = place(matrix.buffer, offset.value(), true);
    traffic_.reads[from].insert({nullptr, 0});
    return from.first->values.floats[from.second];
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

  void store(const Store& how, const ir::Instruction& instruction, std::int64_t point) {
    if (how.per_group && group_of(point).back() != point) {
      return;
    }
    const ir::Access& access = program_.accesses[how.access];
    Tensor value = Tensor::zeros(instruction.dtype, {1});
    value.copy_element(0, values_[instruction.operands[0]], point);
    for (double& number : value.floats) {
      number = interpreter::round_to(instruction.dtype, number);
    }
    traffic_.writes.push_back({place(access.buffer, value_of(access.offset, point), how.accumulate),
                               {&part_, point},
                               std::move(value),
                               how.accumulate});
  }

  void evaluate(const ir::Instruction& instruction, std::int64_t point, Tensor& result) {
    const auto [batch, row, column] = coordinates(point);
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
            [&](const Load& load) {
              const ir::Access& access = program_.accesses[load.access];
              const Place from = place(access.buffer, value_of(access.offset, point), true);
              traffic_.reads[from].insert({&part_, point});
              result.copy_element(point, from.first->values, from.second);
            },
            [&, batch = batch, row = row, column = column](const Accumulator& accumulator) {
              for (std::int64_t k = 0; k < kernel_.product->depth.value(); ++k) {
                result.floats[point] += element(kernel_.product->left, batch, row, k) *
                                        element(part_.rights[accumulator.member], batch, k, column);
              }
            },
            [&](const Reduce& how) { reduce(how.kind, instruction.operands, point, result); },
            [&, column = column](const Partner& partner) {
              const bool in_first = column / partner.distance % 2 == 0;
              result.copy_element(point, values_[instruction.operands[0]],
                                  point + (in_first ? partner.distance : -partner.distance));
            },
            [&](const Require&) {
              expect(values_[instruction.operands[0]].integers[point] != 0, "there is no fault");
            },
            [&](const Store& how) { store(how, instruction, point); },
            [](const Apply&) {},
        },
        instruction.operation);
  }

  const ir::Kernel& kernel_;
  const ir::Part& part_;
  const ir::Program& program_;
  const std::vector<Address>& buffers_;
  Traffic& traffic_;
  std::int64_t rows_, columns_, points_;
  std::vector<Tensor> values_;
};

}  // namespace

std::int64_t Memory::checked(std::int64_t offset, bool is_read) const {
  expect(offset >= 0 && offset < std::ssize(written), "an access is in bounds");
  expect(!is_read || written[offset], "what is read has been written");
  return offset;
}

void simulate_kernel(const ir::Kernel& kernel, const std::vector<Address>& buffers) {
  Traffic traffic;
  for (const ir::Part& part : kernel.parts) {
    PartSimulator(kernel, part, buffers, traffic).run();
  }
  for (const auto& [place, point, value, accumulate] : traffic.writes) {
    const auto readers = traffic.reads.find(place);
    expect(readers == traffic.reads.end() || readers->second == std::set{point},
           "no point reads what another writes");
    if (accumulate) {
      interpreter::combine_element(MapOp::add, place.first->values, place.second, value, 0);
    } else {
      place.first->values.copy_element(place.second, value, 0);
    }
    place.first->written[place.second] = true;
  }
}

}  // namespace rabbet::fusion
