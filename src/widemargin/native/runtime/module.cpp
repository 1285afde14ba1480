#include "runtime/bindings.hpp"
#include "runtime/threads.hpp"

#define WM_EXPAND_MODULE(name, variable) NB_MODULE(name, variable)

WM_EXPAND_MODULE(WM_MODULE, m) {
    nb::set_leak_warnings(false);  // a daemon thread's objects outlive the interpreter
    nb::register_exception_translator([](const std::exception_ptr& error, void*) {
        try {
            std::rethrow_exception(error);
        } catch (const WM_LEVEL::Interrupted&) {
            // The Python exception is already set.
        } catch (const std::bad_alloc&) {
            PyErr_SetString(PyExc_MemoryError,
                            "Out of memory. Use a smaller cache_size or less data, or raise the process's memory limit.");
        }
    });
    m.def("parallel_seconds", &WM_LEVEL::parallel_seconds);
    m.def("set_deadline", &WM_LEVEL::set_deadline);
    for (auto bind : WM_LEVEL::Bindings::all()) bind(m);
}
