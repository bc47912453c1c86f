cmake_minimum_required(VERSION 3.22)
project(gated_mlp LANGUAGES CXX)

find_package(rabbet 0.1 REQUIRED)

add_executable(gated_mlp gated_mlp.cpp)
target_link_libraries(gated_mlp PRIVATE rabbet::rabbet)
