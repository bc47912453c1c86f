#include "tune/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "support/parallel.h"
#include "tune/benchmark.h"
#include "tune/core_waits.h"
#include "tune/failure.h"

namespace rabbet::tune {
namespace {

using ChoiceList = std::vector<const TrialChoice*>;

constexpr BenchmarkLimits fast_limits{.most_rounds = 24, .seconds = 0.2};
constexpr BenchmarkLimits full_limits{.most_rounds = 60, .seconds = 2};

// Ends a benchmark in which this choice has failed to run.
struct FailedRun {
  const TrialChoice* choice;
  std::string reason;
};

std::string launch_failure(const Error& error) {
  return fmt::format("{}{}", failed::to_launch, error.what());
}

class Trial {
 public:
  Trial(Scratch& scratch, Ranking& ranking, Compilation& compilation)
      : scratch_(scratch), ranking_(ranking), compilation_(compilation) {}

  const ChoiceList& sound() const { return sound_; }

  void check(const ChoiceList& choices) {
    for (const TrialChoice* choice : choices) {
      compilation_.progress().set_detail("checking " + choice->name);
      compilation_.poll();
      if (Gaps* gaps = compilation_.gaps()) {
        gaps->wait();
      }
      std::string reason;
      try {
        reason = choice->check();
      } catch (const Error& error) {
        reason = launch_failure(error);
      }
      if (reason.empty()) {
        sound_.push_back(choice);
      } else {
        ranking_.reject(choice->name, reason);
      }
    }
  }

  void time(const BenchmarkLimits& limits) {
    compilation_.progress().set_detail("timing");
    timing_scratch_ =
        scratch_.allocate(static_cast<std::int64_t>(scratch_.device().timing_scratch_bytes()));
    // Threads that outnumber the cores wait for one another, and always will.
    waits_disturb_ = scratch_.device().is_synchronous() &&
                     scratch_.context().threads <= static_cast<int>(usable_cores());
    while (!sound_.empty()) {
      try {
        record(benchmark(
            static_cast<int>(sound_.size()), [&](int index) { return take_sample(*sound_[index]); },
            limits));
        return;
      } catch (const FailedRun& failure) {
        ranking_.reject(failure.choice->name, failure.reason);
        std::erase(sound_, failure.choice);
      }
    }
  }

 private:
  Sample take_sample(const TrialChoice& choice) {
    Gaps* gaps = compilation_.gaps();
    if (gaps == nullptr) {
      return run_once(choice);
    }
    Sample sample{};
    gaps->run_alone([&] { sample = run_once(choice); });
    return sample;
  }

  Sample run_once(const TrialChoice& choice) {
    compilation_.poll();
    try {
      if (waits_disturb_ && !short_choices_.contains(&choice)) {
        const Sample sample = time_with_waits(choice);
        if (sample.microseconds > shortest_disturbance) {
          return sample;
        }
        // Reading the waits slows a short run, whose disturbances stand out without them.
        short_choices_.insert(&choice);
      }
      return {device_time(choice.run)};
    } catch (const Error& error) {
      throw FailedRun{&choice, launch_failure(error)};
    }
  }

  double device_time(const std::function<void()>& work) const {
    return scratch_.device().time(work, timing_scratch_, scratch_.context());
  }

  // The waits are read once the device has emptied its caches, so that only the run's own count.
  // The device's time then includes the reading, and the run needs a clock of its own.
  Sample time_with_waits(const TrialChoice& choice) {
    std::chrono::duration<double, std::micro> time{};
    device_time([&] {
      waits_.take();
      const auto start = std::chrono::steady_clock::now();
      choice.run();
      time = std::chrono::steady_clock::now() - start;
    });
    return {time.count(), waits_.take()};
  }

  void record(const std::vector<Measurement>& measurements) {
    std::vector<std::pair<std::string, Measurement>> named;
    for (std::size_t index = 0; index < sound_.size(); ++index) {
      named.emplace_back(sound_[index]->name, measurements[index]);
    }
    ranking_.record(named);
    // A GPU may still be running a call that has returned, or work that is not Rabbet's.
    if (compilation_.gaps() != nullptr && !scratch_.device().is_synchronous()) {
      ranking_.keep_times_to_process();
    }
    compilation_.count_measured(static_cast<int>(named.size()));
  }

  Scratch& scratch_;
  Ranking& ranking_;
  Compilation& compilation_;
  ChoiceList sound_;  // the choices that have passed their check
  void* timing_scratch_ = nullptr;
  bool waits_disturb_ = false;  // whether a thread's wait for a core spoils a timing
  CoreWaits waits_;
  std::set<const TrialChoice*> short_choices_;
};

}  // namespace

std::vector<std::string> run_trial(std::span<const TrialChoice> choices, Tune effort,
                                   Scratch& scratch, Ranking& ranking, Compilation& compilation) {
  ChoiceList timed;
  ChoiceList untimed;
  for (const TrialChoice& choice : choices) {
    (ranking.is_timed(choice.name) ? timed : untimed).push_back(&choice);
  }

  Trial trial(scratch, ranking, compilation);
  trial.check(untimed);
  if (untimed.empty() || effort == Tune::off) {
    trial.check(timed);
  } else if (!trial.sound().empty()) {
    trial.check(timed);
    trial.time(effort == Tune::full ? full_limits : fast_limits);
  }

  std::vector<std::string> passed;
  for (const TrialChoice* choice : trial.sound()) {
    passed.push_back(choice->name);
  }
  return passed;
}

}  // namespace rabbet::tune
