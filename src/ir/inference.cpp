#include "ir/inference.h"

#include <algorithm>
#include <bit>

#include "ir/layout.h"
#include "ir/own_memory.h"
#include "ir/products.h"
#include "ir/scalar_operations.h"
#include "ir/windows.h"
#include "support/fail.h"

namespace rabbet::ir {
namespace {

// Keeps every count of bytes well inside 64 bits.
constexpr std::int64_t max_elements = std::int64_t{1} << 56;

// Of two extents that are equal now, the one that says more about other calls.
const Size& more_telling(const Size& a, const Size& b) {
  if (a.varies() == b.varies()) {
    return a;
  }
  const bool prefer_varying = a == 1;
  return a.varies() == prefer_varying ? a : b;
}

class Inference {
 public:
  using Types = std::vector<Type>;

  Inference(const Graph& graph, const std::vector<ValueId>& operands)
      : graph_(graph), operands_(operands) {}

  Types operator()(const Input& input) const {
    expect_operands(0);
    check_tensor(input.tensor);
    if (!std::has_single_bit(static_cast<unsigned>(input.alignment)) || input.alignment > 16 ||
        input.alignment < 1) {
      fail("the alignment is {}, but must be 1, 2, 4, 8 or 16", input.alignment);
    }
    return {input.tensor.type};
  }

  Types operator()(const Constant& constant) const {
    expect_operands(0);
    if (is_float(constant.dtype) != std::holds_alternative<double>(constant.value)) {
      fail("{} needs {}", name_of(constant.dtype),
           is_float(constant.dtype) ? "a floating-point value" : "an integer value");
    }
    return {{constant.dtype, {}}};
  }

  Types operator()(const Iota& iota) const {
    expect_operands(0);
    return {{DType::i64, {iota.extent}}};
  }

  Types operator()(const Map& map) const {
    expect_operands(operand_count(map.op));
    Shape shape = type(0).shape;
    for (std::size_t i = 1; i < operands_.size(); ++i) {
      if (type(i).shape != shape) {
        fail("the operands have different shapes, {} and {}", to_string(shape),
             to_string(type(i).shape));
      }
      std::ranges::transform(shape, type(i).shape, shape.begin(), more_telling);
    }
    if (!changes_dtype(map.op)) {
      check_dtypes(map);
    }
    return {{map.dtype, std::move(shape)}};
  }

  Types operator()(const View& view) const {
    expect_operands(1);
    return {{type(0).dtype, std::visit([&](const auto& how) { return shape_of(how); }, view.how)}};
  }

  Types operator()(const Store& store) const {
    expect_operands(1);
    check_tensor({type(0), store.strides});
    if (may_overlap_itself({type(0).shape, store.strides, 0})) {
      fail("the strides {} make elements of {} overlap", to_string(store.strides),
           to_string(type(0).shape));
    }
    return {type(0)};
  }

  Types operator()(const Concat& concat) const {
    expect_at_least(1);
    expect_one_dtype(0, operands_.size());
    Type result = type(0);
    check_axis(concat.axis, result.shape);
    for (std::size_t i = 1; i < operands_.size(); ++i) {
      Shape others = type(i).shape;
      if (others.size() == result.shape.size()) {
        result.shape[concat.axis] = result.shape[concat.axis] + others[concat.axis];
        others[concat.axis] = result.shape[concat.axis];
      }
      if (others != result.shape) {
        fail("{} and {} may differ only on axis {}", to_string(type(0).shape),
             to_string(type(i).shape), concat.axis);
      }
    }
    return {std::move(result)};
  }

  Types operator()(const Reduce& reduce) const {
    expect_operands(1);
    Type result = type(0);
    const bool has_identity = reduce.kind == ReduceKind::sum || reduce.kind == ReduceKind::product;
    if (has_identity && result.dtype == DType::boolean) {
      fail("the operand must be a number, but is boolean");
    }
    if (reduce.axes.empty() ||
        std::ranges::adjacent_find(reduce.axes, std::greater_equal<>()) != reduce.axes.end()) {
      fail("the axes {} must be ascending, and at least one", axes_text(reduce.axes));
    }
    if (reduce.block < 0 || (reduce.block > 0 && reduce.axes.size() != 1)) {
      fail("a block must be positive and have one axis, but is {} with axes {}", reduce.block,
           axes_text(reduce.axes));
    }
    for (const int axis : reduce.axes) {
      check_axis(axis, result.shape);
      if (!has_identity && result.shape[axis] == 0) {
        fail("axis {} of {} is empty", axis, to_string(type(0).shape));
      }
      result.shape[axis] = reduce.block > 0 ? ceil_div(result.shape[axis], reduce.block) : 1;
    }
    if (gives_index(reduce.kind)) {
      result.dtype = DType::i64;
    }
    return {std::move(result)};
  }

