cmake_minimum_required(VERSION 3.18...3.30)

# Visual Studio's own compiler lacks the vector types that the core is written in, so its clang-cl is chosen.
if(CMAKE_HOST_WIN32)
  # pip shows this only when the build fails.
  message(NOTICE "widemargin is built by Visual Studio's clang-cl. If no compiler or toolset is found below, open the Visual \
Studio Installer, choose \"Desktop development with C++\", tick \"C++ Clang tools for Windows\", and run pip again.")
  if(CMAKE_GENERATOR MATCHES "^Visual Studio" AND NOT CMAKE_GENERATOR_TOOLSET)
    set(CMAKE_GENERATOR_TOOLSET ClangCL)
  elseif(NOT CMAKE_GENERATOR MATCHES "^Visual Studio" AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
    set(CMAKE_CXX_COMPILER clang-cl)
  endif()
endif()

project(widemargin LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

set(WIDEMARGIN_LEVELS all CACHE STRING "Instruction sets to build: all, native (this CPU's best), or a list")
option(WIDEMARGIN_WERROR "Turn warnings on, and treat them as errors" OFF)
option(WIDEMARGIN_SANITIZE "Build with the address and undefined-behaviour sanitisers" OFF)

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "Visual Studio's own compiler cannot build widemargin. Unset CXX and CMAKE_GENERATOR_TOOLSET to get clang-cl.")
elseif(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "On Windows, g++ does not align AVX vectors on the stack, and the core would crash. Use clang or clang-cl.")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Each instruction set gets a whole extension module of its own. In one shared module the linker could pick the
# AVX2 copy of an inline function for the baseline code.
set(levels ${WIDEMARGIN_LEVELS})
if(levels MATCHES "^(all|native)$")
  set(levels baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
    list(APPEND levels avx2 avx512)
    if(WIDEMARGIN_LEVELS STREQUAL "native")
      file(WRITE ${CMAKE_BINARY_DIR}/cpu_level.cpp "#include \"cpu_level.hpp\"\nint main() { return cpu_level(); }\n")
      try_run(best compiled ${CMAKE_BINARY_DIR} ${CMAKE_BINARY_DIR}/cpu_level.cpp
        CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${CMAKE_SOURCE_DIR}/src/widemargin/native/runtime")
      list(GET levels ${best} levels)
    endif()
  endif()
endif()
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_common -O3 -ffp-contract=fast -fno-math-errno)
set(warnings -Wall -Wextra)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(--param=ggc-min-heapsize=600000)  # in kB: g++ collects its garbage less often
  list(APPEND flags_common -Wno-psabi)  # on Arm64, notes on how g++ 9 passed pairs of doubles
endif()
if(WIN32)
  # Without this, the first lock of a std::mutex crashes in a process that has loaded an older msvcp140.dll.
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
endif()
if(MSVC)
  set(warnings /W4)
  list(TRANSFORM flags_common PREPEND "/clang:")
endif()
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  list(APPEND warnings -Wno-bitwise-instead-of-logical)  # inner loops join conditions with &, to avoid a branch
endif()

# On Linux, a package such as onnxruntime can make libstdc++ global. A module that shared libc++ would then get half of its
# exception handling from each, and crash at its first error. So it takes a private libc++.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(_LIBCPP_VERSION cstddef uses_libcxx)
  if(uses_libcxx)
    add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL)
  endif()
endif()

function(add_extension name)
  # With a domain of its own, a module turns its own exceptions into Python's.
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN widemargin${name} ${ARGN})
  target_compile_options(${name} PRIVATE ${flags_common})
  target_include_directories(${name} PRIVATE src/widemargin/native)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  if(WIDEMARGIN_WERROR)
    target_compile_options(${name} PRIVATE ${warnings} -Werror)
  endif()
  if(WIDEMARGIN_SANITIZE)
    target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(${name} PRIVATE -fsanitize=address,undefined)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION widemargin/native)
endfunction()

# What gains nothing from vectors is built once: the CPU query and the text parsers.
file(GLOB portable CONFIGURE_DEPENDS src/widemargin/native/portable/*.cpp)
set(exiting ${CMAKE_SOURCE_DIR}/src/widemargin/native/runtime/exiting.cpp)
if(NOT WIN32)
  set_source_files_properties(${exiting} PROPERTIES COMPILE_OPTIONS -fno-exceptions)  # the file says why
endif()
add_extension(_portable ${portable} ${exiting})

# nanobind's own library compiles in a third of the time as one file.
get_target_property(nanobind _portable LINK_LIBRARIES)
list(FILTER nanobind INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(${nanobind} PRIVATE -O2)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/widemargin/native/*.cpp)
list(REMOVE_ITEM sources ${portable})
# Files that instantiate the same templates are compiled as one unit, which halves the time.
foreach(source IN LISTS sources)
  set(unit others)
  if(source MATCHES "/native/(cache|dual)/[^/]*$")
    set(unit dual)
  elseif(source MATCHES "/native/linear/[^/]*$")
    set(unit linear)
  endif()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unit})
endforeach()
foreach(level IN LISTS levels)
  if(NOT DEFINED flags_${level})
    message(FATAL_ERROR "There is no level ${level}. Choose all, native, or some of baseline, avx2 and avx512.")
  endif()
  add_extension(_${level} ${sources})
  target_compile_options(_${level} PRIVATE ${flags_${level}})
  target_compile_definitions(_${level} PRIVATE WM_LEVEL=${level} WM_MODULE=_${level})
  set_target_properties(_${level} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endforeach()
