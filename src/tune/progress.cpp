#include "tune/progress.h"

#include <fmt/core.h>
#include <unistd.h>

namespace rabbet::tune {
namespace {

constexpr double quiet_seconds = 2;
constexpr const char* clear_line = "\r\033[K";

}  // namespace

Progress::Progress(std::FILE* stream, Clock::time_point start) : stream_(stream), start_(start) {}

Progress::~Progress() {
  erase();
}

void Progress::set_activity(std::string activity) {
  activity_ = std::move(activity);
  refresh();
}

void Progress::refresh() {
  if (activity_.empty() || seconds() < quiet_seconds || isatty(fileno(stream_)) == 0) {
    return;
  }
  std::string line = fmt::format("rabbet: {} ({:.0f} s)", activity_, seconds());
  if (line != shown_) {
    write(clear_line + line);
    shown_ = std::move(line);
  }
}

void Progress::erase() {
  if (!shown_.empty()) {
    write(clear_line);
    shown_.clear();
  }
}

double Progress::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

void Progress::write(const std::string& text) const {
  static_cast<void>(std::fputs(text.c_str(), stream_));
  static_cast<void>(std::fflush(stream_));
}

}  // namespace rabbet::tune
