# Zig's linker cannot read nanobind's list of Python's symbols, so it is told that any symbol may come at load time.
set(CMAKE_CXX_CREATE_SHARED_MODULE "<CMAKE_CXX_COMPILER> -shared -undefined dynamic_lookup -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
# Nor can it read the archives of GNU ar.
set(CMAKE_CXX_ARCHIVE_CREATE "${CMAKE_CXX_COMPILER} ar --format=darwin qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
