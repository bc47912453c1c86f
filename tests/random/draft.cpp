#include "random/draft.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "random/input_data.h"

namespace rabbet::random {
namespace {

using ir::ValueId;

constexpr double largest_bound = 20000;  // sums of a few such values still fit f16

double largest_exact_integer(DType dtype) {
  if (dtype == DType::bf16) {
    return 256;
  }
  return dtype == DType::f16 ? 2048 : 1 << 24;
}

}  // namespace

Profile profile_for(std::string_view target) {
  if (target.starts_with("cuda")) {
    return {{DType::bf16, DType::bf16, DType::bf16, DType::f16}, true, 300, true, true, true};
  }
  const bool is_cpu = !target.starts_with("sycl");
  return {{DType::f32, DType::f32, DType::f32, DType::bf16, DType::f16, DType::f64},
          false,
          150,
          is_cpu,
          is_cpu,
          true};
}

Draft::Draft(std::uint64_t seed, const Profile& profile) : profile(profile), bits_(seed) {
  dtype = profile.dtypes[between(0, std::ssize(profile.dtypes) - 1)];
  wild = one_in(6);
}

std::int64_t Draft::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(bits_() % static_cast<std::uint64_t>(high - low + 1));
}

std::int64_t Draft::extent() {
  const std::int64_t unit = one_of({1, 1, 2, 8, 8, 16, 32, 64, 96, 128});
  const std::int64_t longest = one_in(3) ? profile.longest_axis : profile.longest_axis / 3;
  if (unit > profile.longest_axis || one_in(6)) {
    return between(1, 9);
  }
  const std::int64_t multiple = unit * between(1, std::max<std::int64_t>(longest / unit, 1));
  return one_in(6) ? std::max<std::int64_t>(multiple + one_of({-1, 1}), 1) : multiple;
}

std::int64_t Draft::long_extent() {
  const std::int64_t length = profile.longest_axis * between(2, 8) + between(0, 63);
  return one_in(2) ? length : (length + 63) / 64 * 64;
}

std::vector<int> Draft::permutation(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (int i = 1; i < rank; ++i) {
    std::swap(axes[i], axes[between(0, i)]);
  }
  return axes;
}

Strides Draft::strides(const Shape& shape) {
  std::vector<int> order = permutation(static_cast<int>(shape.size()));
  if (!one_in(3)) {
    std::sort(order.begin(), order.end(), std::greater<>());
  }
  Strides result(shape.size());
  Size stride = !profile.aligned && one_in(16) ? 2 : 1;
  for (int axis : order) {
    result[axis] = stride;
    stride = stride * max(shape[axis], Size(1));
    if (profile.aligned && shape[axis] > 1) {
      stride = ceil_div(stride, 8) * 8;
    } else if (!profile.aligned && one_in(6)) {
      stride = stride + between(1, 5);
    }
  }
  return result;
}

Value Draft::input(DType of, const Shape& shape) {
  const std::string name = (wild && is_float(of) && one_in(2) ? std::string(wild_prefix) : "x") +
                           std::to_string(graph.inputs().size());
  const int alignment = !profile.aligned && one_in(8) ? byte_size(of) : 16;
  const ir::Input input{name, {{of, shape}, strides(shape)}, alignment};
  return {b.node(input, {}), largest_input, true};
}

Value Draft::input_beside(const Value& value) {
  Shape shape = b.shape(value.id);
  if (!one_in(3)) {
    for (Size& extent : shape) {
      extent = one_in(2) ? 1 : extent;
    }
  }
  return input(b.dtype(value.id), shape);
}

ValueId Draft::indices(const Shape& shape, const Size& extent) {
  const ValueId data = input(DType::i64, shape).id;
  return b.map(MapOp::rem, {data, b.constant_like(data, extent)});
}

Value Draft::operand() {
  for (int attempt = 0; attempt < 4 && !values_.empty(); ++attempt) {
    const std::int64_t last = std::ssize(values_) - 1;
    const Value& value = values_[attempt == 0 && !one_in(4) ? last : between(0, last)];
    if (value.exact || !wild) {
      return value;
    }
  }
  Shape shape{extent()};
  shape.push_back(extent());
  if (one_in(5)) {
    shape = {long_extent(), min(shape[0], Size(70))};
    std::swap(shape[0], shape[between(0, 1)]);
  } else if (one_in(4)) {
    shape.insert(shape.begin(), between(1, 3));
  }
  // Kernels take a size that varies as an argument, and know nothing of its factors.
  if (one_in(4)) {
    shape[0] = Size::varying(shape[0].value());
  }
  values_.push_back(input(dtype, shape));
  return values_.back();
}

Value Draft::describe(ValueId id, double bound, bool from_exact) const {
  return {id, bound, from_exact && bound <= largest_exact_integer(graph.dtype(id))};
}

Value Draft::clamped(const Value& value, double limit) {
  if (value.bound <= limit) {
    return value;
  }
  const ValueId below = b.map(MapOp::min, {value.id, b.constant_like(value.id, limit)});
  return {b.map(MapOp::max, {below, b.constant_like(value.id, -limit)}), limit, value.exact};
}

void Draft::keep(Value value) {
  values_.push_back(clamped(value, value.bound > largest_bound ? 100 : largest_bound));
}

ValueId Draft::as_output(const Value& value) {
  ValueId id = value.id;
  if (value.exact && one_in(5)) {
    // A float that no integer stands for has no defined cast to one.
    const DType to =
        wild ? DType::boolean : one_of({DType::boolean, DType::i32, DType::f8e4m3, DType::f8e5m2});
    id = to == DType::boolean ? b.map(MapOp::lt, {b.constant_like(id, 0.0), id})
                              : b.cast(clamped(value, 400).id, to);
  }
  if (one_in(4)) {
    const std::vector<int> order = permutation(b.rank(id));
    return b.store(b.permute(id, order));
  }
  return id;
}

ir::Graph Draft::finish() {
  const std::vector<std::vector<ir::NodeId>> users = users_of_values(graph);
  for (const Value& value : values_) {
    if (users[value.id].empty() || one_in(8)) {
      graph.outputs.push_back(as_output(value));
    }
  }
  return std::move(graph);
}

}  // namespace rabbet::random
