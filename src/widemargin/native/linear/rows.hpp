// The training points of a linear model, read in place: dense or CSR, float32 or float64.
//
// Each row ends in one more, constant, feature that is not stored. Weights are float64, with an entry for it.
#pragma once

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <stdexcept>
#include <variant>

#include "runtime/bindings.hpp"
#include "runtime/simd.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL::linear {

constexpr double infinity = std::numeric_limits<double>::infinity(), log2_of_e = 1.4426950408889634074;

// A fixed number of cache lines: a loop to the exact end would cost more, in mispredicted branches, than it saves.
template <int Lines, class T> WM_INLINE void prefetch_lines(const T* from, int64_t place = 0) {
    WM_UNROLL
    for (int line = 0; line < Lines; ++line)
        __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + place * sizeof(T) + 64 * line));
    __asm__ volatile("");  // g++ takes a function that only prefetches for one without effect, and would drop its calls
}

template <class T> struct DenseRows {
    static constexpr bool dense = true;
    const T* values;
    int64_t columns;
    double constant;

    std::pair<const T*, int64_t> stored(int64_t i) const { return {values + i * columns, columns}; }
    // The columns of those values.
    auto columns_of(int64_t) const {
        struct All {
            int64_t operator[](int64_t k) const { return k; }
        };
        return All{};
    }
    void prefetch(int64_t i) const { prefetch_lines<3>(values + i * columns); }
    void prefetch_place(int64_t) const {}

    template <class Visit> WM_INLINE void each(int64_t i, Visit visit) const {
        const T* x = values + i * columns;
        for (int64_t j = 0; j < columns; ++j) visit(j, double(x[j]));
        visit(columns, constant);
    }

    // Row `next` is fetched from memory meanwhile.
    WM_INLINE double dot(int64_t i, const double* w, int64_t next) const {
        constexpr int step = lanes<double>, lines = (4 * step * sizeof(T) + 63) / 64;
        const T *x = values + i * columns, *coming = values + next * columns;
        Vec<double> sums[4] = {};
        int64_t j = 0;
        for (; j + 4 * step <= columns; j += 4 * step) {
            prefetch_lines<lines>(coming + j);
            WM_UNROLL
            for (int u = 0; u < 4; ++u) sums[u] += load_wide(x + j + u * step) * load(w + j + u * step);
        }
        for (; j + step <= columns; j += step) sums[0] += load_wide(x + j) * load(w + j);
        double rest = constant * w[columns];
        for (; j < columns; ++j) rest += x[j] * w[j];
        return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3])) + rest;
    }

    // w += factor · (row i), in the first `count` stored columns.
    WM_INLINE void add_first(int64_t i, int64_t count, double factor, double* w) const {
        constexpr int step = lanes<double>;
        const T* x = values + i * columns;
        int64_t j = 0;
        for (; j + step <= count; j += step) store(w + j, load(w + j) + splat(factor) * load_wide(x + j));
        for (; j < count; ++j) w[j] += factor * x[j];
    }

    // w += factor · (row i)
    WM_INLINE void add(int64_t i, double factor, double* w) const {
        add_first(i, columns, factor, w);
        w[columns] += factor * constant;
    }

    // Adds factor · (row i)(row i)ᵀ to at least the lower triangle of a square matrix. The lines of one vector's columns
    // go together, so that each vector of the row is read once for all of them.
    WM_INLINE void add_outer(int64_t i, double factor, double* matrix) const {
        constexpr int step = lanes<double>;
        const T* x = values + i * columns;
        const int64_t d = columns, width = d + 1;
        int64_t j = 0;
        for (; j + step <= d; j += step) {
            const Vec<double> scaled = factor * load_wide(x + j);
            for (int64_t k = 0; k <= j; k += step) {
                const Vec<double> part = load_wide(x + k);
                double* corner = matrix + j * width + k;
                WM_UNROLL for (int u = 0; u < step; ++u) store(corner + u * width, load(corner + u * width) + scaled[u] * part);
            }
        }
        for (; j < d; ++j) add_first(i, j + 1, factor * x[j], matrix + j * width);
        add(i, factor * constant, matrix + d * width);
    }
};

