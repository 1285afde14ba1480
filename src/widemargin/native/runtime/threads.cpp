#include <Python.h>

#include "runtime/threads.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/exiting.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace WM_LEVEL {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto poll_interval = 40ms;
constexpr auto spin_time = 200us;  // spinning through the Python between two calls is cheaper than waking up
constexpr auto idle_time = 100ms;  // an idle worker exits after this

thread_local Call* current_call = nullptr;
thread_local int current_depth = 0, handlers = 0;
thread_local Clock::time_point deadline = Clock::time_point::max();

// Adds up the time that this thread spends in loops that other threads could share. Nested loops count once.
thread_local Clock::duration in_parallel_loops{};
class LoopTimer {
public:
    explicit LoopTimer(bool shareable) : timing_(shareable && !std::exchange(running_, true)) {
        if (timing_) start_ = Clock::now();
    }
    ~LoopTimer() {
        if (!timing_) return;
        in_parallel_loops += Clock::now() - start_;
        running_ = false;
    }

private:
    static inline thread_local bool running_ = false;
    const bool timing_;
    Clock::time_point start_;
};

// One `parallel_for`. The thread that opened it works on it, and up to `most_workers` others.
struct Job {
    const std::function<void(int64_t)>& task;
    int64_t count;
    Call* call;
    int depth;
    int most_workers;
    std::atomic<int64_t> next{0};
    std::atomic<int> workers{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error{};

    bool wants_help() const { return next < count && workers < most_workers; }

    void attempt(const std::function<void()>& action) {
        try {
            action();
        } catch (...) {
            next = count;
            if (!failed.exchange(true)) error = std::current_exception();
        }
    }

    void work() {
        const int outer = current_depth;
        current_depth = depth;
        attempt([this] {
            for (int64_t i; (i = next++) < count;) {
                call->poll();
                task(i);
            }
        });
        current_depth = outer;
    }
};

class Pool {
public:
    void run(Job& job) {
        std::unique_lock lock(mutex_);
        jobs_.push_back(&job);
        ++events_;
        start_workers(std::min<int64_t>({job.call->threads - 1 - job.call->helpers, job.count - 1, job.most_workers}));
        lock.unlock();
        changed_.notify_all();

        job.work();

        lock.lock();
        jobs_.erase(std::find(jobs_.begin(), jobs_.end(), &job));
        while (job.workers > 0) {
            // The last tasks may have opened loops of their own.
            if (Job* inner = find([&](Job& j) { return j.call == job.call && j.depth > job.depth; })) {
                help_with(*inner, lock);
            } else if (!wait(lock, poll_interval)) {
                lock.unlock();
                job.attempt([&] { job.call->poll(); });
                lock.lock();
            }
        }
    }

private:
    void start_workers(int64_t wanted) {
        try {
            for (; idle_ < wanted; ++idle_) std::thread([this] { worker_loop(); }).detach();
        } catch (const std::exception&) {
            // The system has no more threads, or no memory for one. Those that exist do the work.
        }
    }

    void worker_loop() {
        std::unique_lock lock(mutex_);
        for (bool awake = true;;) {
            if (Job* job = find([](Job& j) { return j.call->helpers < j.call->threads - 1; })) {
                current_call = job->call;
                --idle_;
                ++current_call->helpers;
                help_with(*job, lock);
                ++idle_;
                --current_call->helpers;
                awake = true;
            } else if (awake) {
                awake = wait(lock, idle_time);
            } else {
                --idle_;
                return;
            }
        }
    }

    template <class Accept> Job* find(Accept accept) {
        for (Job* job : jobs_)
            if (job->wants_help() && accept(*job)) return job;
        return nullptr;
    }

    // Returns with the lock held, so the job and its call outlive whatever the caller does next.
    void help_with(Job& job, std::unique_lock<std::mutex>& lock) {
        ++job.workers;
        lock.unlock();
        job.work();
        lock.lock();
        --job.workers;
        ++events_;
        changed_.notify_all();
    }

    bool wait(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds longest) {
        const uint64_t seen = events_;
        lock.unlock();
        for (const auto end = Clock::now() + spin_time; events_ == seen && Clock::now() < end;) std::this_thread::yield();
        lock.lock();
        return changed_.wait_for(lock, longest, [&] { return events_ != seen; });
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Job*> jobs_;
    std::atomic<uint64_t> events_{0};
    int idle_ = 0;
};

// Never destroyed: workers may outlive the interpreter, and a forked child must not touch its parent's locks.
Pool* pool = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
    return new Pool;
}();

}  // namespace

Call::Call(int threads)
    : threads(std::max(threads, 1)),
      python_thread_(PyEval_SaveThread()),
      outer_(current_call),
      owner_(std::this_thread::get_id()),
      last_poll_(Clock::now()) {
    current_call = this;
}

Call::~Call() {
    current_call = outer_;
    retake_gil(python_thread_);
}

void Call::poll() {
    if (!interrupted_ && std::this_thread::get_id() == owner_ && Clock::now() - last_poll_ > poll_interval) {
        // What a signal handler does is no part of this call, and is not bound by its deadline.
        Call* const call = std::exchange(current_call, nullptr);
        const auto limit = std::exchange(deadline, Clock::time_point::max());
        ++handlers;
        retake_gil(python_thread_);
        if (PyErr_CheckSignals() != 0) interrupted_ = true;
        --handlers;
        current_call = call;
        deadline = limit;
        if (!interrupted_ && Clock::now() > deadline) {
            PyErr_SetString(PyExc_TimeoutError, "max_time ran out");
            interrupted_ = true;
        }
        python_thread_ = PyEval_SaveThread();
        last_poll_ = Clock::now();
    }
    if (interrupted_) throw Interrupted();
}

void set_deadline(double seconds) {
    deadline = seconds < 1e8 ? Clock::now() + std::chrono::microseconds(int64_t(std::max(seconds, -1.0) * 1e6))
                             : Clock::time_point::max();
}

int handler_depth() { return handlers; }

void poll() {
    if (current_call) current_call->poll();
}

double parallel_seconds() { return std::chrono::duration<double>(in_parallel_loops).count(); }

void parallel_for(int64_t count, const std::function<void(int64_t)>& task, int most) {
    const LoopTimer timer(count > 1 && most > 1);
    if (count <= 1 || most <= 1 || !current_call || current_call->threads == 1) {
        for (int64_t i = 0; i < count; ++i) {
            poll();
            task(i);
        }
        return;
    }
    Job job{task, count, current_call, current_depth + 1, most - 1};
    pool->run(job);
    if (job.error) std::rethrow_exception(job.error);
}

}  // namespace WM_LEVEL