  Types operator()(const Scan& scan) const {
    expect_operands(1);
    check_axis(scan.axis, type(0).shape);
    const DType dtype = type(0).dtype;
    if (scan.kind == ScanKind::logcumsumexp && !is_float(dtype)) {
      fail("the operand must be a float, but is {}", name_of(dtype));
    }
    if (scan.kind != ScanKind::cummax && scan.kind != ScanKind::cummin && dtype == DType::boolean) {
      fail("the operand must be a number, but is boolean");
    }
    if (scan.block < 0) {
      fail("a block must be positive, but is {}", scan.block);
    }
    return {type(0)};
  }

  Types operator()(const Argsort& sort) const {
    expect_operands(1);
    const auto& [dtype, shape] = type(0);
    check_axis(sort.axis, shape);
    if (shape[sort.axis] > longest_sort(dtype)) {
      fail("axis {} of {} is too long: at most {} elements of {} can be sorted", sort.axis,
           to_string(shape), longest_sort(dtype), name_of(dtype));
    }
    return {{DType::i64, shape}};
  }

  Types operator()(const Contract& contract) const {
    const bool is_segmented = contract.segmented != Segmented::none;
    expect_at_least(is_segmented ? 3 : 2);
    const DType left = type(0).dtype;
    if (is_segmented && (contract.scaled || byte_size(left) < 2)) {
      fail("a product in segments has 16 bits or more and no scales, but this is {}",
           name_of(left));
    }
    if (contract.scaled && (operands_.size() < 4 || operands_.size() % 2 != 0)) {
      fail("each of two or more matrices needs its scales, but there are {} operands",
           operands_.size());
    }
    const std::size_t matrices =
        operands_.size() / (contract.scaled ? 2 : 1) - (is_segmented ? 1 : 0);
    expect_one_dtype(is_fp8(left) && is_fp8(type(1).dtype) ? 1 : 0, matrices);
    if (!is_float(left) && left != DType::i8) {
      fail("the operands must be floats or i8, but are {}", name_of(left));
    }
    if ((contract.scaled || contract.fast_accumulation) && !is_fp8(left)) {
      fail("scales and fast accumulation are for fp8, but the operands are {}", name_of(left));
    }
    if (contract.dtypes.size() != matrices - 1) {
      fail("there are {} right operands but {} result dtypes", matrices - 1,
           contract.dtypes.size());
    }
    Types results;
    for (const DType dtype : contract.dtypes) {
      if (is_float(left) ? !is_float(dtype) : dtype != DType::i32) {
        fail("a result must be {}, but is {}", is_float(left) ? "a float" : "i32", name_of(dtype));
      }
      const Shape& right = type(results.size() + 1).shape;
      results.push_back({dtype, is_segmented ? segmented_shape(contract.segmented, right)
                                             : product_shape(type(0).shape, right)});
    }
    for (std::size_t i = 0; contract.scaled && i < matrices; ++i) {
      Type wanted{DType::f32, type(i).shape};
      Size& k = wanted.shape[i == 0 ? 2 : 1];
      k = ceil_div(k, scale_block);
      if (const Type& scales = type(matrices + i); scales != wanted) {
        fail("the scales of operand {} must be f32{}, but are {}{}", i, to_string(wanted.shape),
             name_of(scales.dtype), to_string(scales.shape));
      }
    }
    return results;
  }

  Types operator()(const Gather& gather) const {
    expect_at_least(2);
    check_indexing(gather.follows, 1);
    return {{type(0).dtype, type(1).shape}};
  }

  Types operator()(const Windows& windows) const {
    expect_operands(1);
    Shape shape = shape_of_windows(windows, type(0).shape);
    check_shape(shape);
    return {{type(0).dtype, std::move(shape)}};
  }

  Types operator()(const Scatter& scatter) const {
    expect_at_least(3);
    expect_one_dtype(0, 2);
    check_indexing(scatter.follows, 2);
    if (gives_index(scatter.kind)) {
      fail("it accumulates by sum, product, max or min, not by {}", name_of(scatter.kind));
    }
    if (!scatter.accumulate && scatter.kind != ReduceKind::sum) {
      fail("it has the kind {} but does not accumulate", name_of(scatter.kind));
    }
    return {type(0)};
  }

  Types operator()(const Call& call) const {
    if (call.operand_strides.size() != operands_.size()) {
      fail("{} has {} operands but strides for {}", call.name, operands_.size(),
           call.operand_strides.size());
    }
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      check_tensor({type(i), call.operand_strides[i]});
    }
    Types results;
    for (const HostTensor& result : call.results) {
      check_tensor(result);
      results.push_back(result.type);
    }
    return results;
  }

 private:
  const Type& type(std::size_t operand) const { return graph_.type(operands_[operand]); }

