#include "driver/export/draft.h"

#include <fmt/format.h>

#include "driver/registry.h"
#include "package/instantiate.h"

namespace rabbet::driver {

Draft::Draft(const std::vector<SizeRange>& sizes, Options options, Host host)
    : options(std::move(options)),
      host(std::move(host)),
      compilation(target_context_for(this->options, this->host.threads, true), this->host),
      table(sizes) {}

std::string Draft::describe(const package::Sizes& sizes) const {
  package::Values values(stored.copies().size());
  package::evaluate(stored.copies(), sizes, values);
  std::vector<std::string> inputs;
  for (const package::Input& input : parts.index.inputs) {
    inputs.push_back(fmt::format("{} [{}]", input.name,
                                 fmt::join(package::values_of(input.shape, values), ", ")));
  }
  return fmt::format("{}", fmt::join(inputs, ", "));
}

}  // namespace rabbet::driver
