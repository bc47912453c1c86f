#include "fusion/simulate_kernel.h"

#include <array>
#include <set>

#include "fusion/simulate_program.h"
#include "interpreter/arithmetic.h"
#include "interpreter/scalars.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"
#include "ir/verify_kernel.h"
#include "support/fail.h"

namespace rabbet::fusion {
namespace {

using interpreter::Tensor;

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
        simulate_program(part.operand_loop->program, {}, launch_);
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
    return simulate_program(program, std::move(surroundings), launch_);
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
    Tensor scales = simulate_program(program, {}, launch_).values.front();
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
      const Tensor values = simulate_program(*program, {}, launch_).values.front();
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
    const Tensor blocks = simulate_program(mask->program, {}, launch_).values.front();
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
