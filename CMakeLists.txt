cmake_minimum_required(VERSION 3.18...3.31)
project(feedline LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

option(FEEDLINE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(FEEDLINE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
endif()

file(GLOB kernels CONFIGURE_DEPENDS native/*.cpp native/elements/*.cpp native/example/*.cpp native/framing/*.cpp
     native/memory/*.cpp)
nanobind_add_module(_native NOMINSIZE ${kernels})
target_include_directories(_native PRIVATE native)
target_compile_options(_native PRIVATE -Wall -Wextra)
install(TARGETS _native LIBRARY DESTINATION feedline)

option(FEEDLINE_POSIX "Do without the system calls that only Linux has, to test the code that macOS runs" OFF)
if(FEEDLINE_POSIX)
  set_source_files_properties(native/memory/recycler.cpp native/framing/gather.cpp PROPERTIES COMPILE_DEFINITIONS
                              FEEDLINE_POSIX)
endif()

file(GLOB image_kernels CONFIGURE_DEPENDS native/image/*.cpp)
list(FILTER image_kernels EXCLUDE REGEX "/(jpeg|jpeg_takeover|huffman|scan)\\.cpp$")
nanobind_add_module(_image NOMINSIZE ${image_kernels})
# Fused multiply-adds would round filter weights differently from one processor to the next.
target_include_directories(_image PRIVATE native)
target_compile_options(_image PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno)
install(TARGETS _image LIBRARY DESTINATION feedline)

option(FEEDLINE_JPEG "Decode JPEG with libjpeg-turbo if it is found, and not with Pillow" ON)
if(FEEDLINE_JPEG)
  find_package(JPEG)
endif()
if(JPEG_FOUND)
  # Only libjpeg-turbo decodes regions.
  include(CheckCXXSymbolExists)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_symbol_exists(jpeg_crop_scanline "cstdio;jpeglib.h" JPEG_IS_TURBO)
endif()
if(JPEG_FOUND AND JPEG_IS_TURBO)
  target_sources(_image PRIVATE native/image/jpeg.cpp native/image/jpeg_takeover.cpp native/image/huffman.cpp
                                native/image/scan.cpp)
  target_compile_definitions(_image PRIVATE FEEDLINE_JPEG)
  target_link_libraries(_image PRIVATE JPEG::JPEG)
else()
  message(STATUS "Building without libjpeg-turbo: Pillow will decode JPEG")
endif()
