// One function for each subcommand. They print to the standard output, and throw Error.
#pragma once

#include "request.h"

namespace rabbet::cli {

ExitCode explain(const Request& request);
ExitCode opt(const Request& request);
ExitCode emit(const Request& request);
ExitCode run(const Request& request);
ExitCode bench(const Request& request);

// Whether `run` is given a package and not IR text.
bool names_package(const Request& request);
ExitCode run_package(const Request& request);

ExitCode cache_show(const Request& request);
ExitCode cache_export(const Request& request);
ExitCode cache_import(const Request& request);
ExitCode cache_clear(const Request& request);
ExitCode doctor(const Request& request);

}  // namespace rabbet::cli
