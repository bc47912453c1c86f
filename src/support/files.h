// Whole files, folders and locks. Each function throws Error with the path and the cause.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace rabbet {

// Owns a file descriptor.
class Descriptor {
 public:
  // Takes the result of a call that opens `name`, and throws if that call failed.
  Descriptor(int number, std::string name);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  // From the present position to the end.
  std::string read() const;
  void write(std::string_view bytes) const;
  void rewind() const;

 private:
  int number_;
  std::string name_;
};

std::string read_file(const std::filesystem::path& path);

// Who may use a new file or folder.
enum class Access { by_umask, owner_only };

// The file appears by rename, so a reader never sees a part of it. Missing folders are made.
void write_file(const std::filesystem::path& path, std::string_view bytes,
                Access access = Access::by_umask);

// The same for a file that is made of several pieces, and must outlast a failure of the machine.
void write_file_durably(const std::filesystem::path& path,
                        std::span<const std::string_view> pieces);

// A whole file in memory, read-only and shared with other processes that map it.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

// Makes the folder and any that are missing above it.
void make_folders(const std::filesystem::path& folder, Access access);

// An advisory lock on a folder, among threads and processes. It waits for other holders. On a file
// system that has no such locks, it locks nothing.
class FolderLock {
 public:
  enum class Kind { shared, exclusive };

  FolderLock(const std::filesystem::path& folder, Kind kind);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  Descriptor folder_;
};

// A new private folder, removed with all that it holds when this is destroyed.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace rabbet
