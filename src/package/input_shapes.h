// Checks the tensors of a call against what a package takes.
#pragma once

#include <vector>

#include "package/contents.h"

namespace rabbet::package {

std::vector<PackageInput> describe_inputs(const Index& index);

// The sizes that the inputs' shapes tell. Throws Error for a missing or unknown input, another
// dtype or rank, or an extent outside its range.
std::vector<std::int64_t> sizes_of(const Tensors& given, const Index& index,
                                   const std::vector<PackageInput>& described);

// Throws Error unless the tensor has this shape, which follows from the other tensors of its call.
void check_shape(const std::string& name, const Tensor& tensor,
                 const std::vector<std::int64_t>& shape);

}  // namespace rabbet::package
