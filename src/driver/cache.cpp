#include "rabbet/cache.h"

#include "driver/registry.h"
#include "support/environment.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/log.h"
#include "tune/store.h"
#include "tune/tuning_text.h"

namespace rabbet::cache {
namespace {

tune::TuningStore store() {
  return tune::TuningStore(tune::tuning_folder(environment::cache_folder()));
}

}  // namespace

Summary show() {
  Summary summary{.folder = environment::cache_folder(), .tunings = std::ssize(tunings())};
  std::error_code error;
  for (const auto& file :
       std::filesystem::directory_iterator(tune::kernel_folder(summary.folder), error)) {
    if (const auto bytes = file.file_size(error); !error) {
      ++summary.kernels;
      summary.kernel_bytes += static_cast<std::int64_t>(bytes);
    }
  }
  return summary;
}

std::vector<Tuning> tunings() {
  return store().all();
}

std::int64_t export_tunings(const std::filesystem::path& file) {
  const std::vector<Tuning> all = tunings();
  write_file(file, tune::to_export(all));
  return std::ssize(all);
}

std::int64_t import_tunings(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  std::vector<Tuning> imported;
  try {
    imported = tune::from_export(text);
  } catch (const Error& error) {
    fail("{}: {}", file.native(), error.what());
  }
  store().insert(imported);
  driver::forget_workbenches();
  return std::ssize(imported);
}

// The folder may be one that the user keeps other things in, so only ours go.
void clear() {
  const std::filesystem::path folder = environment::cache_folder();
  driver::forget_workbenches();
  for (const auto& part : {tune::kernel_folder(folder), tune::tuning_folder(folder)}) {
    std::error_code error;
    std::filesystem::remove_all(part, error);
    if (error) {
      fail("cannot remove {}: {}", part.native(), error.message());
    }
  }
}

std::optional<Tuning> recall(const std::string& key) {
  try {
    return store().find(key);
  } catch (const Error& error) {
    print_warning(error.what());
    return std::nullopt;
  }
}

void remember(const Tuning& tuning) {
  try {
    store().insert({&tuning, 1});
  } catch (const Error& error) {
    print_warning(error.what());
  }
}

}  // namespace rabbet::cache
