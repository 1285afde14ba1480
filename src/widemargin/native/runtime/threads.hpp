// The thread pool, and how a native call notices Ctrl-C.
//
// A bound function opens a `Call`, which releases the GIL. Inside it, `parallel_for` spreads tasks over the call's
// threads, and may nest. Tasks are claimed in any order, so a result must depend on the task's number alone: that is
// why the thread count never changes a model. Workers leave when idle, and a forked child starts its own.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <thread>

namespace WM_LEVEL {

// Unwinds a call once a signal handler has raised, or its deadline has passed. The Python exception is already set.
struct Interrupted : std::exception {};

class Call {
public:
    explicit Call(int threads);
    ~Call();
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    const int threads;
    int helpers = 0;  // workers now serving this call; guarded by the pool's mutex
    void poll();

private:
    void* python_thread_;
    Call* outer_;
    std::thread::id owner_;
    std::chrono::steady_clock::time_point last_poll_;
    std::atomic<bool> interrupted_{false};
};

// The calling thread's calls raise TimeoutError once so many seconds have passed. Infinity lifts the limit. A call that
// ends before its first check for Ctrl-C is never interrupted.
void set_deadline(double seconds);

// How many signal handlers this thread is running inside native calls.
int handler_depth();

// Working memory that a thread reuses from task to task. A signal handler can call the core from any `poll`, so each
// depth of handlers has its own. A plain `thread_local` is safe only where nothing polls while it is in use.
template <class T> T& scratch() {
    thread_local std::map<int, T> by_depth;
    return by_depth[handler_depth()];
}

// Throws `Interrupted` after Ctrl-C. It runs before each task; a task that can outlast 50 ms calls it too.
void poll();

// Runs task(0) … task(count − 1), on at most `most` threads, and rethrows the first exception.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task, int most = 1 << 30);

// The seconds that this thread has spent in such loops with several tasks. The rest of a fit's time is its serial share.
double parallel_seconds();

// Runs task(begin, end) over [0, count) in pieces of `grain`.
template <class Task> void parallel_ranges(int64_t count, int64_t grain, Task&& task) {
    parallel_for((count + grain - 1) / grain, [&](int64_t piece) {
        const int64_t begin = piece * grain;
        task(begin, begin + grain < count ? begin + grain : count);
    });
}

}  // namespace WM_LEVEL
