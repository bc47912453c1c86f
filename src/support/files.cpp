#include "support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <system_error>

#include "support/fail.h"

namespace rabbet {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, std::string_view name) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, name, cause);
}

// Creates a file named `path`, a dot and six characters, and returns its descriptor. The mode is
// given at creation because the umask cannot be read without changing it for every thread.
int open_draft(const std::filesystem::path& path, Access access, std::string& draft) {
  std::random_device random;
  int number = 0;
  do {
    draft = fmt::format("{}.{:06x}", path.native(), random() & 0xffffff);
    number = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  access == Access::owner_only ? 0600 : 0666);
  } while (number < 0 && errno == EEXIST);
  return number;
}

template <class Write>
void replace_file(const std::filesystem::path& path, Access access, const Write& write) {
  // Renaming would put a plain file in the place of a device or a pipe.
  if (std::error_code error; std::filesystem::is_other(path, error)) {
    fail("cannot write {}: it is not a regular file", path.native());
  }
  make_folders(path.parent_path(), access);
  std::string draft;
  const Descriptor file(open_draft(path, access, draft), path);
  try {
    write(file);
    if (std::rename(draft.c_str(), path.c_str()) != 0) {
      fail_with_errno("write", path.native());
    }
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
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

void write_file(const std::filesystem::path& path, std::string_view bytes, Access access) {
  replace_file(path, access, [&](const Descriptor& file) { file.write(bytes); });
}

void write_file_durably(const std::filesystem::path& path,
                        std::span<const std::string_view> pieces) {
  replace_file(path, Access::by_umask, [&](const Descriptor& file) {
    for (const std::string_view piece : pieces) {
      file.write(piece);
    }
    if (fsync(file.number()) != 0) {
      fail_with_errno("write", path.native());
    }
  });
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Opening a pipe would otherwise wait for its writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  struct stat status {};
  if (fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail("cannot read {}: it is not a regular file", path.native());
  }
  size_ = status.st_size;
  if (size_ > 0) {
    start_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file.number(), 0);
    if (start_ == MAP_FAILED) {
      fail_with_errno("map", path.native());
    }
  }
}

MappedFile::~MappedFile() {
  if (size_ > 0) {
    munmap(start_, size_);
  }
}

void make_folders(const std::filesystem::path& folder, Access access) {
  if (std::error_code ignored; folder.empty() || std::filesystem::exists(folder, ignored)) {
    return;
  }
  make_folders(folder.parent_path(), access);
  if (mkdir(folder.c_str(), access == Access::owner_only ? 0700 : 0777) != 0 && errno != EEXIST) {
    fail_with_errno("make the folder", folder.native());
  }
}

FolderLock::FolderLock(const std::filesystem::path& folder, Kind kind)
    : folder_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder) {
  TEMP_FAILURE_RETRY(flock(folder_.number(), kind == Kind::shared ? LOCK_SH : LOCK_EX));
}

// Closing alone would leave the lock with a child that was forked meanwhile.
FolderLock::~FolderLock() {
  flock(folder_.number(), LOCK_UN);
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
