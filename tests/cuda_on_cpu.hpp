// Lets a C++ compiler build the device code for the CPU. A block's threads are fibers, which take turns between barriers.
// The order of the turns alternates, so a missing barrier changes the result.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
// Few fibers are quick, and still meet every barrier.
#define WARP 4
#define THREADS 8
#define SLOTS_A_THREAD 640

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim;

// A context starts a fiber. Jumps, which need no system call, then switch between them.
struct Fiber {
    ucontext_t start;
    jmp_buf barrier;
    char stack[1 << 17];
};
static std::vector<Fiber> fibers;
static jmp_buf scheduler;
static unsigned finished;

__attribute__((noinline)) static void __syncthreads() {
    if (!_setjmp(fibers[threadIdx.x].barrier)) _longjmp(scheduler, 1);
}

// Each thread offers a value, and gets all of its warp's. Consecutive exchanges use different arrays.
template <class V> static const V* exchange(V value) {
    static V offers[2][THREADS];
    static unsigned turns[THREADS];
    V* turn = offers[turns[threadIdx.x]++ % 2];
    turn[threadIdx.x] = value;
    __syncthreads();
    return turn + threadIdx.x / WARP * WARP;
}
template <class V> static V __shfl_sync(unsigned, V value, int lane) { return exchange(value)[lane & (WARP - 1)]; }
template <class V> static V __shfl_xor_sync(unsigned, V value, int mask) { return exchange(value)[threadIdx.x % WARP ^ mask]; }
static unsigned __ballot_sync(unsigned, bool vote) {
    const bool* votes = exchange(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < WARP; ++lane) bits |= unsigned(votes[lane]) << lane;
    return bits;
}

template <class To> static To read_as(const void* from) {
    To to;
    memcpy(&to, from, sizeof to);
    return to;
}
static double __longlong_as_double(long long bits) { return read_as<double>(&bits); }
static unsigned __float_as_uint(float value) { return read_as<unsigned>(&value); }
static float __fdividef(float a, float b) { return a / b; }
static int __ffs(unsigned bits) { return __builtin_ffs(bits); }
static void atomicAdd(unsigned* to, unsigned value) { *to += value; }

static std::function<void()> kernel;

static void run_thread() {
    kernel();
    ++finished;
    _longjmp(scheduler, 1);
}

__attribute__((noinline)) static void take_turn(Fiber& fiber, bool first) {
    if (_setjmp(scheduler)) return;
    if (!first) _longjmp(fiber.barrier, 1);
    getcontext(&fiber.start);
    fiber.start.uc_stack.ss_sp = fiber.stack, fiber.start.uc_stack.ss_size = sizeof fiber.stack;
    makecontext(&fiber.start, run_thread, 0);
    setcontext(&fiber.start);
}

// Returns 0, or 1 if some threads ended while others waited at a barrier.
static int run_blocks(int blocks) {
    const int threads = blockDim.x = THREADS;
    fibers.resize(threads);
    for (blockIdx.x = 0; blockIdx.x < unsigned(blocks); ++blockIdx.x) {
        finished = 0;
        for (unsigned turn = 0; !finished; ++turn)
            for (int t = 0; t < threads; ++t) {
                threadIdx.x = turn % 7 % 2 ? t : threads - 1 - t;
                take_turn(fibers[threadIdx.x], turn == 0);
            }
        if (finished != blockDim.x) return 1;
    }
    return 0;
}

// Every argument takes eight bytes. `kinds` has 'p' for a pointer, 'i' for a whole number 'f' for a real one,
// and '0' for a zero or a null pointer.
template <class... Arguments, size_t... K>
static int launch(void (*function)(Arguments...), int blocks, const char* kinds, const char* bytes, std::index_sequence<K...>) {
    const char expected[] = {(std::is_pointer_v<Arguments> ? 'p' : std::is_integral_v<Arguments> ? 'i' : 'f')..., 0};
    if (strlen(kinds) != sizeof...(K)) return 2;
    for (size_t k = 0; k < sizeof...(K); ++k)
        if (kinds[k] != expected[k] && (kinds[k] != '0' || expected[k] == 'f')) return 2;
    kernel = [=] { function(read_as<Arguments>(bytes + 8 * K)...); };
    return run_blocks(blocks);
}
template <class... Arguments>
static int launch(void (*function)(Arguments...), int blocks, const char* kinds, const char* bytes) {
    return launch(function, blocks, kinds, bytes, std::index_sequence_for<Arguments...>());
}
#define LAUNCHER(name) \
    extern "C" int launch_##name(int blocks, const char* kinds, const char* bytes) { return launch(name, blocks, kinds, bytes); }
