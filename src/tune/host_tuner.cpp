#include "tune/host_tuner.h"

#include <fmt/core.h>

#include <algorithm>

#include "tune/failure.h"
#include "tune/trial.h"

namespace rabbet::tune {
namespace {

std::string verdict_lead() {
  return fmt::format("{}: ", failed::to_agree);
}

// The host's own words, without those that the ranking knows the kind of failure by.
std::string as_the_host_said(const std::string& reason) {
  for (const std::string& lead : {verdict_lead(), std::string(failed::to_launch)}) {
    if (reason.starts_with(lead)) {
      return reason.substr(lead.size());
    }
  }
  return reason;
}

bool must_measure(const Ranking& ranking) {
  return ranking.timings().empty() ||
         std::ranges::any_of(ranking.timings(), [&](const cache::Timing& timing) {
           return ranking.is_open(timing.choice);
         });
}

// Leaves out those that are known to be wrong.
std::vector<TrialChoice> trial_choices(const HostOperation& operation, const Ranking& ranking) {
  std::vector<TrialChoice> choices;
  for (const HostChoice& choice : operation.prepare()) {
    const cache::Timing* timing = ranking.find(choice.name);
    if (timing == nullptr || timing->rejected.empty()) {
      const auto check = [check = choice.check] {
        const std::string verdict = check();
        return verdict.empty() ? verdict : verdict_lead() + verdict;
      };
      choices.push_back({choice.name, check, choice.run});
    }
  }
  return choices;
}

// False if there is no room to.
bool measure(const HostOperation& operation, Tune effort, Ranking& ranking,
             Compilation& compilation) {
  compilation.progress().set_activity("tuning " + operation.name);
  const std::vector<TrialChoice> choices = trial_choices(operation, ranking);
  try {
    Scratch scratch(compilation);
    run_trial(choices, effort, scratch, ranking, compilation);
  } catch (const CannotTry& error) {
    compilation.warn(fmt::format("{} is not tuned: {}", operation.name, error.what()));
    return false;
  }
  ranking.save();
  for (const TrialChoice& choice : choices) {
    const std::string& reason = ranking.find(choice.name)->rejected;
    if (operation.warns_of_rejections && !reason.empty() && ranking.is_news(choice.name, reason)) {
      compilation.warn(fmt::format("{}: choice {} is rejected: {}", operation.name, choice.name,
                                   as_the_host_said(reason)));
    }
  }
  return true;
}

}  // namespace

std::vector<cache::Timing> rank_host_choices(const HostOperation& operation, Tune effort,
                                             Compilation& compilation) {
  const std::shared_ptr<const runtime::Device> device = compilation.device();
  if (effort == Tune::off || !device) {
    return {};
  }
  const std::shared_ptr<void> active = device->activate();
  Ranking ranking({operation.key, operation.device, operation.name, true}, compilation);
  const bool can_measure =
      operation.may_measure && !device->is_capturing(compilation.host().stream);
  const bool is_complete =
      !must_measure(ranking) || (can_measure && measure(operation, effort, ranking, compilation));

  std::vector<cache::Timing> timings;
  for (const cache::Timing& timing : ranking.timings()) {
    if (!ranking.is_open(timing.choice)) {
      timings.push_back({timing.choice, timing.microseconds, as_the_host_said(timing.rejected)});
    }
  }
  const bool has_winner = !timings.empty() && timings.front().microseconds;
  return is_complete || has_winner ? timings : std::vector<cache::Timing>();
}

}  // namespace rabbet::tune
