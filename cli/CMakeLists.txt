# The `rabbet` command. It sees only the public headers, and carries the compiler within it.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rabbet_cli ${sources})
set_target_properties(rabbet_cli PROPERTIES OUTPUT_NAME rabbet)
target_include_directories(rabbet_cli PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(rabbet_cli PRIVATE $<LINK_ONLY:rabbet_driver> CLI11::CLI11 fmt::fmt
                                         nlohmann_json::nlohmann_json)

if(SKBUILD)
  # python/rabbet_command starts it. PyTorch's OpenMP serves a machine that has none of its own.
  set_property(TARGET rabbet_cli PROPERTY INSTALL_RPATH "$ORIGIN/../torch/lib")
  install(TARGETS rabbet_cli RUNTIME DESTINATION rabbet_command COMPONENT python)
else()
  install(TARGETS rabbet_cli)
endif()
