// The compiled kernels and tuning results that are kept from one process to the next.
// They lie in RABBET_CACHE_DIR, or by default in the XDG cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rabbet::cache {

struct Timing {
  std::string choice;
  std::optional<double> microseconds;
  std::string rejected;  // the reason, if it was
};

// What measuring found for one region on one device.
struct Tuning {
  std::string key;
  std::string device;
  std::string subject;          // what was tuned, for people to read
  bool full = false;            // every choice was tried
  std::vector<Timing> timings;  // the best first
};

struct Summary {
  std::filesystem::path folder;
  std::int64_t kernels = 0;
  std::int64_t kernel_bytes = 0;
  std::int64_t tunings = 0;
};

Summary show();
std::vector<Tuning> tunings();

// Write or read a file of tuning results, which holds no code. Both return how many results it has,
// and throw Error if it cannot be written or read. An import that fails changes nothing.
std::int64_t export_tunings(const std::filesystem::path& file);
std::int64_t import_tunings(const std::filesystem::path& file);

// The kernels and tuning results that this process has used, as bytes. Unlike exported tunings,
// they hold native code. `unpack` adds them to this machine's cache, and throws Error if they are
// damaged or cannot be kept.
std::string pack_used();
void unpack(std::string_view pack);

// Removes the kernels and the tuning results. Plans that have been made go on working.
void clear();

// Read and write one tuning result, for a host that measures on its own; rank_choices in
// rabbet/host_choices.h does the measuring too. The key must cover all that the result depends on.
// A cache that cannot be used costs a printed warning.
std::optional<Tuning> recall(const std::string& key);
void remember(const Tuning& tuning);

}  // namespace rabbet::cache
