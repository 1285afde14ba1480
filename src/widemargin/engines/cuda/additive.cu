// The intersection and χ² sums of kernels/additive.py, which no matrix product gives.

// The side of the square of values that a thread block computes. device.py has the same number.
#define SQUARE 32

__device__ T additive_term(bool chi2, T x, T y) {
    if (chi2) return x + y > 0 ? 2 * x * (y / (x + y)) : T(0);
    const T size = x < 0 ? -x : x, along = Max()(x < 0 ? -y : y, T(0));
    return along < size ? along : size;
}

// out[r, c] = Σ_k a(rows[r, k], columns[c, k]), for dense points. Shared memory holds SQUARE features of each at a time.
extern "C" __global__ void additive_dense(Index chi2, const T* rows, Index height, const T* columns, Index width, Index features,
                                          T* out) {
    __shared__ T left[SQUARE][SQUARE + 1], right[SQUARE][SQUARE + 1], sums[SQUARE][SQUARE];
    const Index across = (width + SQUARE - 1) / SQUARE, top = blockIdx.x / across * SQUARE, first = blockIdx.x % across * SQUARE;
    for (unsigned at = threadIdx.x; at < SQUARE * SQUARE; at += blockDim.x) sums[at / SQUARE][at % SQUARE] = 0;
    for (Index start = 0; start < features; start += SQUARE) {
        for (unsigned at = threadIdx.x; at < SQUARE * SQUARE; at += blockDim.x) {
            const unsigned i = at / SQUARE, k = at % SQUARE;
            const bool exists = start + k < features;
            left[i][k] = exists && top + i < height ? rows[(top + i) * features + start + k] : T(0);
            right[i][k] = exists && first + i < width ? columns[(first + i) * features + start + k] : T(0);
        }
        __syncthreads();
        for (unsigned at = threadIdx.x; at < SQUARE * SQUARE; at += blockDim.x) {
            const unsigned i = at / SQUARE, j = at % SQUARE;
            T sum = 0;
#pragma unroll
            for (int k = 0; k < SQUARE; ++k) sum += additive_term(chi2, left[i][k], right[j][k]);
            sums[i][j] += sum;
        }
        __syncthreads();
    }
    for (unsigned at = threadIdx.x; at < SQUARE * SQUARE; at += blockDim.x) {
        const unsigned i = at / SQUARE, j = at % SQUARE;
        if (top + i < height && first + j < width) out[(top + i) * width + first + j] = sums[i][j];
    }
}

// The same for dense rows against CSR columns. A thread block takes TILE columns of one row.
extern "C" __global__ void additive_sparse(Index chi2, const T* rows, Index features, const T* values, const int* indices,
                                           const int* starts, Index width, T* out) {
    const Index tiles = (width + TILE - 1) / TILE, r = blockIdx.x / tiles, first = blockIdx.x % tiles * TILE;
    for (Index c = first + threadIdx.x; c < first + TILE && c < width; c += blockDim.x) {
        T sum = 0;
        for (int k = starts[c]; k < starts[c + 1]; ++k) sum += additive_term(chi2, rows[r * features + indices[k]], values[k]);
        out[r * width + c] = sum;
    }
}
