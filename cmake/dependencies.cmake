# Finds all that the build needs, and names everything that is missing in one message.

set(missing "")
macro(rabbet_require package debian_name)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${debian_name})
  endif()
endmacro()

find_package(Threads REQUIRED)
rabbet_require(CLI11 libcli11-dev)
rabbet_require(fmt libfmt-dev)
rabbet_require(nlohmann_json nlohmann-json3-dev)
rabbet_require(OpenMP libomp-dev)
rabbet_require(SQLite3 libsqlite3-dev)

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  list(APPEND missing libxxhash-dev)
endif()

if(RABBET_PYTHON)
  rabbet_require(Python python3-dev 3.10 COMPONENTS Interpreter Development.Module)
endif()

if(RABBET_TESTS)
  rabbet_require(GTest "libgmock-dev libgtest-dev")
endif()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Some libraries that Rabbet is built with are missing. On Debian or Ubuntu:\n"
                      "  sudo apt install ${missing}\n"
                      "Elsewhere, install their equivalents and name the folder in CMAKE_PREFIX_PATH.")
endif()
