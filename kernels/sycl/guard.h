// Turns an exception into the result that sycl/calls.h asks for.
#pragma once

#include <cstdio>
#include <exception>

#include "sycl/calls.h"

namespace rabbet::sycl_calls {

template <class Body>
bool guard(Failure& failure, Body body) {
  try {
    body();
    return true;
  } catch (const std::exception& error) {
    std::snprintf(failure.text, sizeof failure.text, "%s", error.what());
    return false;
  }
}

}  // namespace rabbet::sycl_calls