  static std::string axes_text(const std::vector<int>& axes) {
    return to_string(Shape(axes.begin(), axes.end()));
  }

  void expect_operands(std::size_t count) const {
    if (operands_.size() != count) {
      fail("takes {} operand{}, but has {}", count, count == 1 ? "" : "s", operands_.size());
    }
  }

  void expect_at_least(std::size_t count) const {
    if (operands_.size() < count) {
      fail("takes {} or more operands, but has {}", count, operands_.size());
    }
  }

  void expect_one_dtype(std::size_t first, std::size_t end) const {
    for (std::size_t i = first + 1; i < end; ++i) {
      if (type(i).dtype != type(first).dtype) {
        fail("the operands have different dtypes, {} and {}", to_string(type(first)),
             to_string(type(i)));
      }
    }
  }

  static void check_axis(int axis, const Shape& shape) {
    if (axis < 0 || axis >= std::ssize(shape)) {
      fail("{} has no axis {}", to_string(shape), axis);
    }
  }

  static void check_tensor(const HostTensor& tensor) {
    const Shape& shape = tensor.type.shape;
    check_shape(shape);
    if (tensor.strides.size() != shape.size()) {
      fail("the shape {} needs {} strides, but has {}", to_string(shape), shape.size(),
           to_string(tensor.strides));
    }
    if (std::ranges::any_of(tensor.strides, [](const Size& stride) { return stride < 0; })) {
      fail("the strides {} must not be negative", to_string(tensor.strides));
    }
    if (span({shape, tensor.strides, 0}) > max_elements) {
      fail("the strides {} reach past 2^56 elements", to_string(tensor.strides));
    }
  }

  void check_dtypes(const Map& map) const {
    const std::size_t first = describe(map.op).signature == Signature::selection ? 1 : 0;
    if (first == 1 && type(0).dtype != DType::boolean) {
      fail("the condition must be boolean, but is {}", name_of(type(0).dtype));
    }
    expect_one_dtype(first, operands_.size());
    const DType dtype = type(first).dtype;
    if (const auto requirement = unmet_requirement(map.op, dtype)) {
      fail("the operands must be {}, but are {}", *requirement, name_of(dtype));
    }
    const DType result = result_dtype(map.op, dtype);
    if (map.dtype != result) {
      fail("the result is {}, not {}", name_of(result), name_of(map.dtype));
    }
  }

  static Shape product_shape(const Shape& left, const Shape& right) {
    if (left.size() != 3 || right.size() != 3) {
      fail("the operands must be [B, M, K] and [B, K, N], but are {} and {}", to_string(left),
           to_string(right));
    }
    const auto expect_equal = [&](char name, const Size& in_left, const Size& in_right) {
      if (in_left != in_right) {
        fail("the left operand has {0} = {1} ({2}) but the right has {0} = {3} ({4})", name,
             in_left.value(), to_string(left), in_right.value(), to_string(right));
      }
    };
    expect_equal('B', left[0], right[0]);
    expect_equal('K', left[2], right[1]);
    return {more_telling(left[0], right[0]), left[1], right[2]};
  }

  Shape segmented_shape(Segmented along, const Shape& right) const {
    const Shape& left = type(0).shape;
    const Type& ends = type(operands_.size() - 1);
    if (ends.dtype != DType::i32 || ends.shape.size() != 1 || ends.shape[0] == 0) {
      fail("the ends of the segments must be a vector of one or more i32, but are {}{}",
           name_of(ends.dtype), to_string(ends.shape));
    }
    const Size& count = ends.shape[0];
    const Size batches = along == Segmented::rows ? count : Size(1);
    if (left.size() != 3 || right.size() != 3 || left[0] != 1 || right[0] != batches) {
      fail(
          "with {} segments of {} the operands must be [1, M, K] and [{}, K, N], but are {} and {}",
          count.value(), along == Segmented::rows ? "rows" : "K", batches.value(), to_string(left),
          to_string(right));
    }
    Shape shape = product_shape({right[0], left[1], left[2]}, right);
    shape[0] = along == Segmented::rows ? Size(1) : count;
    return shape;
  }

  // Operand 1 has the shape that every index must have.
  void check_indexing(const std::vector<int>& follows, std::size_t first_index) const {
    const Shape& base = type(0).shape;
    const Shape& shape = type(1).shape;
    const std::size_t indexed = std::ranges::count(follows, indexed_axis);
    if (follows.size() != base.size() || indexed != operands_.size() - first_index) {
      fail("follows = {} needs an entry for each axis of {}, and a -1 for each of {} indices",
           axes_text(follows), to_string(base), operands_.size() - first_index);
    }
    for (std::size_t i = first_index; i < operands_.size(); ++i) {
      if (type(i) != Type{DType::i64, shape}) {
        fail("an index must be i64{}, but is {}", to_string(shape), to_string(type(i)));
      }
    }
    for (std::size_t axis = 0; axis < base.size(); ++axis) {
      if (follows[axis] == indexed_axis) {
        continue;
      }
      check_axis(follows[axis], shape);
      if (shape[follows[axis]] > base[axis]) {
        fail("axis {} of the base {} is shorter than axis {} of the indices {}", axis,
             to_string(base), follows[axis], to_string(shape));
      }
    }
  }

