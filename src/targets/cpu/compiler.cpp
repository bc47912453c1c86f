#include "targets/cpu/compiler.h"

#include <dlfcn.h>

#include <map>
#include <optional>

#include "runtime/header_files.h"
#include "runtime/kernel_cache.h"
#include "runtime/kernel_headers.h"
#include "support/command_line.h"
#include "support/environment.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "support/process.h"

namespace rabbet::cpu {
namespace {

constexpr std::size_t longest_message = 4000;

class SharedObject final : public target::Binary {
 public:
  // The file may be removed afterwards.
  SharedObject(const std::filesystem::path& file, const std::string& entry)
      : code_(read_file(file)), handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose) {
    entry_ = handle_ != nullptr ? dlsym(handle_.get(), entry.c_str()) : nullptr;
    if (entry_ == nullptr) {
      fail("cannot load a CPU kernel: {}. TMPDIR must name a folder that allows running programs",
           dlerror());
    }
  }

  void* entry() const { return entry_; }
  std::string_view code() const override { return code_; }

 private:
  std::string code_;
  std::unique_ptr<void, int (*)(void*)> handle_;
  void* entry_;
};

ProgramResult run_compiler(const std::vector<std::string>& command, std::string_view input = {}) {
  std::optional<ProgramResult> result = run_program(command, input);
  if (!result) {
    fail(
        "no C++ compiler: '{}' was not found, and CPU kernels are built with it. Install g++ 11 or "
        "clang 14 or later (on Debian or Ubuntu: apt install g++), or set CXX to one",
        command.front());
  }
  return std::move(*result);
}

// One distinct source.
struct Job {
  const target::Source* source;
  std::string key;
  std::string failure;
  std::shared_ptr<target::Binary> binary;
};

}  // namespace

void* entry_of(const target::Binary& binary) {
  return dynamic_cast<const SharedObject&>(binary).entry();
}

std::vector<std::shared_ptr<target::Binary>> open_shared_objects(
    std::span<const target::Code> codes) {
  const TemporaryFolder folder;
  std::vector<std::shared_ptr<target::Binary>> binaries;
  for (const target::Code& code : codes) {
    // The loader takes a path that it has seen for the object that it loaded from there.
    const std::filesystem::path file = folder.path() / (content_hash({code.bytes}) + ".so");
    write_file(file, code.bytes);
    binaries.push_back(std::make_shared<SharedObject>(file, code.entry));
  }
  return binaries;
}

Compiler::Compiler(const Machine& machine, std::string kernel_folder)
    : name_(environment::cxx_compiler()),
      command_(split_command(name_, "CXX")),
      flags_{"-std=c++20",
             "-O2",
             "-ffp-contract=off",
             "-fno-math-errno",
             "-fno-trapping-math",
             "-fno-strict-aliasing",
             "-fno-tree-vectorize",
             "-fno-tree-ter",
             "-fno-exceptions",
             "-fno-rtti",
             "-fno-stack-protector",
             "-fno-asynchronous-unwind-tables",
             "-w",
             "-pipe",
             "-fPIC",
             "-shared",
             "-nostdlib",
             "-x",
             "c++",
             "-",
             "-lm",
             "-lc"},
      kernel_folder_(std::move(kernel_folder)) {
#if defined(__x86_64__)
  // g++ 12 can misalign a small array of vectors in the red zone, and the kernel then crashes.
  flags_.emplace_back("-mno-red-zone");
#endif
  if (!machine.compiler_flag.empty()) {
    flags_.push_back(machine.compiler_flag);
  }
}

std::string compiler_version(const std::string& name) {
  const std::vector<std::string> words = split_command(name, "CXX");
  std::vector<std::string> command = words;
  command.emplace_back("--version");
  const ProgramResult version = run_compiler(command);
  if (version.status != 0) {
    fail("the C++ compiler '{}' does not work; set CXX to one that does. It said: {}", name,
         version.errors.substr(0, longest_message));
  }
  std::string text = version.output;
  for (const std::string& word : std::span(words).subspan(1)) {
    text += word + ' ';
  }
  return text;
}

std::string Compiler::present_or_noted_version() const {
  if (kernel_folder_.empty()) {
    return compiler_version(name_);
  }
  runtime::KernelCache cache(kernel_folder_);
  const std::string key = content_hash({"the compiler of CPU kernels"});
  const std::optional<std::string> noted = cache.find(key);
  try {
    std::string version = compiler_version(name_);
    if (version != noted) {
      cache.insert(key, version);
    }
    return version;
  } catch (const Error& error) {
    if (!noted) {
      throw;
    }
    absence_ = error.what();
    return *noted;
  }
}

const std::string& Compiler::identity() const {
  const std::lock_guard lock(identity_mutex_);
  if (identity_.empty()) {
    std::string text = present_or_noted_version();
    for (const std::string& flag : flags_) {
      text += flag + ' ';
    }
    for (const runtime::KernelHeader& header : runtime::kernel_headers("cpu")) {
      text += content_hash({header.path, header.text});
    }
    identity_ = content_hash({text});
  }
  return identity_;
}

std::string Compiler::cache_key(const target::Source& source) const {
  return content_hash({identity(), source.text});
}

std::vector<Refusable<std::shared_ptr<target::Binary>>> Compiler::compile(
    std::span<const target::Source> sources, runtime::KernelCache& cache,
    const std::function<void()>& poll) const {
  if (sources.empty()) {
    return {};
  }
  const TemporaryFolder folder;
  const auto file_of = [&](const Job& job) { return folder.path() / (job.key + ".so"); };

  std::map<std::string_view, Job> jobs;
  std::vector<Job*> missing;
  for (const target::Source& source : sources) {
    const auto [place, is_new] = jobs.try_emplace(source.text, Job{&source});
    if (!is_new) {
      continue;
    }
    Job& job = place->second;
    job.key = cache_key(source);
    if (const std::optional<std::string> found = cache.find(job.key)) {
      write_file(file_of(job), *found);
    } else {
      missing.push_back(&job);
    }
  }

  const auto build = [&](std::size_t index) {
    Job& job = *missing[index];
    std::vector<std::string> command = command_;
    command.insert(command.end(), {"-I", folder.path(), "-o", file_of(job)});
    command.insert(command.end(), flags_.begin(), flags_.end());
    const ProgramResult result = run_compiler(command, job.source->text);
    if (result.status == 0) {
      // A launcher may report success after an interrupt, so only what loads is kept.
      job.binary = std::make_shared<SharedObject>(file_of(job), job.source->entry);
      cache.insert(job.key, job.binary->code());
    } else {
      job.failure = fmt::format("{} could not compile {}: {}", name_, job.source->entry,
                                result.errors.substr(0, longest_message));
    }
  };
  if (!missing.empty()) {
    if (!absence_.empty()) {
      throw Error(absence_);
    }
    runtime::write_kernel_headers("cpu", folder.path());
    run_in_parallel(missing.size(), build, poll);
  }

  std::vector<Refusable<std::shared_ptr<target::Binary>>> binaries;
  for (const target::Source& source : sources) {
    Job& job = jobs.at(source.text);
    if (!job.failure.empty()) {
      binaries.emplace_back(Refused{job.failure});
      continue;
    }
    if (job.binary == nullptr) {
      job.binary = std::make_shared<SharedObject>(file_of(job), source.entry);
    }
    binaries.emplace_back(job.binary);
  }
  return binaries;
}

}  // namespace rabbet::cpu
