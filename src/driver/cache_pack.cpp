// Carries the cache entries that one process has used to the cache of another machine.
#include <map>
#include <nlohmann/json.hpp>

#include "rabbet/cache.h"
#include "runtime/kernel_cache.h"
#include "runtime/kernel_files.h"
#include "support/cache_use.h"
#include "support/environment.h"
#include "support/fail.h"
#include "support/hash.h"
#include "tune/store.h"
#include "tune/target_context.h"
#include "tune/tuning_text.h"

namespace rabbet::cache {
namespace {

using Json = nlohmann::json;

struct Contents {
  std::map<std::string, std::string> kernels;  // by key
  std::vector<Tuning> tunings;
};

Contents parse(std::string_view pack) {
  Contents contents;
  try {
    const Json json = Json::from_cbor(pack);
    for (const auto& [key, code] : json.at("kernels").items()) {
      if (!runtime::is_kernel_key(key)) {
        fail("the pack of kernels is damaged: it has a malformed key");
      }
      contents.kernels[key].assign(code.get_binary().begin(), code.get_binary().end());
    }
    contents.tunings = tune::from_export(json.at("tunings").get<std::string>());
  } catch (const Json::exception& error) {
    fail("the pack of kernels is damaged: {}", error.what());
  }
  return contents;
}

}  // namespace

std::string pack_used() {
  const runtime::KernelCache kernel_cache(tune::kernel_folder(environment::cache_folder()));
  Json kernels = Json::object();
  for (const std::string& key : used_kernel_keys().all()) {
    if (const std::optional<std::string> code = kernel_cache.find(key)) {
      kernels[key] = Json::binary(std::vector<std::uint8_t>(code->begin(), code->end()));
    }
  }
  std::vector<Tuning> used;
  for (const std::string& key : used_tuning_keys().all()) {
    if (std::optional<Tuning> tuning = recall(key)) {
      used.push_back(*std::move(tuning));
    }
  }
  std::string bytes;
  Json::to_cbor({{"kernels", std::move(kernels)}, {"tunings", tune::to_export(used)}}, bytes);
  return content_hash({bytes}) + bytes;
}

void unpack(std::string_view pack) {
  const std::size_t checksum_length = content_hash({}).size();
  const std::string_view bytes = pack.substr(std::min(checksum_length, pack.size()));
  if (!pack.starts_with(content_hash({bytes}))) {
    fail("the pack of kernels is damaged: its checksum does not match");
  }
  const Contents contents = parse(bytes);
  const std::filesystem::path folder = environment::cache_folder();
  runtime::KernelCache kernel_cache(tune::kernel_folder(folder));
  for (const auto& [key, code] : contents.kernels) {
    kernel_cache.insert(key, code);
  }
  if (const std::optional<std::string>& warning = kernel_cache.warning()) {
    throw Error(*warning);
  }
  tune::TuningStore(tune::tuning_folder(folder)).insert(contents.tunings);
}

}  // namespace rabbet::cache
