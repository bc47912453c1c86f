#include "target/target.h"

#include <array>

#include "support/fail.h"
#include "support/hash.h"

namespace rabbet::target {

std::string_view name_of(StepKind kind) {
  constexpr std::array<std::string_view, 4> names{"template", "loop", "library", "host"};
  return names[static_cast<std::size_t>(kind)];
}

std::vector<std::shared_ptr<Binary>> Target::open(std::span<const Code> /*codes*/) const {
  fail("this target has no packages");
}

std::string key_of(const Source& source) {
  return content_hash({source.entry, source.text});
}

}  // namespace rabbet::target
