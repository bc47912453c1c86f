// Random graphs, dense in views, products and updates, through the planner and the simulator.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "fusion/simulate.h"
#include "ir/builder.h"

namespace rabbet::fusion {
namespace {

using ir::ValueId;

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed), build_(graph_) {}

  ir::Graph make() && {
    values_.push_back(input({pick<int>({2, 4, 6}), pick<int>({4, 6, 8, 12})}));
    for (int count = 2 + below(10); count > 0; --count) {
      const ValueId value = grow(recent());
      if (element_count(graph_.shape(value)) <= 400 && build_.rank(value) <= 4) {
        values_.push_back(value);
      }
    }
    graph_.outputs.push_back(build_.store(values_.back()));
    for (int count = below(3); count > 0; --count) {
      graph_.outputs.push_back(build_.store(pick(values_)));
    }
    for (const ValueId target : std::vector(graph_.inputs())) {
      if (below(4) == 0) {
        graph_.updates.push_back({target, new_content(target)});
      }
    }
    return std::move(graph_);
  }

 private:
  int below(std::int64_t limit) { return static_cast<int>(random_() % limit); }

  template <class T>
  T pick(const std::vector<T>& options) {
    return options[below(std::ssize(options))];
  }

  ValueId recent() { return below(3) != 0 ? values_.back() : pick(values_); }

  std::vector<int> shuffled_axes(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    std::shuffle(axes.begin(), axes.end(), random_);
    return axes;
  }

  ValueId input(const Shape& shape) {
    Strides strides(shape.size());
    Size stride = 1;
    for (const int axis : shuffled_axes(static_cast<int>(shape.size()))) {
      strides[axis] = stride;
      stride = stride * shape[axis] + below(4) / 3;
    }
    const std::string name = "x" + std::to_string(graph_.inputs().size());
    return build_.input(name, {DType::f32, shape, below(2) == 0 ? Strides() : strides});
  }

