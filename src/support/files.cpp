#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "support/fail.h"

namespace rabbet {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, std::string_view name) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, name, cause);
}

void make_missing_folders(const std::filesystem::path& folder) {
  if (folder.empty() || access(folder.c_str(), F_OK) == 0) {
    return;
  }
  make_missing_folders(folder.parent_path());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    fail_with_errno("make the folder", folder.native());
  }
}

}  // namespace

Descriptor::Descriptor(int number, std::string name) : number_(number), name_(std::move(name)) {
  if (number_ < 0) {
    fail_with_errno("open", name_);
  }
}

Descriptor::~Descriptor() {
  close(number_);
}

std::string Descriptor::read() const {
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(number_, block.data(), block.size()));
    if (count < 0) {
      fail_with_errno("read", name_);
    }
    if (count == 0) {
      return bytes;
    }
    bytes.append(block.data(), count);
  }
}

void Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(number_, bytes.data(), bytes.size()));
    if (count < 0) {
      fail_with_errno("write", name_);
    }
    bytes.remove_prefix(count);
  }
}

void Descriptor::rewind() const {
  lseek(number_, 0, SEEK_SET);
}

std::string read_file(const std::filesystem::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC), path).read();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  // Renaming would put a plain file in the place of a device or a pipe.
  if (std::error_code error; std::filesystem::is_other(path, error)) {
    fail("cannot write {}: it is not a regular file", path.native());
  }
  make_missing_folders(path.parent_path());
  std::string draft = path.native() + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC), path);
  try {
    file.write(bytes);
    if (std::rename(draft.c_str(), path.c_str()) != 0) {
      fail_with_errno("write", path.native());
    }
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

void make_private_folder(const std::filesystem::path& folder) {
  make_missing_folders(folder);
  struct stat status {};
  if (stat(folder.c_str(), &status) != 0) {
    fail_with_errno("use the folder", folder.native());
  }
  if (status.st_uid != geteuid()) {
    fail("{} belongs to another user", folder.native());
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail("other users can write to {}", folder.native());
  }
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "rabbet-XXXXXX";
  if (error) {
    fail("cannot use the folder for temporary files: {}; set TMPDIR to one that exists",
         error.message());
  }
  if (mkdtemp(name.data()) == nullptr) {
    fail_with_errno("make the folder", name);
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace rabbet
