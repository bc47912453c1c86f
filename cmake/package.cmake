# librabbet.so, made of every layer, and what find_package(rabbet) needs. Its users see none of
# Rabbet's own dependencies.
include(CMakePackageConfigHelpers)

get_property(layers GLOBAL PROPERTY rabbet_layers)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(rabbet SHARED ${objects})
add_library(rabbet::rabbet ALIAS rabbet)
set_target_properties(rabbet PROPERTIES VERSION ${PROJECT_VERSION} LINKER_LANGUAGE CXX
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_libraries(rabbet PRIVATE rabbet_driver)
target_compile_features(rabbet PUBLIC cxx_std_20)
target_include_directories(rabbet PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                                         "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/rabbet")
write_basic_package_version_file(rabbet-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS rabbet EXPORT rabbet)
install(DIRECTORY include/rabbet TYPE INCLUDE)
install(EXPORT rabbet FILE rabbet-config.cmake NAMESPACE rabbet:: DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/rabbet-config-version.cmake" DESTINATION "${package_dir}")
