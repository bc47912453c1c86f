// Tells work in the background whether any of the process's plans is running.
#pragma once

#include <cstdint>
#include <optional>

namespace rabbet::runtime {

// Lives for as long as a caller is being served.
class ActiveCall {
 public:
  ActiveCall();
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;
  ~ActiveCall();
};

// Nothing during a call. Two equal marks mean that there was no call between them.
std::optional<std::uint64_t> idle_mark();

}  // namespace rabbet::runtime
