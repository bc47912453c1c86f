#include "package/input_shapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "package/instantiate.h"
#include "support/fail.h"

namespace rabbet::package {
namespace {

// Such as "i64[1..64, 384]".
std::string type_text(const PackageInput& input) {
  std::vector<std::string> extents;
  for (const auto& [least, most] : input.shape) {
    extents.push_back(least == most ? std::to_string(least) : fmt::format("{}..{}", least, most));
  }
  return fmt::format("{}[{}]", name_of(input.dtype), fmt::join(extents, ", "));
}

std::string names_of(const std::vector<PackageInput>& inputs) {
  std::string names;
  for (const PackageInput& input : inputs) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name);
  }
  return names.empty() ? "none" : names;
}

void check_input(const Tensor& tensor, const PackageInput& input) {
  const auto refuse = [&](std::string_view fault) {
    fail("the input '{}' {}: it is {}[{}], and the package takes {}", input.name, fault,
         name_of(tensor.dtype), fmt::join(tensor.shape, ", "), type_text(input));
  };
  if (tensor.dtype != input.dtype) {
    refuse("has the wrong dtype");
  }
  if (tensor.shape.size() != input.shape.size()) {
    refuse("has the wrong number of axes");
  }
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (tensor.shape[axis] < input.shape[axis].least ||
        tensor.shape[axis] > input.shape[axis].most) {
      refuse(fmt::format("is out of range along axis {}", axis));
    }
  }
}

}  // namespace

// Each extent grows with one size, so its ends lie at the ends of the ranges.
std::vector<PackageInput> describe_inputs(const Index& index) {
  std::vector<std::int64_t> least;
  std::vector<std::int64_t> most;
  for (const DynamicSize& size : index.sizes) {
    least.push_back(size.range.least);
    most.push_back(size.range.most);
  }
  const Values at_least = values_at(index, least);
  const Values at_most = values_at(index, most);
  std::vector<PackageInput> described;
  for (const Input& input : index.inputs) {
    described.push_back({input.name, input.dtype});
    for (const FormulaId extent : input.shape) {
      described.back().shape.push_back({at_least.at(extent), at_most.at(extent)});
    }
  }
  return described;
}

std::vector<std::int64_t> sizes_of(const Tensors& given, const Index& index,
                                   const std::vector<PackageInput>& described) {
  for (const auto& [name, tensor] : given) {
    const auto input = std::ranges::find(described, name, &PackageInput::name);
    if (input == described.end()) {
      fail("the package has no input '{}'; it has {}", name, names_of(described));
    }
    check_input(tensor, *input);
  }
  for (const PackageInput& input : described) {
    if (!given.contains(input.name)) {
      fail("the input '{}' is missing; the package takes {}", input.name, names_of(described));
    }
  }
  std::vector<std::int64_t> sizes;
  for (const auto& [range, input, axis, scale, offset] : index.sizes) {
    const std::string& name = described.at(input).name;
    const std::int64_t extent = given.at(name).shape.at(axis);
    if ((extent - offset) % scale != 0) {
      fail("the input '{}' has {} along axis {}, where the package takes steps of {} from {}", name,
           extent, axis, scale, range.least * scale + offset);
    }
    sizes.push_back((extent - offset) / scale);
  }
  return sizes;
}

void check_shape(const std::string& name, const Tensor& tensor,
                 const std::vector<std::int64_t>& shape) {
  if (tensor.shape != shape) {
    fail("'{}' has the shape [{}], but must have [{}] to go with the inputs", name,
         fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
}

}  // namespace rabbet::package
