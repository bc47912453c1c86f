// Passes a Size to and from Python.
#pragma once

#include "bindings.h"
#include "rabbet/size.h"

namespace rabbet::python {

// A fixed Size is an int in Python, so `extent == 1` there holds only if it does for every call.
struct VaryingSize {
  Size size;
};

}  // namespace rabbet::python

template <>
struct nanobind::detail::type_caster<rabbet::Size> {
  NB_TYPE_CASTER(rabbet::Size, const_name("int | VaryingSize"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (isinstance<rabbet::python::VaryingSize>(source)) {
      value = inst_ptr<rabbet::python::VaryingSize>(source)->size;
      return true;
    }
    std::int64_t fixed = 0;
    const bool fits = try_cast(source, fixed, false);
    value = fixed;
    return fits;
  }

  static handle from_cpp(const rabbet::Size& size, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    if (size.varies()) {
      return cast(rabbet::python::VaryingSize{size}).release();
    }
    return PyLong_FromLongLong(size.value());
  }
};
