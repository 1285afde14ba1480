// Tests Mercer's condition on a Gram matrix. LAPACK's threads would take longer to start than a small fit does.
#include <algorithm>
#include <cmath>

#include "runtime/bindings.hpp"
#include "runtime/simd.hpp"

namespace WM_LEVEL {
namespace {

constexpr int step = lanes<double>, panel = vector_bytes == 64 ? 8 : 4;

// Whether the Cholesky factorisation UᵀU exists. U replaces the upper triangle, a panel of rows at a time.
// `size` is a multiple of two vectors.
bool factorises(double* U, int64_t size, int64_t stride) {
    for (int64_t top = 0; top < size; top += panel) {
        for (int64_t j = top / (2 * step) * (2 * step); j < size; j += 2 * step) {
            Vec<double> sums[panel][2] = {};
            for (const double* row = U; row != U + top * stride; row += stride)
                WM_UNROLL for (int r = 0; r < panel; ++r) WM_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] +=
                    row[top + r] * load(row + j + v * step);
            WM_UNROLL for (int r = 0; r < panel; ++r) WM_UNROLL for (int v = 0; v < 2; ++v) {
                double* to = U + (top + r) * stride + j + v * step;
                store(to, load(to) - sums[r][v]);
            }
        }
        for (int64_t i = top; i < top + panel; ++i) {
            double* row = U + i * stride;
            if (!(row[i] > 0)) return false;
            const double scale = 1 / std::sqrt(row[i]);
            for (int64_t j = i; j < size; ++j) row[j] *= scale;
            for (int64_t below = i + 1; below < top + panel; ++below) {
                const double factor = row[below];
                for (int64_t j = below; j < size; ++j) U[below * stride + j] -= factor * row[j];
            }
        }
    }
    return true;
}

// Whether K is symmetric, and whether it is positive semi-definite. Each value may be off by `rounding` times the largest.
nb::tuple test_mercer(In<double> K, double rounding) {
    require(K.ndim() == 2 && K.shape(0) == K.shape(1), "A Gram matrix must be square.");
    const int64_t count = K.shape(0), size = round_up(count, 2 * step), stride = size | 8;
    double largest = 0, asymmetry = 0;
    bool positive;
    {
        Call call(1);
        Buffer memory;
        double* U = memory.resize<double>(size * stride);
        std::fill_n(U, size * stride, 0.0);
        for (int64_t i = 0; i < count; ++i)
            for (int64_t j = i; j < count; ++j) {
                const double value = U[i * stride + j] = K.data()[i * count + j];
                largest = std::max(largest, std::abs(value));
                asymmetry = std::max(asymmetry, std::abs(value - K.data()[j * count + i]));
            }
        const double slack = (rounding * largest + 1e-300) * std::sqrt(count);
        for (int64_t i = 0; i < size; ++i) U[i * stride + i] += slack;
        positive = factorises(U, size, stride);
    }
    return nb::make_tuple(asymmetry <= 100 * (rounding * largest + 1e-300), positive);
}

const Bindings mercer_bindings([](nb::module_& m) { m.def("test_mercer", &test_mercer); });

}  // namespace
}  // namespace WM_LEVEL
