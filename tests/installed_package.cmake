# Installs the build in a new prefix, then builds and runs the C++ examples and the manual's against
# that alone.
set(prefix "${SCRATCH}/prefix")
file(REMOVE_RECURSE "${SCRATCH}")
set(ENV{RABBET_CACHE_DIR} "${SCRATCH}/cache")

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(build source program)
  set(build "${SCRATCH}/${program}")
  run("${CMAKE_COMMAND}" -S "${source}" -B "${build}" "-DCMAKE_PREFIX_PATH=${prefix}"
      "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CXX_FLAGS=${FLAGS}")
  run("${CMAKE_COMMAND}" --build "${build}")
endfunction()

function(build_and_run source program)
  build("${source}" ${program})
  run("${SCRATCH}/${program}/${program}")
endfunction()

# All the blocks of docs/cpp.md in one language, joined.
function(read_examples language result)
  file(READ "${SOURCE}/docs/cpp.md" page)
  string(REGEX MATCHALL "```${language}\n[^`]*" blocks "${page}")
  string(REGEX REPLACE ";?```${language}\n" "" code "${blocks}")
  set(${result} "${code}" PARENT_SCOPE)
endfunction()

run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${prefix}")
run("${prefix}/bin/rabbet" --version)
build_and_run("${SOURCE}/examples/gated_mlp" gated_mlp)
build("${SOURCE}/examples/embed" embed) # running it takes a published model

read_examples(cmake project)
read_examples(cpp code)
string(REGEX REPLACE "^((#include [^\n]*\n+)+)" "\\1int main() {\n" code "${code}")
file(WRITE "${SCRATCH}/manual/CMakeLists.txt" "${project}")
file(WRITE "${SCRATCH}/manual/app.cpp" "${code}}\n")
build_and_run("${SCRATCH}/manual" app)
