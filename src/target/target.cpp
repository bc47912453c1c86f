#include "target/target.h"

#include <array>

namespace rabbet::target {

std::string_view name_of(StepKind kind) {
  constexpr std::array<std::string_view, 4> names{"template", "loop", "library", "host"};
  return names[static_cast<std::size_t>(kind)];
}

}  // namespace rabbet::target
