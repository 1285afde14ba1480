# clang, with the headers and libraries of Debian's mingw-w64. mingw-w64's own g++ does not align AVX vectors on the stack.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_CXX_COMPILER_TARGET x86_64-w64-mingw32)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}/../../build/windows/root" ABSOLUTE)
# Wine runs the program that finds the level `native`.
set(CMAKE_CROSSCOMPILING_EMULATOR env "WINEPREFIX=${root}/../wine" WINEDEBUG=-all wine)

# clang does not find the library that has threads, whose folder is named "12-posix".
execute_process(COMMAND x86_64-w64-mingw32-g++-posix -print-file-name= OUTPUT_VARIABLE gcc OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_CXX_FLAGS_INIT "-nostdinc++ -isystem ${gcc}include/c++ -isystem ${gcc}include/c++/x86_64-w64-mingw32")
string(APPEND CMAKE_CXX_FLAGS_INIT " -Wno-deprecated-declarations")  # that library uses what it has deprecated
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld-19 -L${gcc} -static -pthread")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${CMAKE_EXE_LINKER_FLAGS_INIT}")

# The interpreter is this machine's, and the headers and libraries are those of the same version for Windows.
file(GLOB library "${root}/libs/python3?*.lib")
set(Python_INCLUDE_DIR "${root}/include")
set(Python_LIBRARY "${library}")
set(Python_SABI_LIBRARY "${root}/libs/python3.lib")
set(SKBUILD_SOSABI "")  # Windows has no ".abi3" in a module's name
