#include "rabbet/host_choices.h"

#include "driver/registry.h"
#include "rabbet/background.h"
#include "tune/host_tuner.h"

namespace rabbet {

std::vector<cache::Timing> rank_choices(const HostOperation& operation, const Options& options,
                                        const Host& host) {
  std::optional<background::Pause> pause;
  if (operation.may_measure) {
    pause.emplace();
  }
  tune::Compilation compilation(driver::target_context_for(options, host.threads), host,
                                operation.terminal);
  return tune::rank_host_choices(operation, options.tune, compilation);
}

}  // namespace rabbet
