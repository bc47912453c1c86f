#include "fusion/simulate_kernel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "interpreter/arithmetic.h"
#include "interpreter/scalars.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"
#include "ir/verify_kernel.h"
#include "support/fail.h"
#include "support/overloaded.h"

namespace rabbet::fusion {
namespace {

using interpreter::Tensor;
using namespace ir::scalar;

// Narrow enough that small tests carry a running total over several blocks.
constexpr std::int64_t running_block = 3;
constexpr double infinity = std::numeric_limits<double>::infinity();

using Place = std::pair<Memory*, std::int64_t>;
// A null program stands for a reader that any thread may be: an operand, a link or a mask.
using Point = std::pair<const ir::Program*, std::int64_t>;

struct Write {
  Place place;
  Point point;
  Tensor value;
  Store how;
};

// The memory of one launch. Stores wait until every program has been evaluated.
struct Launch {
  Place place(int buffer, std::int64_t offset, bool is_read) const {
    const Address& address = buffers[buffer];
    expect(offset < kernel.buffers[buffer].elements.value(), "a kernel keeps to its buffer");
    return {address.memory, address.memory->checked(address.offset + offset, is_read)};
  }

  const ir::Kernel& kernel;
  const std::vector<Address>& buffers;
  std::map<Place, std::set<Point>> reads;
  std::vector<Write> writes;
};

// What a program is given. Everything has one element for each point of its space, row-major.
struct Surroundings {
  std::vector<std::vector<double>> accumulators;
  std::vector<bool> visited;  // empty if every point is
  // The final total of each row, for each `Running` of the link before.
  std::map<int, std::vector<double>> carried;
};

// What a program hands on.
struct Yielded {
  std::vector<Tensor> values;  // one for each yield
  std::map<int, std::vector<double>> totals;
};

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

struct Space {
  std::int64_t batch, rows, columns;

  std::int64_t points() const { return batch * rows * columns; }
  std::array<std::int64_t, 3> coordinates(std::int64_t point) const {
    return {point / columns / rows, point / columns % rows, point % columns};
  }
};

class KernelSimulator {
 public:
  explicit KernelSimulator(Launch& launch) : launch_(launch) {}

  void run() {
    const ir::Kernel& kernel = launch_.kernel;
    for (std::size_t i = 0; i < kernel.links.size(); ++i) {
      const ir::Link& link = kernel.links[i];
      const bool is_last = i + 1 == kernel.links.size();
      const ir::Product& next = is_last ? *kernel.product : kernel.links[i + 1].product;
      expect(link.part.program.columns == next.k, "a link's columns are the next product's K");
      chained_ = run_part(&link.product, link.part, next.visited_k);
    }
    for (const ir::Part& part : kernel.parts) {
      run_part(kernel.product ? &*kernel.product : nullptr, part, part.visited_tiles);
      if (part.operand_loop) {
        ProgramSimulator(part.operand_loop->program, {}, launch_).run();
      }
    }
  }

 private:
  Yielded run_part(const ir::Product* product, const ir::Part& part,
                   const std::optional<ir::BlockMask>& mask) {
    const ir::Program& program = part.program;
    const Space space{program.batch.value(), program.rows.value(), program.columns.value()};
    Surroundings surroundings{.visited = visited_points(mask, space), .carried = chained_.totals};
    for (std::size_t i = 0; i < part.rights.size(); ++i) {
      const ir::Program* scales = part.right_scales.empty() ? nullptr : &part.right_scales[i];
      surroundings.accumulators.push_back(multiply(*product, part.rights[i], space, 0, scales));
    }
    std::size_t yield = 0;
    for (const ir::SideProduct& side : part.side_products) {
      const ir::Product own{side.left, product->dtype, side.k, product->visited_k};
      surroundings.accumulators.push_back(multiply(own, side.right, space, ++yield));
    }
    return ProgramSimulator(program, std::move(surroundings), launch_).run();
  }

  // A chained left operand is the link's `yield`th.
  std::vector<double> multiply(const ir::Product& product, const ir::Operand& right_operand,
                               const Space& space, std::size_t yield,
                               const ir::Program* right_scales = nullptr) {
    if (product.segments) {
      return multiply_segments(product, *product.segments, right_operand, space);
    }
    const std::int64_t k = product.k.value();
    const Space left_space{space.batch, space.rows, k};
    std::vector<double> left = product.left.as<ir::Chained>() != nullptr
                                   ? chained_.values.at(yield).floats
                                   : elements(product.left, product.dtype, left_space);
    expect(std::ssize(left) == left_space.points(), "a link yields the whole left operand");
    const Space right_space{space.batch, k, space.columns};
    std::vector<double> right = elements(
        right_operand, ir::is_fp8(product.dtype) ? ir::right_dtype(launch_.kernel) : product.dtype,
        right_space);
    if (product.left_scales) {
      left = scaled(std::move(left), left_space, *product.left_scales, 2);
      right = scaled(std::move(right), right_space, *right_scales, 1);
    }
    const std::vector<bool> visited = visited_points(product.visited_k, left_space);
    std::vector<double> sums(space.points());
    for (std::int64_t point = 0; point < space.points(); ++point) {
      const auto [batch, row, column] = space.coordinates(point);
      for (std::int64_t i = 0; i < k; ++i) {
        const std::int64_t term = (batch * space.rows + row) * k + i;
        if (visited.empty() || visited[term]) {
          sums[point] += left[term] * right[(batch * k + i) * space.columns + column];
        }
      }
    }
    return sums;
  }

