# The text parser under libFuzzer, in a build of its own with Clang. The target `fuzz` runs it.
set(RABBET_FUZZ_SECONDS 60 CACHE STRING "How long the target `fuzz` runs")

set(sanitizers address,undefined)
foreach(layer IN ITEMS rabbet_support rabbet_ir)
  target_compile_options(${layer} PUBLIC -fsanitize=fuzzer-no-link,${sanitizers}
                                         -fno-sanitize-recover=all)
endforeach()

add_executable(text_fuzzer tests/fuzz/text_fuzzer.cpp)
target_link_libraries(text_fuzzer PRIVATE rabbet_ir)
target_link_options(text_fuzzer PRIVATE -fsanitize=fuzzer,${sanitizers})

file(GLOB seeds examples/*.rabbet tests/fuzz/*.rabbet)
file(COPY ${seeds} DESTINATION "${PROJECT_BINARY_DIR}/corpus")
add_custom_target(
  fuzz
  COMMAND text_fuzzer -max_total_time=${RABBET_FUZZ_SECONDS} -timeout=5 corpus
  USES_TERMINAL)
