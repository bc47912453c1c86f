# The `rabbet` command. It sees only the public headers, and carries the compiler within it.

find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rabbet_cli ${sources})
set_target_properties(rabbet_cli PROPERTIES OUTPUT_NAME rabbet)
target_include_directories(rabbet_cli PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(rabbet_cli PRIVATE $<LINK_ONLY:rabbet_driver> CLI11::CLI11 fmt::fmt
                                         nlohmann_json::nlohmann_json)

if(NOT SKBUILD)
  install(TARGETS rabbet_cli)
  return()
endif()

# In a Python environment, NVRTC and cuBLASLt are among PyTorch's packages.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(nvidia "$ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/nvidia")
set_property(TARGET rabbet_cli PROPERTY INSTALL_RPATH "${nvidia}/cu13/lib" "${nvidia}/cuda_nvrtc/lib"
                                        "${nvidia}/cublas/lib")
install(TARGETS rabbet_cli RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT python)
