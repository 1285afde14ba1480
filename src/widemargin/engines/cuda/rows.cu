// Kernel rows: the passes before and after a matrix product, and the sums of rows that update a gradient.

// Columns that a thread block takes, and points that it gathers. device.py has the same numbers.
#define TILE 1024
#define POINTS_A_BLOCK 8

// out[r] = X[points[r]] − centre, padded with zeros to `stride`, and its squared norm. `out` may be null.
extern "C" __global__ void gather_points(const void* X, Index is_float64, Index width, const double* centre, const Index* points,
                                         Index count, T* out, Index stride, T* norms) {
    for (unsigned k = threadIdx.x / WARP; k < POINTS_A_BLOCK; k += blockDim.x / WARP) {
        const Index r = Index(blockIdx.x) * POINTS_A_BLOCK + k, first = r < count ? points[r] * width : 0;
        double norm = 0;
        for (Index c = threadIdx.x % WARP; c < stride && r < count; c += WARP) {
            T value = 0;
            if (c < width) value = T((is_float64 ? ((const double*)X)[first + c] : ((const float*)X)[first + c]) - centre[c]);
            if (out) out[r * stride + c] = value;
            norm += double(value) * value;
        }
        norm = warp_reduce(norm, Add());
        if (r < count && threadIdx.x % WARP == 0) norms[r] = T(norm);
    }
}

// Turns dot products into Gaussian values in place. Each matrix of `height` rows has its own run of column norms.
extern "C" __global__ void apply_gaussian(T* dots, const T* row_norms, const T* column_norms, Index height, Index width,
                                          double gamma) {
    const Index tiles = (width + TILE - 1) / TILE, r = blockIdx.x / tiles, first = blockIdx.x % tiles * TILE;
    const T own = row_norms[r], rate = T(-gamma), *others = column_norms + r / height * width;
    T* row = dots + r * width;
    for (Index c = first + threadIdx.x; c < first + TILE && c < width; c += blockDim.x)
        row[c] = exp(rate * Max()(own + others[c] - 2 * row[c], T(0)));
}

// For each function f: out[starts[f] + v] += Σ_m weights[m] × rows[slots[m], column of v], in float64. Its terms m
// run from offsets[f], and v up to sizes[f]. Without `columns`, v is its own column. A thread block takes `tile` of them.
extern "C" __global__ void add_rows(const T* rows, Index stride, const Index* offsets, const Index* slots, const double* weights,
                                    const Index* starts, const Index* sizes, const int* columns, Index tile, Index tiles,
                                    double* out) {
    const Index f = blockIdx.x / tiles, first = blockIdx.x % tiles * tile, begin = offsets[f], end = offsets[f + 1];
    for (Index v = first + threadIdx.x; v < first + tile && v < sizes[f] && begin < end; v += blockDim.x) {
        const T* column = rows + (columns ? columns[starts[f] + v] : v);
        double sum = 0;
#pragma unroll 8
        for (Index m = begin; m < end; ++m) sum += weights[m] * column[slots[m] * stride];
        out[starts[f] + v] += sum;
    }
}

// Gram matrices of `size` points each, from cached rows. A thread block copies one row.
extern "C" __global__ void gather_grams(const T* rows, Index stride, const Index* slots, const int* columns, Index size, T* out) {
    const Index r = blockIdx.x;
    const T* row = rows + slots[r] * stride;
    const int* own = columns + r / size * size;
    for (Index c = threadIdx.x; c < size; c += blockDim.x) out[r * size + c] = row[own[c]];
}
