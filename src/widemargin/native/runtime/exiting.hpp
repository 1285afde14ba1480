// Taking the GIL on a thread that may outlive the interpreter.
#pragma once

#include <functional>

// Runs an action that takes the GIL, and that throws nothing. Once the interpreter is exiting, Python before 3.14 ends a daemon
// thread there. That aborts in a C++ destructor, and frees a stack that workers may be reading. This puts the thread to sleep
// for good instead, as 3.14 does.
void stall_at_exit(const std::function<void()>& action);

// Takes back the GIL, given what `PyEval_SaveThread` returned.
void retake_gil(void* python_thread);
