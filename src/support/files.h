// Whole files and private folders. Each function throws Error with the path and the cause.
#pragma once

#include <filesystem>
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

// Only its owner may read the file. It appears by rename, so a reader never sees a part of it.
// Missing folders are made.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// Makes the folder, and any missing above it, for this user alone. Throws if it is already there
// and belongs to somebody else, or lets others write.
void make_private_folder(const std::filesystem::path& folder);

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
