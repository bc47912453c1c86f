#include "request.h"

#include <CLI/CLI.hpp>
#include <cstdio>

#include "commands.h"
#include "rabbet/error.h"
#include "rabbet/inspect.h"

namespace rabbet::cli {
namespace {

class Grammar {
 public:
  Grammar(CLI::App& app, Request& request) : app_(app), request_(request) {}

  void define() {
    app_.set_version_flag("--version", "rabbet " + std::string(version()));
    app_.require_subcommand(0, 1);  // with a least of 1, a misspelt one would not be named
    app_.fallthrough();
    app_.add_flag("--json", request_.json, "Print JSON");
    app_.add_option("--library-folder", request_.options.library_folders,
                    "Also search here for NVRTC, cuBLASLt, oneDNN and SYCL CUTLASS")
        ->allow_extra_args(false);
    // From python/rabbet_command. These are searched after the user's, and --help leaves them out.
    app_.add_option("--package-folder", request_.package_folders)
        ->allow_extra_args(false)
        ->group("");
    define_graph_commands();
    define_cache_commands();
    command(app_, "doctor", "List the devices, compilers and libraries found", doctor);
  }

 private:
  using Command = ExitCode (*)(const Request&);

  void define_graph_commands() {
    planning_command("explain", "Compile a graph and print its plan", explain)
        .add_option("--html", request_.html_file, "Also write the plan as a page");

    graph_command("opt", "Run passes and print the IR", opt)
        .add_option("-p,--passes", request_.passes, "Which, in order; the default is all")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::IsMember(pass_names()));

    planning_command("emit", "Print the generated source of a graph's kernels", emit);

    CLI::App& runs = planning_command("run", "Run a package, or a graph on random inputs", run);
    CLI::Option* check = runs.add_flag("--check", request_.check, "Compare with the interpreter");
    runs.add_option("--tolerance", request_.tolerance, "The relative error that --check allows")
        ->check(CLI::NonNegativeNumber)
        ->needs(check);
    runs.add_option("--seed", request_.seed, "Of the inputs");
    define_package_options(runs);

    planning_command("bench", "Time a graph", bench)
        .add_option("--runs", request_.runs, "How many to time")
        ->check(CLI::Range(1, 1000000))
        ->capture_default_str();
  }

  void define_package_options(CLI::App& runs) {
    runs.get_option("file")->description("A package, or IR text; - is the standard input");
    const std::vector<CLI::Option*> graph_options = runs.get_options();
    runs.parse_complete_callback([&request = request_, graph_options] {
      for (const CLI::Option* option : graph_options) {
        if (option->nonpositional() && option->count() > 0) {
          request.graph_option = option->get_name();
        }
      }
    });
    runs.add_option("--inputs", request_.inputs_file, "A package's inputs, as safetensors");
    runs.add_option("--outputs", request_.outputs_file, "Where to write a package's outputs");
  }

  void define_cache_commands() {
    CLI::App& cache = *app_.add_subcommand("cache", "Show, move or clear kernels and timings");
    cache.require_subcommand(1);
    command(cache, "show", "Say where the cache is and what it holds", cache_show);
    command(cache, "export", "Write the tuning results to one file", cache_export)
        .add_option("file", request_.file)
        ->required();
    command(cache, "import", "Add an exported file to the cache", cache_import)
        .add_option("file", request_.file)
        ->required();
    command(cache, "clear", "Empty the cache", cache_clear);
  }

  CLI::App& command(CLI::App& parent, const char* name, const char* description, Command action) {
    CLI::App* added = parent.add_subcommand(name, description);
    return *added->callback([&request = request_, action] { request.command = action; });
  }

  CLI::App& graph_command(const char* name, const char* description, Command action) {
    CLI::App& added = command(app_, name, description, action);
    added.add_option("file", request_.file, "IR text; - is the standard input")->required();
    added.add_option("--size", request_.sizes, "A size variable's value, in place of its example")
        ->type_name("NAME=N")
        ->allow_extra_args(false);
    option(added, "--sibling-limit", "sibling_limit", "N", "Most products in one group (4)");
    return added;
  }

  CLI::App& planning_command(const char* name, const char* description, Command action) {
    CLI::App& added = graph_command(name, description, action);
    option(added, "--target", "target", "NAME",
           "cpu (default), cuda, sycl; cuda:sm_90a or sycl:bmg with no GPU");
    option(added, "--tune", "tune", "MODE", "off, fast (default) or full");
    option(added, "--choices", "choices", "KIND", "all (default), template or library");
    added.add_flag("--strict", request_.options.strict, "Refuse operations left to the host");
    added.add_flag("--allow-tf32", request_.options.allow_tf32, "Let f32 products use TF32");
    return added;
  }

  void option(CLI::App& to, const char* flag, const char* name, const char* type,
              const char* description) {
    const auto set = [&options = request_.options, name](const std::string& value) {
      try {
        options.set(name, value);
      } catch (const Error& error) {
        throw CLI::ValidationError(error.what());
      }
    };
    to.add_option_function<std::string>(flag, set, description)->type_name(type);
  }

  CLI::App& app_;
  Request& request_;
};

}  // namespace

std::variant<Request, ExitCode> read_command_line(int count, char** arguments) {
  Request request;
  CLI::App app("Compiles, runs and explains tensor programs written as IR text, and runs packages.",
               "rabbet");
  Grammar(app, request).define();
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitCode::success : ExitCode::usage;
  }
  if (request.command == nullptr) {
    std::fputs(app.help().c_str(), stderr);
    return ExitCode::usage;
  }
  std::vector<std::string>& folders = request.options.library_folders;
  folders.insert(folders.end(), request.package_folders.begin(), request.package_folders.end());
  return request;
}

}  // namespace rabbet::cli
