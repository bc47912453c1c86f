#include "package/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "support/fail.h"
#include "support/files.h"

namespace rabbet::package {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "as the format's numbers are");

constexpr std::size_t length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;  // as the format has it
constexpr const char* metadata_key = "__metadata__";

constexpr std::array<std::pair<DType, std::string_view>, 12> dtype_names{{
    {DType::boolean, "BOOL"},
    {DType::u8, "U8"},
    {DType::i8, "I8"},
    {DType::i16, "I16"},
    {DType::i32, "I32"},
    {DType::i64, "I64"},
    {DType::f8e4m3, "F8_E4M3"},
    {DType::f8e5m2, "F8_E5M2"},
    {DType::f16, "F16"},
    {DType::bf16, "BF16"},
    {DType::f32, "F32"},
    {DType::f64, "F64"},
}};

using NamedDType = decltype(dtype_names)::value_type;

std::string_view header_of(std::string_view file) {
  if (file.size() <= length_bytes) {
    fail("is cut off: it has only {} bytes", file.size());
  }
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), length_bytes);
  if (length > longest_header || file[length_bytes] != '{') {
    fail("is damaged, or another kind of file: it does not start as safetensors do");
  }
  if (length > file.size() - length_bytes) {
    fail("is cut off: it has {} bytes, and its header alone takes {}", file.size(), length);
  }
  return file.substr(length_bytes, length);
}

template <class Read>
auto read_header(std::string_view file, const Read& read) {
  try {
    return read(Json::parse(header_of(file)));
  } catch (const Json::exception& error) {
    fail("is damaged: its header is not that of safetensors ({})", error.what());
  }
}

StoredTensor read_tensor(const std::string& name, const Json& entry, std::string_view data) {
  const auto dtype_name = entry.at("dtype").get<std::string>();
  const auto* dtype = std::ranges::find(dtype_names, dtype_name, &NamedDType::second);
  if (dtype == dtype_names.end()) {
    fail("holds '{}' as {}, which is not one of Rabbet's dtypes", name, dtype_name);
  }
  const auto shape = entry.at("shape").get<std::vector<std::int64_t>>();
  const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
  auto bytes = static_cast<double>(byte_size(dtype->first));
  for (const std::int64_t extent : shape) {
    bytes *= extent < 0 ? std::numeric_limits<double>::quiet_NaN() : static_cast<double>(extent);
  }
  if (begin > end || bytes != static_cast<double>(end - begin)) {
    fail("is damaged: the shape of '{}' does not match its bytes", name);
  }
  if (end > data.size()) {
    fail("is cut off: '{}' ends {} bytes past the end of the file", name, end - data.size());
  }
  return {name, dtype->first, shape, data.substr(begin, end - begin)};
}

}  // namespace

std::int64_t bytes_of(DType dtype, std::span<const std::int64_t> shape) {
  Size bytes = byte_size(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0) {
      fail("a tensor cannot have an extent of {}", extent);
    }
    bytes = bytes * extent;
  }
  return bytes.value();
}

StoredTensor as_stored(const std::string& name, const Tensor& tensor) {
  const auto bytes = static_cast<std::size_t>(bytes_of(tensor.dtype, tensor.shape));
  if (tensor.on_gpu || (tensor.data == nullptr && bytes > 0)) {
    fail("cannot write '{}': its data is not in the host's memory", name);
  }
  return {name, tensor.dtype, tensor.shape, {static_cast<const char*>(tensor.data.get()), bytes}};
}

std::string header_for(std::span<const StoredTensor> tensors, const Metadata& metadata) {
  Json header = Json::object();
  header[metadata_key] = metadata;
  std::size_t offset = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    if (header.contains(name)) {
      fail("cannot write a tensor named '{}': the name is taken", name);
    }
    header[name] = {{"dtype", std::ranges::find(dtype_names, dtype, &NamedDType::first)->second},
                    {"shape", shape},
                    {"data_offsets", {offset, offset + bytes.size()}}};
    offset += bytes.size();
  }
  std::string text(length_bytes, '\0');
  text += header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % file_alignment, ' ');
  const std::uint64_t length = text.size() - length_bytes;
  std::memcpy(text.data(), &length, length_bytes);
  return text;
}

Metadata read_metadata(std::string_view file) {
  return read_header(file,
                     [](const Json& header) { return header.value(metadata_key, Metadata()); });
}

std::vector<StoredTensor> read_tensors(std::string_view file) {
  const std::string_view data = file.substr(length_bytes + header_of(file).size());
  std::vector<StoredTensor> tensors;
  read_header(file, [&](const Json& header) {
    for (const auto& entry : header.items()) {
      if (entry.key() != metadata_key) {
        tensors.push_back(read_tensor(entry.key(), entry.value(), data));
      }
    }
  });
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.bytes.data(), tensor.bytes.size());
  });
  const char* next = data.data();
  for (const StoredTensor& tensor : tensors) {
    if (tensor.bytes.data() != next) {
      fail("is damaged: '{}' does not start where the tensor before it ends", tensor.name);
    }
    next += tensor.bytes.size();
  }
  if (next != data.data() + data.size()) {
    fail("is damaged: it goes on after its last tensor");
  }
  return tensors;
}

}  // namespace rabbet::package

namespace rabbet {

Tensor borrow(DType dtype, std::vector<std::int64_t> shape, const void* data, bool on_gpu) {
  return {dtype, std::move(shape), {std::shared_ptr<void>(), const_cast<void*>(data)}, on_gpu};
}

Tensors read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<MappedFile>(path);
  Tensors tensors;
  try {
    for (const auto& [name, dtype, shape, bytes] : package::read_tensors(file->bytes())) {
      tensors[name] = {dtype, shape, {file, const_cast<char*>(bytes.data())}};
    }
  } catch (const Error& error) {
    fail("{} {}", path.native(), error.what());
  }
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const Tensors& tensors) {
  std::vector<package::StoredTensor> stored;
  for (const auto& [name, tensor] : tensors) {
    stored.push_back(package::as_stored(name, tensor));
  }
  // With the widest first, each tensor starts at a multiple of its element's size.
  std::ranges::stable_sort(stored, std::greater(), [](const package::StoredTensor& tensor) {
    return byte_size(tensor.dtype);
  });
  const std::string header = package::header_for(stored, {});
  std::vector<std::string_view> pieces{header};
  for (const package::StoredTensor& tensor : stored) {
    pieces.push_back(tensor.bytes);
  }
  write_file_durably(path, pieces);
}

}  // namespace rabbet
