// Lets a C++ compiler build smo.cu for the CPU. A block's threads are fibers, which take turns between barriers.
// The order of the turns alternates, so a missing barrier changes the result.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <vector>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim;

// A context starts a fiber. Jumps, which need no system call, then switch between them.
struct Fiber {
    ucontext_t start;
    jmp_buf barrier;
    char stack[1 << 16];
};
static std::vector<Fiber> fibers;
static jmp_buf scheduler;
static unsigned finished;

__attribute__((noinline)) static void __syncthreads() {
    if (!_setjmp(fibers[threadIdx.x].barrier)) _longjmp(scheduler, 1);
}

using Kernel = void (*)(void*, void*, void*, void*, int, int);
static Kernel kernel;
static void** pointers;
static int* numbers;

static void run_thread() {
    kernel(pointers[0], pointers[1], pointers[2], pointers[3], numbers[0], numbers[1]);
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
extern "C" int launch(Kernel function, int blocks, int threads, void** arrays, int* scalars) {
    kernel = function, pointers = arrays, numbers = scalars, blockDim.x = threads;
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
