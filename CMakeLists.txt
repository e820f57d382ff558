cmake_minimum_required(VERSION 3.18...3.31)
project(feedline LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB kernels CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE ${kernels})
target_compile_options(_native PRIVATE -Wall -Wextra)
install(TARGETS _native LIBRARY DESTINATION feedline)
