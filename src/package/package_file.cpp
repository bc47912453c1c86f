#include "package/package_file.h"

#include <sys/utsname.h>

#include <array>
#include <charconv>
#include <deque>

#include "package/cbor.h"
#include "support/convert_description.h"
#include "support/fail.h"
#include "support/hash.h"

namespace rabbet::package {
namespace {

constexpr const char* format_key = "rabbet_format";
constexpr const char* index_name = "rabbet/index";
constexpr const char* checksum_name = "rabbet/checksum";

std::string numbered(std::string_view kind, std::size_t number) {
  return fmt::format("rabbet/{}/{}", kind, number);
}

// Of the header and of each tensor before the checksum's own, which is the last.
std::string checksum_of(std::string_view header, std::span<const StoredTensor> tensors) {
  std::string checksum = content_hash({header});
  for (const StoredTensor& tensor : tensors.first(tensors.size() - 1)) {
    checksum = content_hash({checksum, tensor.bytes});
  }
  return checksum;
}

StoredTensor byte_tensor(std::string name, std::string_view bytes) {
  return {std::move(name), DType::u8, {std::ssize(bytes)}, bytes};
}

// The format allows no gap between tensors, so padding is a tensor too.
std::vector<StoredTensor> aligned(std::span<const StoredTensor> weights) {
  static constexpr std::array<char, file_alignment> zeros{};
  std::vector<StoredTensor> tensors;
  for (const StoredTensor& weight : weights) {
    tensors.push_back(weight);
    if (const std::size_t gap = -weight.bytes.size() % file_alignment; gap > 0) {
      tensors.push_back(byte_tensor(numbered("padding", tensors.size()), {zeros.data(), gap}));
    }
  }
  return tensors;
}

void check_format(const Metadata& metadata) {
  const auto stated = metadata.find(format_key);
  if (stated == metadata.end()) {
    fail("is not a package: it holds tensors, but no format of Rabbet's");
  }
  const std::string& text = stated->second;
  int format = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, format).ptr != end || format < 1) {
    fail("is damaged: its format is '{}'", text);
  }
  if (format > package_format) {
    fail("has format {}, and this Rabbet reads formats up to {}: it needs a newer release", format,
         package_format);
  }
}

}  // namespace

void write_package(const std::filesystem::path& path, const PackageParts& parts) {
  std::vector<StoredTensor> tensors = aligned(parts.weights);
  std::deque<std::string> encoded;
  const auto add = [&](std::string name, const auto& part) {
    encoded.push_back(to_cbor(to_description(part)));
    tensors.push_back(byte_tensor(std::move(name), encoded.back()));
  };
  add(index_name, parts.index);
  for (std::size_t i = 0; i < parts.schedules.size(); ++i) {
    add(numbered("schedule", i), parts.schedules[i]);
  }
  for (std::size_t i = 0; i < parts.regions.size(); ++i) {
    add(numbered("region", i), parts.regions[i]);
  }
  for (std::size_t i = 0; i < parts.kernels.size(); ++i) {
    tensors.push_back(byte_tensor(numbered("kernel", i), parts.kernels[i]));
  }
  const std::string as_long_as_a_checksum = content_hash({});
  tensors.push_back(byte_tensor(checksum_name, as_long_as_a_checksum));

  Metadata metadata = parts.metadata;
  metadata[format_key] = std::to_string(package_format);
  const std::string header = header_for(tensors, metadata);
  const std::string checksum = checksum_of(header, tensors);
  tensors.back().bytes = checksum;

  std::vector<std::string_view> pieces{header};
  for (const StoredTensor& tensor : tensors) {
    pieces.push_back(tensor.bytes);
  }
  write_file_durably(path, pieces);
}

std::string this_processor() {
  utsname names{};
  uname(&names);
  return static_cast<const char*>(names.machine);
}

PackageFile::PackageFile(const std::filesystem::path& path) : file_(path) {
  try {
    read();
  } catch (const Error& error) {
    fail("{} {}", path.native(), error.what());
  }
  index_ = from_description<Index>(from_cbor(bytes_of(index_name)));
}

void PackageFile::read() {
  const std::string_view bytes = file_.bytes();
  metadata_ = read_metadata(bytes);
  check_format(metadata_);
  const std::vector<StoredTensor> tensors = read_tensors(bytes);
  if (tensors.empty() || tensors.back().name != checksum_name) {
    fail("is damaged: it has no checksum");
  }
  const std::string_view header = bytes.substr(0, tensors.front().bytes.data() - bytes.data());
  if (checksum_of(header, tensors) != tensors.back().bytes) {
    fail("is damaged: its checksum does not match");
  }
  for (const StoredTensor& tensor : tensors) {
    tensors_.emplace(tensor.name, tensor.bytes);
  }
}

Schedule PackageFile::schedule(int number) const {
  return from_description<Schedule>(from_cbor(bytes_of(numbered("schedule", number))));
}

Region PackageFile::region(int number) const {
  return from_description<Region>(from_cbor(bytes_of(numbered("region", number))));
}

std::string_view PackageFile::kernel(int number) const {
  return bytes_of(numbered("kernel", number));
}

std::string_view PackageFile::bytes_of(const std::string& tensor) const {
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end()) {
    fail("the package is damaged: it lacks '{}'", tensor);
  }
  return found->second;
}

}  // namespace rabbet::package
