// The exceptions that Rabbet throws.
#pragma once

#include <stdexcept>

namespace rabbet {

// Something the user can mend: a malformed graph, a bad option, a missing compiler.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A running program met an index outside its tensor.
class IndexError : public Error {
 public:
  using Error::Error;
};

// A running program divided an integer by zero.
class ZeroDivisionError : public Error {
 public:
  using Error::Error;
};

// A bug in Rabbet.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace rabbet
