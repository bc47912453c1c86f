# The native half of the Python package. `<build>/python` can be put on PYTHONPATH as it is.

execute_process(
  COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(rabbet_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(rabbet_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY
                                                                   "${CMAKE_CURRENT_BINARY_DIR}/rabbet")
set_property(TARGET rabbet_python PROPERTY BUILD_RPATH "$ORIGIN/lib") # see bundle.sh
target_include_directories(rabbet_python PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(rabbet_python PRIVATE $<LINK_ONLY:rabbet_driver>)
# PyTorch brings its own copies of fmt and others into the process.
target_link_options(rabbet_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)

if(SKBUILD)
  install(TARGETS rabbet_python LIBRARY DESTINATION rabbet COMPONENT python)
  return()
endif()

file(GLOB package CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" rabbet/*)
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/rabbet")
foreach(entry IN LISTS package)
  if(NOT entry MATCHES "__pycache__")
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${entry}" "${CMAKE_CURRENT_BINARY_DIR}/${entry}"
         SYMBOLIC)
  endif()
endforeach()

# What an installation would leave behind, so that torch.compile finds the back end by name.
set(metadata "${CMAKE_CURRENT_BINARY_DIR}/rabbet-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA"
     "Metadata-Version: 2.1\nName: rabbet\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt"
     "[torch_dynamo_backends]\nrabbet = rabbet.backend:compile_graph\n")
