// A target, with all that has been built and learnt for it in this process.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>

#include "rabbet/cache.h"
#include "support/recent_map.h"
#include "target/target.h"
#include "tune/decision.h"
#include "tune/track_record.h"

namespace rabbet::tune {

std::filesystem::path kernel_folder(const std::filesystem::path& cache_folder);
std::filesystem::path tuning_folder(const std::filesystem::path& cache_folder);

// A tuning as this process knows it, with the accidents and disturbed times that the store omits.
struct KnownTuning {
  cache::Tuning tuning;
  std::set<std::string> disturbed;  // the choices whose times were
  int attempts = 0;                 // how often this process has left one of its choices open
};

// Safe to share between threads. No lock is held while compiling or calling the host.
class TargetContext {
 public:
  // `name` is the target's folder under kernels/.
  TargetContext(std::string name, target::TargetOptions options,
                std::unique_ptr<target::Target> target, std::filesystem::path cache_folder);

  const target::Target& target() const { return *target_; }
  const target::TargetOptions& options() const { return options_; }
  const std::filesystem::path& cache_folder() const { return cache_folder_; }

  // Covers all that a timing depends on besides the region. Needs a device.
  const std::string& tuning_identity();

  // Binaries are never dropped, since a captured graph may launch one long after its plan is gone.
  std::shared_ptr<target::Binary> find_binary(const std::string& key);
  void keep_binary(const std::string& key, std::shared_ptr<target::Binary> binary);

  // By region and settings.
  RecentMap<Decision>& decisions() { return decisions_; }
  // The winner of each bucket, which a new size in it takes without listing the other choices.
  RecentMap<Decision>& precedents() { return precedents_; }
  // The same for a bucket that has no lasting winner yet.
  RecentMap<Decision>& stand_ins() { return stand_ins_; }
  // By region, whatever its varying sizes are.
  RecentMap<TrackRecord>& track_records() { return track_records_; }
  // A cache of the store, which also serves while the store cannot be written.
  RecentMap<KnownTuning>& tunings() { return tunings_; }

 private:
  std::string name_;
  target::TargetOptions options_;
  std::unique_ptr<target::Target> target_;
  std::filesystem::path cache_folder_;

  std::mutex mutex_;
  std::string tuning_identity_;
  std::unordered_map<std::string, std::shared_ptr<target::Binary>> binaries_;
  RecentMap<Decision> decisions_;
  RecentMap<Decision> precedents_;
  RecentMap<Decision> stand_ins_;
  RecentMap<TrackRecord> track_records_;
  RecentMap<KnownTuning> tunings_;
};

}  // namespace rabbet::tune
