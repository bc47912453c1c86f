cmake_minimum_required(VERSION 3.22)
project(rabbet VERSION 0.1.0 LANGUAGES CXX)

option(RABBET_TESTS "Build the C++ tests" OFF)
option(RABBET_PYTHON "Build the Python package" OFF)
option(RABBET_FUZZ "Build the fuzzer of the text parser; needs Clang" OFF)
option(RABBET_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(RABBET_WERROR)
  add_compile_options(-Werror)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

rabbet_layer(support LINKS fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
rabbet_layer(ir USES support)
rabbet_layer(interpreter USES ir)
rabbet_layer(passes USES ir)
rabbet_layer(fusion USES ir)
rabbet_layer(emit USES ir)
rabbet_layer(runtime USES support)
rabbet_layer(package USES runtime LINKS nlohmann_json::nlohmann_json)
rabbet_layer(target USES fusion emit runtime)
rabbet_layer(tune USES interpreter target LINKS SQLite::SQLite3 nlohmann_json::nlohmann_json)
rabbet_layer(targets/cpu USES target LINKS OpenMP::OpenMP_CXX)
rabbet_layer(targets/cuda USES target)
rabbet_layer(targets/sycl USES target)
rabbet_layer(driver USES interpreter package passes tune targets/cpu targets/cuda targets/sycl)

set_property(SOURCE src/driver/inspect.cpp PROPERTY COMPILE_DEFINITIONS
                                                    RABBET_VERSION="${PROJECT_VERSION}")
target_include_directories(rabbet_support SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
target_compile_definitions(rabbet_tune PRIVATE RABBET_VERSION="${PROJECT_VERSION}")
target_include_directories(rabbet_targets_cpu PRIVATE kernels)
target_include_directories(rabbet_targets_cuda PRIVATE kernels)
target_include_directories(rabbet_targets_sycl PRIVATE kernels)

file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS kernels/*.h kernels/*.cuh)
set(embed_script "${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake")
add_custom_command(
  OUTPUT kernel_headers.cpp
  COMMAND "${CMAKE_COMMAND}" "-DKERNELS=${PROJECT_SOURCE_DIR}/kernels" -DOUTPUT=kernel_headers.cpp
          -P "${embed_script}"
  DEPENDS ${kernel_headers} "${embed_script}"
  VERBATIM)
target_sources(rabbet_runtime PRIVATE "${PROJECT_BINARY_DIR}/kernel_headers.cpp")

include(cmake/package.cmake)
add_subdirectory(cli)

if(RABBET_FUZZ)
  include(cmake/fuzz.cmake)
endif()

if(RABBET_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(scripts)
endif()

if(RABBET_PYTHON)
  add_subdirectory(python)
endif()
