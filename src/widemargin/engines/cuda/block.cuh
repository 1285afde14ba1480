// What all the device code shares: its types, a variable's status, and reductions over a thread block.
//
// The files are compiled together at run time, once with REAL = float and once with double. Every whole-number argument
// is an Index and every real one a double. Loops stride by blockDim.x, which is any multiple of WARP.
typedef REAL T;
typedef long long Index;

#ifndef WARP
#define WARP 32
#endif
#define ALL_LANES 0xffffffffu
// Run-time compilation has no header that defines INFINITY.
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)

// The rows of a table of variables.
enum Field { BETA, GRADIENT, LOWER, UPPER };
// A variable's code says which sum it is in and with what sign. Its status adds which ways its term there can move.
enum Status { CAN_RISE = 1, CAN_FALL = 2, FREE = 3, SECOND_SUM = 4, NEGATED = 8 };

__device__ int status_of(int code, double beta, double lower, double upper) {
    const bool up = beta < upper, down = lower < beta;
    return code | (code & NEGATED ? down * CAN_RISE + up * CAN_FALL : up * CAN_RISE + down * CAN_FALL);
}
__device__ int sum_of(int status) { return (status & SECOND_SUM) != 0; }
__device__ double sign_of(int status) { return status & NEGATED ? -1 : 1; }

struct Add {
    __device__ double operator()(double a, double b) const { return a + b; }
};
struct Max {
    template <class V> __device__ V operator()(V a, V b) const { return a > b ? a : b; }
};

template <class V, class Combine> __device__ V warp_reduce(V value, Combine combine) {
    for (int reach = WARP / 2; reach > 0; reach /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, reach));
    return value;
}

#if __CUDA_ARCH__ >= 800
// One instruction, on integers in the same order as the floats.
__device__ float warp_reduce(float value, Max) {
    const int bits = __float_as_int(value), best = __reduce_max_sync(ALL_LANES, bits ^ (bits >> 31 & 0x7fffffff));
    return __int_as_float(best ^ (best >> 31 & 0x7fffffff));
}
#endif

// Every thread gets the result, which does not depend on the order in which the warps arrive.
template <class Combine> __device__ double block_reduce(double value, Combine combine) {
    __shared__ double by_warp[32];
    value = warp_reduce(value, combine);
    __syncthreads();
    if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = by_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; ++warp) value = combine(value, by_warp[warp]);
    return value;
}
