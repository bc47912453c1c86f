#include "runtime/activity.h"

#include <atomic>

namespace rabbet::runtime {
namespace {

std::atomic<std::uint64_t> calls_begun = 0;
std::atomic<std::uint64_t> calls_ended = 0;

}  // namespace

ActiveCall::ActiveCall() {
  ++calls_begun;
}

ActiveCall::~ActiveCall() {
  ++calls_ended;
}

std::optional<std::uint64_t> idle_mark() {
  const std::uint64_t ended = calls_ended;
  return calls_begun == ended ? std::optional(ended) : std::nullopt;
}

}  // namespace rabbet::runtime