  std::vector<double> scaled(std::vector<double> operand, const Space& space,
                             const ir::Program& program, int axis) {
    Tensor scales = ProgramSimulator(program, {}, launch_).run().values.front();
    scales.shape = interpreter::values_of({program.batch, program.rows, program.columns});
    const Tensor matrix{DType::f32, {space.batch, space.rows, space.columns}, std::move(operand)};
    return interpreter::scaled_by_blocks(matrix, scales, axis).floats;
  }

  std::vector<double> multiply_segments(const ir::Product& product, const ir::Segments& segments,
                                        const ir::Operand& right, const Space& space) {
    const auto tensor = [&](const ir::Operand& operand, const Space& own) {
      return Tensor{
          product.dtype, {own.batch, own.rows, own.columns}, elements(operand, product.dtype, own)};
    };
    Tensor ends = Tensor::zeros(DType::i32, {segments.count.value()});
    for (std::int64_t i = 0; i < ends.count(); ++i) {
      const Place from = launch_.place(segments.buffer, segments.offset.value() + i, true);
      launch_.reads[from].insert({nullptr, 0});
      ends.copy_element(i, from.first->values, from.second);
    }
    const std::int64_t k = product.k.value();
    const std::int64_t batches = ir::right_batches(product, space.batch).value();
    Tensor sums = Tensor::zeros(product.dtype, {space.batch, space.rows, space.columns});
    interpreter::evaluate_segments(segments.along, tensor(product.left, {1, space.rows, k}),
                                   tensor(right, {batches, k, space.columns}), ends, sums);
    return sums.floats;
  }

  std::vector<double> elements(const ir::Operand& operand, DType dtype, const Space& space) {
    if (const auto* program = operand.as<ir::Program>()) {
      expect(program->batch == space.batch && program->rows == space.rows &&
                 program->columns == space.columns && program->instructions.back().dtype == dtype,
             "an operand program has its operand's space and its product's dtype");
      const Tensor values = ProgramSimulator(*program, {}, launch_).run().values.front();
      return is_float(dtype) ? values.floats
                             : std::vector<double>(values.integers.begin(), values.integers.end());
    }
    const ir::Matrix& matrix = operand.matrix();
    expect(launch_.kernel.buffers[matrix.buffer].dtype == dtype,
           "a stored operand has its product's dtype");
    std::vector<double> values;
    for (std::int64_t point = 0; point < space.points(); ++point) {
      const auto [batch, row, column] = space.coordinates(point);
      const std::int64_t offset = matrix.offset.value() + matrix.batch_stride.value() * batch +
                                  matrix.row_stride.value() * row +
                                  matrix.column_stride.value() * column;
      const Place from = launch_.place(matrix.buffer, offset, true);
      launch_.reads[from].insert({nullptr, 0});
      values.push_back(from.first->values.as_double(from.second));
    }
    return values;
  }

  std::vector<bool> visited_points(const std::optional<ir::BlockMask>& mask, const Space& space) {
    if (!mask) {
      return {};
    }
    const Tensor blocks = ProgramSimulator(mask->program, {}, launch_).run().values.front();
    std::vector<bool> visited(space.points());
    for (std::int64_t point = 0; point < space.points(); ++point) {
      const auto [batch, row, column] = space.coordinates(point);
      const std::int64_t block_row = batch * mask->program.rows.value() + row / mask->rows.value();
      visited[point] = blocks.integers.at(block_row * mask->program.columns.value() +
                                          column / mask->columns.value()) != 0;
    }
    return visited;
  }

  Launch& launch_;
  Yielded chained_;  // by the latest link
};

}  // namespace

std::int64_t Memory::checked(std::int64_t offset, bool is_read) const {
  expect(offset >= 0 && offset < std::ssize(written), "an access is in bounds");
  expect(!is_read || written[offset], "what is read has been written");
  return offset;
}

void simulate_kernel(const ir::Kernel& kernel, const std::vector<Address>& buffers) {
  ir::verify(kernel);
  Launch launch{kernel, buffers};
  KernelSimulator(launch).run();
  for (const auto& [place, point, value, how] : launch.writes) {
    const auto readers = launch.reads.find(place);
    expect(readers == launch.reads.end() || readers->second == std::set{point},
           "no point reads what another writes");
    if (how.accumulate) {
      interpreter::combine_element(ir::combining_op(how.kind, place.first->values.dtype),
                                   place.first->values, place.second, value, 0);
    } else {
      place.first->values.copy_element(place.second, value, 0);
    }
    place.first->written[place.second] = true;
  }
}

}  // namespace rabbet::fusion