  // Any earlier value that has as many elements, or a new input.
  ValueId of_shape(const Shape& shape) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      if (const ValueId other = pick(values_);
          element_count(graph_.shape(other)) == element_count(shape)) {
        return build_.reshape(other, shape);
      }
    }
    return input(shape);
  }

  ValueId reshape(ValueId x) {
    Shape shape;
    std::int64_t left = element_count(graph_.shape(x)).value();
    for (int count = below(3); count > 0; --count) {
      const int extent = pick<int>({1, 2, 2, 3, 4});
      if (left % extent == 0) {
        shape.insert(shape.begin(), extent);
        left /= extent;
      }
    }
    shape.insert(below(2) == 0 ? shape.begin() : shape.end(), left);
    return build_.reshape(x, shape);
  }

  ValueId reduce(ValueId x) {
    std::vector<int> axes = shuffled_axes(build_.rank(x));
    axes.resize(below(3) == 0 ? 1 + below(std::ssize(axes)) : 1);
    switch (below(8)) {
      case 6:
        return build_.scan(
            pick<ScanKind>({ScanKind::cumsum, ScanKind::cummin, ScanKind::logcumsumexp}), x,
            axes[0]);
      case 7: {
        const ValueId whole =
            build_.map(MapOp::floor, {build_.add(x, build_.constant_like(x, 0.37))});
        return build_.take_along(x, axes[0], build_.argsort(whole, axes[0], below(2) == 0));
      }
      case 0:
        return build_.logsumexp(x, axes, true);
      case 1:
        return build_.variance(x, axes, 0, true);
      case 2:
        return build_.softmax(x, axes[0]);
      case 3:
        return build_.sub(x, build_.mean(x, axes, true));
      case 4: {
        const ValueId whole =
            build_.map(MapOp::floor, {build_.add(x, build_.constant_like(x, 0.37))});
        return build_.cast(build_.reduce(ReduceKind::argmax, whole, axes, true), DType::f32);
      }
      default:
        return build_.reduce(pick<ReduceKind>({ReduceKind::sum, ReduceKind::min}), x, axes, true);
    }
  }

  ValueId product(ValueId x) {
    const ValueId left = build_.rank(x) == 1 ? build_.unsqueeze(x, 0) : x;
    const Shape weights{build_.extent(left, -1), pick<int>({3, 4, 8, 12})};
    const ValueId first = build_.matmul(left, of_shape(weights));
    if (below(2) == 0) {
      return first;
    }
    const ValueId second = build_.matmul(left, input(weights));
    values_.push_back(second);
    return below(2) == 0 ? build_.mul(first, second) : first;
  }

  // A weight that is scaled by groups of rows, padded, gathered or interleaved on its way in.
  ValueId computed_weight(const Shape& shape) {
    const int axis = below(2);
    Shape smaller = shape;
    switch (below(4)) {
      case 0: {
        const Size group = divides(2, shape[0]) ? 2 : 1;
        const ValueId scales = input({shape[0] / group, 1, shape[1]});
        return build_.reshape(build_.mul(input({shape[0] / group, group, shape[1]}), scales),
                              shape);
      }
      case 1: {
        const int before = below(shape[axis].value());
        const int after = below(shape[axis].value() - before);
        smaller[axis] = shape[axis] - before - after;
        return build_.pad(computed_weight(smaller), axis, before, after, 0.5);
      }
      case 2:
        smaller[axis] = 2;
        return build_.take(input(smaller), axis, index({shape[axis]}));
      default:
        return rotate(of_shape(shape));
    }
  }

  // Products in a row, each of what the one before it gave.
  ValueId chain(ValueId x) {
    x = build_.rank(x) == 1 ? build_.unsqueeze(x, 0) : x;
    for (int count = 1 + below(3); count > 0; --count) {
      const Shape weights{build_.extent(x, -1), pick<int>({2, 4, 5, 6})};
      x = build_.matmul(x, below(2) == 0 ? computed_weight(weights) : input(weights));
      x = build_.map(MapOp::tanh, {build_.add(x, input({weights[1]}))});
      x = below(2) == 0 ? x : below(2) == 0 ? build_.softmax(x, -1) : rotate(x);
    }
    return x;
  }

  ValueId rotate(ValueId x) {
    const Size half = build_.extent(x, -1) / 2;
    if (half * 2 != build_.extent(x, -1)) {
      return x;
    }
    if (below(2) == 0) {
      const ValueId high = build_.map(MapOp::neg, {build_.slice(x, -1, half, half)});
      return build_.add(x, build_.concat({high, build_.slice(x, -1, 0, half)}, -1));
    }
    const ValueId even = build_.unsqueeze(build_.slice(x, -1, 0, half, 2), -1);
    const ValueId odd = build_.unsqueeze(build_.slice(x, -1, 1, half, 2), -1);
    return build_.reshape(build_.concat({build_.sub(even, odd), build_.add(even, odd)}, -1),
                          graph_.shape(x));
  }

  ValueId index(const Shape& shape) {
    return build_.input("i" + std::to_string(graph_.inputs().size()), DType::i64, shape);
  }

  ValueId overwrite(ValueId x, int axis) {
    Shape shape = graph_.shape(x);
    const std::int64_t extent = shape[axis].value();
    const int start = below(extent);
    shape[axis] = 1 + below(extent - start);
    if (below(2) == 0 || extent < 2) {
      const ValueId old = build_.slice(x, axis, pick<int>({0, start}), shape[axis]);
      return build_.slice_scatter(x, below(2) == 0 ? of_shape(shape) : build_.relu(old), axis,
                                  start);
    }
    const bool accumulate = below(2) == 0;
    shape[axis] = accumulate ? shape[axis] : Size(1);
    std::vector<int> follows(shape.size());
    std::iota(follows.begin(), follows.end(), 0);
    follows[axis] = ir::indexed_axis;
    return build_.scatter(x, of_shape(shape), follows, {index(shape)}, accumulate);
  }

  ValueId new_content(ValueId target) {
    if (graph_.dtype(target) != DType::f32) {
      return target;
    }
    const Shape shape = graph_.shape(target);
    const ValueId content = pick<ValueId>({of_shape(shape), build_.add(target, of_shape(shape)),
                                           overwrite(target, below(std::ssize(shape)))});
    if (below(2) == 0) {
      graph_.outputs.push_back(build_.store(build_.mul(content, pick<ValueId>({content, target}))));
    }
    return content;
  }

  ValueId grow(ValueId x) {
    const int axis = below(build_.rank(x));
    Shape shape = graph_.shape(x);
    const std::int64_t extent = shape[axis].value();
    switch (below(16)) {
      case 0:
      case 1:
        return reshape(x);
      case 2:
        return build_.permute(x, shuffled_axes(build_.rank(x)));
      case 3: {
        const int start = below(extent);
        const int step = 1 + below(2);
        return build_.slice(x, axis, start, 1 + below((extent - start + step - 1) / step), step);
      }
      case 4:
        shape[axis] = below(2) == 0 ? 1 : extent;
        return build_.map(pick<MapOp>({MapOp::add, MapOp::mul, MapOp::max}), {x, of_shape(shape)});
      case 5:
        return build_.map(pick<MapOp>({MapOp::tanh, MapOp::abs, MapOp::sin}), {x});
      case 6:
      case 7:
        return reduce(x);
      case 8:
      case 9:
        return product(x);
      case 13:
      case 14:
        return chain(x);
      case 10:
        return rotate(x);
      case 11:
        shape[axis] = 1 + below(4);
        return build_.concat({x, of_shape(shape), pick<ValueId>({x, build_.relu(x)})}, axis);
      case 12:
        shape[axis] = 1 + below(2);
        return extent < 2 ? x : build_.take_along(x, axis, index(shape));
      default:
        return overwrite(x, axis);
    }
  }

  std::mt19937 random_;
  ir::Graph graph_;
  ir::Builder build_;
  std::vector<ValueId> values_;
};

bool has_masked_load(const ir::Program* program) {
  return std::ranges::any_of(program->instructions, [](const ir::Instruction& instruction) {
    const auto* load = instruction.as<ir::scalar::Load>();
    return load != nullptr && load->masked;
  });
}

TEST(RandomPlans, AgreeWithTheInterpreterUnderEverySplit) {
  const unsigned first = 1000 * GTEST_FLAG_GET(random_seed);
  std::map<ir::Form, int> with_form;
  int with_masked_load = 0;
  int with_three_products = 0;
  for (unsigned seed = first; seed < first + 600; ++seed) {
    const ir::Graph graph = RandomGraph(seed).make();
    ASSERT_EQ(disagreement(graph), "") << "seed " << seed;
    for (const ir::Kernel& kernel : plan(graph, all_forms).kernels({.forms = all_forms})) {
      for (const ir::Form form : ir::forms_of(kernel)) {
        ++with_form[form];
      }
      with_masked_load += std::ranges::any_of(ir::programs_of(kernel), has_masked_load) ? 1 : 0;
      with_three_products += kernel.links.size() > 1 ? 1 : 0;
    }
  }
  // These graphs have no grouped products; those of tests/random do.
  for (const ir::Form form : {ir::Form::operand_program, ir::Form::chain, ir::Form::reducing_link,
                              ir::Form::loop_parts}) {
    EXPECT_GT(with_form[form], 40) << name_of(form);
  }
  EXPECT_GT(with_masked_load, 40);
  EXPECT_GT(with_three_products, 20);
}

}  // namespace
}  // namespace rabbet::fusion