  Shape shape_of(const Reshape& reshape) const {
    check_shape(reshape.shape);
    const Size before = element_count(type(0).shape);
    const Size after = element_count(reshape.shape);
    if (before != after) {
      fail("{} has {} elements but {} has {}", to_string(type(0).shape), before.value(),
           to_string(reshape.shape), after.value());
    }
    return reshape.shape;
  }

  Shape shape_of(const Permute& permute) const {
    const Shape& operand = type(0).shape;
    Shape shape;
    for (int axis = 0; axis < std::ssize(operand); ++axis) {
      if (std::ranges::count(permute.axes, axis) != 1) {
        fail("{} must name each axis of {} once", axes_text(permute.axes), to_string(operand));
      }
    }
    for (const int axis : permute.axes) {
      check_axis(axis, operand);
      shape.push_back(operand[axis]);
    }
    return shape;
  }

  Shape shape_of(const Expand& expand) const {
    const auto fits = [](const Size& from, const Size& to) { return from == to || from == 1; };
    if (!std::ranges::equal(type(0).shape, expand.shape, fits)) {
      fail("{} cannot become {}: only axes of extent 1 grow", to_string(type(0).shape),
           to_string(expand.shape));
    }
    return expand.shape;
  }

  Shape shape_of(const Slice& slice) const {
    Shape shape = type(0).shape;
    check_axis(slice.axis, shape);
    if (slice.step < 1) {
      fail("the step is {}, but must be at least 1", slice.step.value());
    }
    if (slice.start < 0 || slice.extent < 0 ||
        (slice.extent > 0 && slice.start + (slice.extent - 1) * slice.step >= shape[slice.axis])) {
      fail("{} elements from {} in steps of {} do not fit axis {} of {}", slice.extent.value(),
           slice.start.value(), slice.step.value(), slice.axis, to_string(shape));
    }
    shape[slice.axis] = slice.extent;
    return shape;
  }

  Shape shape_of(const AsStrided& view) const {
    check_tensor({{type(0).dtype, view.shape}, view.strides});
    const std::optional<Layout> memory = own_layout(graph_, operands_[0]);
    if (!memory) {
      fail("the operand must be an input, a store or a call's result, but comes from {}",
           name_of(graph_.producer(operands_[0]).operation));
    }
    const Size reach = span({view.shape, view.strides, 0});
    if (view.offset < 0 || (reach > 0 && view.offset + reach > span(*memory))) {
      fail("{} with strides {} at offset {} leaves the operand's {} elements of memory",
           to_string(view.shape), to_string(view.strides), view.offset.value(),
           span(*memory).value());
    }
    return view.shape;
  }

  const Graph& graph_;
  const std::vector<ValueId>& operands_;
};

void check_readable(const Graph& graph, const Operation& operation, ValueId operand) {
  if (operand < 0 || operand >= graph.value_count()) {
    fail("there is no value {}", operand);
  }
  if (is_on_host(graph, operand) && !std::holds_alternative<Call>(operation) &&
      element_count(graph.shape(operand)) != 1) {
    fail("{} is in the host's memory, where only a call can read more than one element",
         to_string(graph.type(operand)));
  }
}

}  // namespace

void check_shape(const Shape& shape) {
  if (shape.size() > max_rank) {
    fail("a tensor has at most {} axes, but this one has {}", max_rank, shape.size());
  }
  Size count = 1;
  for (const Size& extent : shape) {
    if (extent < 0) {
      fail("the shape {} has a negative extent", to_string(shape));
    }
    if (extent > max_elements / count) {
      fail("the shape {} has more than 2^56 elements", to_string(shape));
    }
    count = extent > 1 ? count * extent : count;
  }
}

std::vector<Type> infer_types(const Graph& graph, const Operation& operation,
                              const std::vector<ValueId>& operands) {
  try {
    for (const ValueId operand : operands) {
      check_readable(graph, operation, operand);
    }
    std::vector<Type> types = std::visit(Inference(graph, operands), operation);
    for (const Type& type : types) {
      check_shape(type.shape);
    }
    return types;
  } catch (const Error& error) {
    fail("{}: {}", name_of(operation), error.what());
  }
}

std::string to_string(const Type& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

}  // namespace rabbet::ir
