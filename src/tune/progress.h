// One line on a terminal that says what slow work is going on.
#pragma once

#include <chrono>
#include <cstdio>
#include <string>

namespace rabbet::tune {

// Shows nothing for its first two seconds, nor if the stream is not a terminal.
class Progress {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Progress(std::FILE* stream = stderr, Clock::time_point start = Clock::now());
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void set_activity(std::string activity);
  void refresh();
  // Makes room for other output; the next refresh draws the line again.
  void erase();

  double seconds() const;

 private:
  void write(const std::string& text) const;

  std::FILE* stream_;
  Clock::time_point start_;
  std::string activity_;
  std::string shown_;
};

}  // namespace rabbet::tune
