# Makes each folder of src/ a library that can include only the folders it declares.
#
#   rabbet_layer(<folder> [USES <folder>...] [LINKS <library>...])

function(rabbet_layer_name folder result)
  string(REPLACE "/" "_" name "rabbet_${folder}")
  set(${result} ${name} PARENT_SCOPE)
endfunction()

function(rabbet_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LINKS")
  rabbet_layer_name(${folder} name)
  set(source_dir "${PROJECT_SOURCE_DIR}/src/${folder}")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${source_dir}/*.cpp")
  add_library(${name} STATIC ${sources})
  set_property(GLOBAL APPEND PROPERTY rabbet_layers ${name})

  # The include root holds a link to this folder alone, so src/ is on nobody's path.
  set(root "${PROJECT_BINARY_DIR}/layers/${name}")
  get_filename_component(parent "${root}/${folder}" DIRECTORY)
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${source_dir}" "${root}/${folder}" SYMBOLIC)
  target_include_directories(${name} PUBLIC "${root}" "${PROJECT_SOURCE_DIR}/include")

  foreach(used IN LISTS layer_USES)
    rabbet_layer_name(${used} used_name)
    target_link_libraries(${name} PUBLIC ${used_name})
  endforeach()
  target_link_libraries(${name} PUBLIC ${layer_LINKS})
endfunction()
