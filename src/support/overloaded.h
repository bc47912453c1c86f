// Builds a visitor for std::visit from lambdas.
#pragma once

namespace rabbet {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace rabbet
