// A map of bounded size that forgets what has gone unused the longest.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace rabbet {

// Safe to share between threads.
template <class Value>
class RecentMap {
 public:
  explicit RecentMap(std::size_t capacity) : capacity_(capacity) {}

  // Null if there is none.
  std::shared_ptr<const Value> find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = positions_.find(key);
    if (found == positions_.end()) {
      return nullptr;
    }
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  // Replaces what the key had.
  void insert(std::string key, std::shared_ptr<const Value> value) {
    Entries dropped;  // destroyed once the lock is free
    const std::lock_guard lock(mutex_);
    if (const auto found = positions_.find(key); found != positions_.end()) {
      drop(found->second, dropped);
    } else if (entries_.size() == capacity_) {
      drop(std::prev(entries_.end()), dropped);
    }
    entries_.emplace_front(std::move(key), std::move(value));
    positions_.emplace(entries_.front().first, entries_.begin());
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Value>>>;

  void drop(typename Entries::iterator entry, Entries& dropped) {
    positions_.erase(entry->first);
    dropped.splice(dropped.end(), entries_, entry);
  }

  std::size_t capacity_;
  std::mutex mutex_;
  Entries entries_;  // the most recently used first
  std::unordered_map<std::string_view, typename Entries::iterator> positions_;
};

}  // namespace rabbet