template <class T, class Index> struct SparseRows {
    static constexpr bool dense = false;
    const T* values;
    const Index* indices;
    const Index* offsets;
    int64_t columns;
    double constant;
    int64_t mean_length;
    bool ones = false;     // every stored value is known to be 1, so that none need be read
    bool ordered = false;  // each row's columns are known to ascend. In any case, no row has a column twice

    std::pair<const T*, int64_t> stored(int64_t i) const { return {values + offsets[i], offsets[i + 1] - offsets[i]}; }
    const Index* columns_of(int64_t i) const { return indices + offsets[i]; }
    void prefetch_place(int64_t i) const { __builtin_prefetch(offsets + i); }
    // As much as a row of the mean length has, since the end of a loop over the row itself would be mispredicted.
    void prefetch(int64_t i) const {
        for (int64_t at = offsets[i], end = at + mean_length; at < end; at += 3 * 64 / sizeof(T)) {
            if (!ones) prefetch_lines<3>(values, at);
            prefetch_lines<3>(indices, at);
        }
    }

    template <class Visit> WM_INLINE void each(int64_t i, Visit visit) const {
        for (int64_t at = offsets[i], end = offsets[i + 1]; at < end; ++at) visit(indices[at], double(values[at]));
        visit(columns, constant);
    }

    // The weights of a vector of stored values.
    WM_INLINE Vec<double> picked(const double* w, int64_t at) const {
        Vec<double> weights = {};
        WM_UNROLL for (int u = 0; u < lanes<double>; ++u) weights[u] = w[indices[at + u]];
        return weights;
    }

    WM_INLINE double dot(int64_t i, const double* w, int64_t) const {
        constexpr int step = lanes<double>;
        int64_t at = offsets[i];
        const int64_t end = offsets[i + 1];
        if (ones) {
            double sums[4] = {constant * w[columns]};
            for (; at + 4 <= end; at += 4) WM_UNROLL for (int u = 0; u < 4; ++u) sums[u] += w[indices[at + u]];
            for (; at < end; ++at) sums[3] += w[indices[at]];
            return (sums[0] + sums[1]) + (sums[2] + sums[3]);
        }
        Vec<double> sums = {};
        for (; at + step <= end; at += step) sums += load_wide(values + at) * picked(w, at);
        double rest = constant * w[columns];
        for (; at < end; ++at) rest += values[at] * w[indices[at]];
        return sum_of(sums) + rest;
    }

    WM_INLINE void add(int64_t i, double factor, double* w) const {
        constexpr int step = lanes<double>;
        int64_t at = offsets[i];
        const int64_t end = offsets[i + 1];
        if (ones) {
            for (; at + 4 <= end; at += 4) WM_UNROLL for (int u = 0; u < 4; ++u) w[indices[at + u]] += factor;
            for (; at < end; ++at) w[indices[at]] += factor;
        } else {
            // A row has no column twice, so several weights can be read before any is written.
            for (; at + step <= end; at += step) {
                const Vec<double> sums = picked(w, at) + factor * load_wide(values + at);
                WM_UNROLL for (int u = 0; u < step; ++u) w[indices[at + u]] = sums[u];
            }
            for (; at < end; ++at) w[indices[at]] += factor * values[at];
        }
        w[columns] += factor * constant;
    }

    // Adds the lines of `Count` stored values from place `first` on, as far as the diagonal. They share the loop over columns.
    template <int Count> WM_INLINE void add_lines(int64_t begin, int64_t first, double factor, double* matrix) const {
        double *lines[Count], scaled[Count];
        WM_UNROLL for (int u = 0; u < Count; ++u) {
            lines[u] = matrix + indices[first + u] * (columns + 1);
            scaled[u] = factor * values[first + u];
        }
        const auto add_column = [&](int64_t at, int from) __attribute__((always_inline)) {
            const int64_t j = indices[at];
            const double x = values[at];
            WM_UNROLL for (int u = from; u < Count; ++u) lines[u][j] += scaled[u] * x;
        };
        for (int64_t at = begin; at < first; ++at) add_column(at, 0);
        WM_UNROLL for (int u = 0; u < Count; ++u) add_column(first + u, u);
    }

    WM_INLINE void add_outer(int64_t i, double factor, double* matrix) const {
        const int64_t begin = offsets[i], end = offsets[i + 1], width = columns + 1;
        int64_t at = begin;
        for (; !ordered && at < end; ++at)
            for (int64_t other = begin; other <= at; ++other) {
                const int64_t j = indices[at], k = indices[other];
                matrix[std::max(j, k) * width + std::min(j, k)] += factor * values[at] * values[other];
            }
        for (; (end - at) % 4; ++at) add_lines<1>(begin, at, factor, matrix);
        for (; at < end; at += 4) add_lines<4>(begin, at, factor, matrix);
        add(i, factor * constant, matrix + columns * width);
    }
};

// What Python holds. It keeps the arrays alive.
struct Rows {
    using Layout = std::variant<DenseRows<float>, DenseRows<double>, SparseRows<float, int32_t>, SparseRows<double, int32_t>,
                                SparseRows<float, int64_t>, SparseRows<double, int64_t>>;

    Rows(Layout layout, int64_t count, int64_t columns, int64_t stored)
        : layout(layout), count(count), width(columns + 1), mean_length(stored / std::max<int64_t>(count, 1) + 1) {}

    Layout layout;
    int64_t count, width, mean_length;
    // Only the main thread hears Ctrl-C. It sets this to end the calls that other threads have open, also on rows
    // that were derived from these.
    std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
    // The rows that passes and sweeps have read so far, which says how near a fit comes to the memory's bandwidth.
    mutable std::atomic<int64_t> visits{0};

    void check() const {
        poll();
        if (*cancelled) throw std::runtime_error("The fit was cancelled.");
    }

    // How many rows make about 50 µs of work, against `outputs` weight vectors.
    int64_t grain(int64_t outputs = 1) const { return 1 + (1 << 15) / ((mean_length + 8) * outputs); }
};

// ‖Σ_k factors[k] · (row chosen[k])‖². `scratch` is all zero before and after.
template <class Layout>
double combined_norm(const Layout& X, const int64_t* chosen, const double* factors, int64_t count, double* scratch) {
    double norm = 0;
    for (int64_t k = 0; k < count; ++k)
        if (factors[k] != 0) X.add(chosen[k], factors[k], scratch);
    for (int64_t k = 0; k < count; ++k)
        if (factors[k] != 0) norm += factors[k] * X.dot(chosen[k], scratch, chosen[k]);
    for (int64_t k = 0; k < count; ++k)
        if (factors[k] != 0) X.each(chosen[k], [&](int64_t j, double) { scratch[j] = 0; });
    return std::max(norm, 0.0);
}

}  // namespace WM_LEVEL::linear
