// Cholesky's factorisation UᵀU on one thread, for orders up to a few hundred, where LAPACK would take longer to start.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/buffer.hpp"
#include "runtime/simd.hpp"

namespace WM_LEVEL {

class DenseCholesky {
public:
    // Starts from the identity, of which the caller then sets the upper triangle.
    void reset(int64_t order) {
        order_ = order;
        size_ = round_up(order, 2 * step);
        stride_ = size_ | 8;  // an odd number of cache lines, so that a column spreads over the cache
        memory_.resize<double>(size_ * stride_);
        for (int64_t i = 0; i < size_; ++i) {
            std::fill(&at(i, first_column(i)), &at(i, 0) + size_, 0.0);
            at(i, i) = 1;
        }
    }

    double& at(int64_t i, int64_t j) const { return memory_.as<double>()[i * stride_ + j]; }

    // U replaces the triangle, a panel of rows at a time. False if a pivot is not above this share of its diagonal entry.
    bool factorise(double least_pivot) {
        for (int64_t top = 0; top < size_; top += panel) {
            double least[panel];
            for (int r = 0; r < panel; ++r) least[r] = least_pivot * std::abs(at(top + r, top + r));
            for (int64_t j = first_column(top); j < size_; j += 2 * step) subtract_earlier_rows(top, j);
            for (int64_t i = top; i < top + panel; ++i) {
                double* row = &at(i, 0);
                if (!(row[i] > least[i - top])) return false;
                const double scale = 1 / std::sqrt(row[i]);
                for (int64_t j = i; j < size_; ++j) row[j] *= scale;
                for (int64_t below = i + 1; below < top + panel; ++below) {
                    double* other = &at(below, 0);
                    const double factor = row[below];
                    for (int64_t j = below; j < size_; ++j) other[j] -= factor * row[j];
                }
            }
        }
        return true;
    }

    // x ← (UᵀU)⁻¹x
    void solve(double* x) const {
        for (int64_t i = 0; i < order_; ++i) {
            const double *row = &at(i, 0), value = x[i] /= row[i];
            for (int64_t j = i + 1; j < order_; ++j) x[j] -= value * row[j];
        }
        for (int64_t i = order_ - 1; i >= 0; --i) {
            const double* row = &at(i, 0);
            Vec<double> sums[2] = {};
            int64_t j = order_;
            for (; j - 2 * step > i; j -= 2 * step)
                WM_UNROLL for (int v = 1; v <= 2; ++v) sums[v - 1] += load(row + j - v * step) * load(x + j - v * step);
            double rest = x[i] - sum_of(sums[0] + sums[1]);
            while (--j > i) rest -= row[j] * x[j];
            x[i] = rest / row[i];
        }
    }

private:
    static constexpr int step = lanes<double>, panel = vector_bytes == 64 ? 8 : 4;

    // Rows are worked on in whole pairs of vectors, and so from a little left of the diagonal.
    static int64_t first_column(int64_t row) { return row / (2 * step) * (2 * step); }

    WM_INLINE void subtract_earlier_rows(int64_t top, int64_t j) {
        Vec<double> sums[panel][2] = {};
        for (const double *row = &at(0, 0), *end = &at(top, 0); row != end; row += stride_)
            WM_UNROLL for (int r = 0; r < panel; ++r) WM_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] +=
                row[top + r] * load(row + j + v * step);
        WM_UNROLL for (int r = 0; r < panel; ++r) WM_UNROLL for (int v = 0; v < 2; ++v) {
            double* to = &at(top + r, j + v * step);
            store(to, load(to) - sums[r][v]);
        }
    }

    int64_t order_ = 0, size_ = 0, stride_ = 0;
    Buffer memory_;
};

}  // namespace WM_LEVEL
