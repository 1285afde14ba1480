cmake_minimum_required(VERSION 3.18...3.30)
project(widemargin LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

option(WIDEMARGIN_WERROR "Treat warnings as errors" OFF)
option(WIDEMARGIN_SANITIZE "Build with the address and undefined-behaviour sanitisers" OFF)

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "The core uses compiler vector types. On Windows, build with clang-cl: set CMAKE_GENERATOR_TOOLSET=ClangCL")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Each instruction set gets a whole extension module of its own. In one shared module the linker could pick the
# AVX2 copy of an inline function for the baseline code.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  set(WIDEMARGIN_LEVELS "baseline;avx2;avx512" CACHE STRING "Instruction sets to build")
else()
  set(WIDEMARGIN_LEVELS "baseline" CACHE STRING "Instruction sets to build")
endif()
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_common -O3 -ffp-contract=fast -fno-math-errno)
set(warnings -Wall -Wextra)
if(MSVC)
  set(warnings /W4)
  list(TRANSFORM flags_common PREPEND "/clang:")
endif()

function(add_extension name)
  nanobind_add_module(${name} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN widemargin ${ARGN})
  target_compile_options(${name} PRIVATE ${flags_common} ${warnings})
  target_link_libraries(${name} PRIVATE Threads::Threads)
  if(WIDEMARGIN_WERROR)
    target_compile_options(${name} PRIVATE -Werror)
  endif()
  if(WIDEMARGIN_SANITIZE)
    target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(${name} PRIVATE -fsanitize=address,undefined)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION widemargin/native)
endfunction()

# What gains nothing from vectors is built once: the CPU query and the text parsers.
file(GLOB portable CONFIGURE_DEPENDS src/widemargin/native/portable/*.cpp)
add_extension(_portable ${portable})

file(GLOB sources CONFIGURE_DEPENDS src/widemargin/native/*.cpp)
foreach(level IN LISTS WIDEMARGIN_LEVELS)
  add_extension(_${level} ${sources})
  target_compile_options(_${level} PRIVATE ${flags_${level}})
  target_compile_definitions(_${level} PRIVATE WM_LEVEL=${level} WM_MODULE=_${level})
  target_precompile_headers(_${level} PRIVATE <nanobind/nanobind.h> <nanobind/ndarray.h> <algorithm> <chrono> <functional> <vector>)
endforeach()
