// The module that runs on every CPU. It says which of the others can.
#include <nanobind/nanobind.h>

#include "runtime/cpu_level.hpp"

namespace nb = nanobind;

void bind_libsvm_text(nb::module_& m);
void bind_table_cells(nb::module_& m);

// threadpoolctl tells this library from others of the same name by this symbol.
extern "C" NB_EXPORT void widemargin_portable() {}

NB_MODULE(_portable, m) {
    nb::set_leak_warnings(false);  // a daemon thread can hold a function past the interpreter's end
    m.def("cpu_level", &cpu_level);
    bind_libsvm_text(m);
    bind_table_cells(m);
}
