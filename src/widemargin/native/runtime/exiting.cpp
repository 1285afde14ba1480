// This file is compiled without exceptions. With them, glibc runs a cleanup handler as a C++ destructor, through g++'s
// unwinder, and that crashes in a module which is linked to libc++.
#include <Python.h>

#include "runtime/exiting.hpp"

#ifdef _WIN32
// Windows ends a thread without running any handler.
void stall_at_exit(const std::function<void()>& action) { action(); }
#else
#include <pthread.h>
#include <unistd.h>

namespace {
void sleep_for_good(void*) {
    for (;;) pause();
}
}  // namespace

void stall_at_exit(const std::function<void()>& action) {
    pthread_cleanup_push(sleep_for_good, nullptr);
    action();
    pthread_cleanup_pop(0);
}
#endif

void retake_gil(void* python_thread) {
    stall_at_exit([=] { PyEval_RestoreThread(static_cast<PyThreadState*>(python_thread)); });
}
