#include "bindings.hpp"
#include "threads.hpp"

#define WM_EXPAND_MODULE(name, variable) NB_MODULE(name, variable)

WM_EXPAND_MODULE(WM_MODULE, m) {
    nb::register_exception_translator([](const std::exception_ptr& error, void*) {
        try {
            std::rethrow_exception(error);
        } catch (const WM_LEVEL::Interrupted&) {
            // The signal handler has set the Python exception.
        }
    });
    for (auto bind : WM_LEVEL::Bindings::all()) bind(m);
}
