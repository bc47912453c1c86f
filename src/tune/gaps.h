// Fits a trial in the background into the gaps between the process's calls.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

namespace rabbet::tune {

// Long enough for the threads of the last call to have stopped spinning.
inline constexpr std::chrono::milliseconds shortest_gap{20};

// Thrown when calls leave no room for a trial, so that it gives its memory back. It is no
// std::exception, since nothing on its way is to take it for a failure.
struct NoGap {};

class Gaps {
 public:
  // `poll` is called while waiting, and may throw.
  explicit Gaps(std::function<void()> poll) : poll_(std::move(poll)) {}

  // Returns once there has been no call for a while. Throws NoGap.
  void wait();
  // Repeats `work` until no call has overlapped it. Throws NoGap.
  void run_alone(const std::function<void()>& work);

 private:
  bool is_in_gap() const;

  std::function<void()> poll_;
  std::optional<std::uint64_t> gap_;  // the idle mark of the last one
};

}  // namespace rabbet::tune
