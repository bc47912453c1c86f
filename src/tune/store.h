// Tuning results in an SQLite database that many processes share.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rabbet/cache.h"

namespace rabbet::tune {

// Of the database and of exported files.
inline constexpr int store_format = 1;

// Each function connects anew, so a store may be used from any thread and after a fork. They throw
// Error if the database cannot be used; a corrupt one is removed first, so the next call succeeds.
class TuningStore {
 public:
  explicit TuningStore(const std::filesystem::path& folder);

  std::optional<cache::Tuning> find(const std::string& key) const;
  std::vector<cache::Tuning> all() const;

  // All or none. A full tuning is never replaced by one that is not.
  void insert(std::span<const cache::Tuning> tunings) const;

  // The database and its journal. Neither need exist.
  std::vector<std::filesystem::path> files() const;

 private:
  std::vector<cache::Tuning> select(const char* query, const std::string* key) const;

  std::filesystem::path path_;
};

}  // namespace rabbet::tune
