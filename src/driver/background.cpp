// The thread exists only while there is work. It sleeps and looks again where it might wait on a
// condition variable, so that a fork finds none in use.
#include "driver/background.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/activity.h"
#include "support/affinity.h"
#include "support/log.h"
#include "tune/gaps.h"

namespace rabbet::driver {
namespace {

using Clock = std::chrono::steady_clock;

// About a tenth of a core that a caller also wants. With less, a fork or the exit would wait too
// long for a compiler on a busy machine.
constexpr int added_niceness = 10;
// After a trial has found no room between calls. It doubles each time.
constexpr std::chrono::seconds first_rest{1};
constexpr std::chrono::seconds longest_rest{64};

struct Dropped {};  // ends a piece of work

std::atomic<std::uint64_t> replaced_plans = 0;
thread_local int own_pauses = 0;

// The threads and compilers that this thread starts inherit all of it.
void step_back() {
  const auto self = static_cast<id_t>(gettid());
  setpriority(PRIO_PROCESS, self, getpriority(PRIO_PROCESS, self) + added_niceness);
  Affinity::of_process().apply_to_this_thread();
  sigset_t interrupt;  // Ctrl-C is meant for the caller
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
  pthread_setname_np(pthread_self(), "rabbet-tuner");
}

class Worker {
 public:
  // Never destroyed, since a caller may outlive the process's static objects.
  static Worker& instance() {
    static auto* const worker = new Worker;
    return *worker;
  }

  void add(const std::shared_ptr<Backlog>& backlog, Need need) {
    const std::lock_guard lock(mutex_);
    const auto is_it = [&](const auto& known) {
      return !known.owner_before(backlog) && !backlog.owner_before(known);
    };
    if (std::ranges::none_of(backlogs_, is_it)) {
      backlogs_.push_back(backlog);
    }
    if (need == Need::kernels) {
      has_urgent_work_ = true;
    }
    start();
  }

  void pause() {
    const std::lock_guard lock(mutex_);
    ++pauses_;
  }

  void resume() {
    const std::lock_guard lock(mutex_);
    --pauses_;
    start();
  }

  void pause_and_wait() {
    pause();
    while (is_running_) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  Worker() {
    pthread_atfork([] { instance().before_fork(); }, [] { instance().after_fork_in_parent(); },
                   [] { instance().after_fork_in_child(); });
  }

  // A child must not inherit a lock that the thread holds.
  void before_fork() {
    pause_and_wait();
    mutex_.lock();
  }

  void after_fork_in_parent() {
    mutex_.unlock();
    resume();
  }

  // A graph that the child calls brings its backlog again.
  void after_fork_in_child() {
    backlogs_.clear();
    pauses_ = own_pauses;
    mutex_.unlock();
  }

  // The mutex must be held.
  void start() {
    if (is_running_ || pauses_ > 0 || backlogs_.empty()) {
      return;
    }
    // Now that the compilers and libraries are loaded, this comes before their own handlers.
    if (!std::exchange(stops_at_exit_, true)) {
      static_cast<void>(std::atexit(background::stop));
    }
    try {
      std::thread([this] { run(); }).detach();
      is_running_ = true;
    } catch (const std::system_error& error) {
      log_message("the background thread did not start: {}", error.what());
    }
  }

  struct Job {
    std::shared_ptr<Backlog> backlog;
    Need need = Need::nothing;
  };

  // The most urgent one. If there is none, the thread must end.
  Job next_job() {
    const std::lock_guard lock(mutex_);
    has_urgent_work_ = false;
    Job job;
    std::erase_if(backlogs_, [&](const std::weak_ptr<Backlog>& known) {
      const std::shared_ptr<Backlog> backlog = known.lock();
      const Need need = backlog ? backlog->need() : Need::nothing;
      if (need > job.need && pauses_ == 0) {
        job = {backlog, need};
      }
      return need == Need::nothing;
    });
    is_running_ = job.need != Need::nothing;
    return job;
  }

  void run() {
    step_back();
    for (Job job = next_job(); job.backlog; job = next_job()) {
      if (job.need == Need::kernels || is_time_to_tune()) {
        carry_out(job);
      }
      job = {};
    }
  }

  bool is_time_to_tune() {
    if (!idle_since_ || idle_since_ != runtime::idle_mark() || Clock::now() < rests_until_) {
      idle_since_ = runtime::idle_mark();
      std::this_thread::sleep_for(tune::shortest_gap);
      return false;
    }
    return true;
  }

  // Each piece has a thread of its own, which takes its OpenMP team with it. While threads
  // outnumber cores, OpenMP lets none of them spin, and the callers' kernels start later.
  void carry_out(const Job& job) {
    const auto poll = [&] {
      const bool is_displaced = job.need == Need::tuning && has_urgent_work_;
      if (pauses_ > 0 || is_displaced || job.backlog.use_count() == 1) {
        throw Dropped();
      }
    };
    try {
      std::async(std::launch::async, [&] { job.backlog->work(job.need, poll); }).get();
      rest_ = first_rest;
    } catch (const Dropped&) {
      log_message("work in the background is put off");
    } catch (const tune::NoGap&) {
      log_message("calls leave no gap to tune in; trying again in {} s", rest_.count());
      rests_until_ = Clock::now() + rest_;
      rest_ = std::min(2 * rest_, longest_rest);
    } catch (const std::system_error&) {  // there is no thread to be had for now
      std::this_thread::sleep_for(first_rest);
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Backlog>> backlogs_;
  bool stops_at_exit_ = false;
  // These change only under the mutex.
  std::atomic<int> pauses_ = 0;
  std::atomic<bool> is_running_ = false;
  std::atomic<bool> has_urgent_work_ = false;

  // The thread's own.
  std::optional<std::uint64_t> idle_since_;
  Clock::time_point rests_until_;
  std::chrono::seconds rest_ = first_rest;
};

}  // namespace

void work_in_background(const std::shared_ptr<Backlog>& backlog, Need need) {
  Worker::instance().add(backlog, need);
}

void count_replaced_plan() {
  ++replaced_plans;
}

}  // namespace rabbet::driver

namespace rabbet::background {

Pause::Pause() {
  driver::Worker::instance().pause();
  ++driver::own_pauses;
}

Pause::~Pause() {
  --driver::own_pauses;
  driver::Worker::instance().resume();
}

void stop() {
  driver::Worker::instance().pause_and_wait();
}

void note_call() {
  const runtime::ActiveCall call;
}

std::uint64_t plans_replaced() {
  return driver::replaced_plans;
}

}  // namespace rabbet::background
