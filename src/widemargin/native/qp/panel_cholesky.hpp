// A Cholesky factor that grows by blocks of rows, at the speed of a matrix product and on all cores.
//
// Rows go in panels, three vectors high and stored column by column. So each square tile of the factor is a product of
// two panels that are read straight through, followed by a small triangular solve.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "runtime/simd.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {

// A few rows, which are zero before the column `first`.
template <class T> struct Panel {
    static constexpr int vectors = 3, height = vectors * lanes<T>;

    T* values;
    int first;

    T* column(int k) const { return values + int64_t(k - first) * height; }

    // out[r] += Σ row r × x, over the columns before `end`.
    void add_times(const T* x, int end, T* out) const {
        Vec<T> sums[vectors] = {};
        for (int k = first; k < end; ++k)
            WM_UNROLL for (int v = 0; v < vectors; ++v) sums[v] += load(column(k) + v * lanes<T>) * x[k];
        WM_UNROLL for (int v = 0; v < vectors; ++v) store(out + v * lanes<T>, load(out + v * lanes<T>) + sums[v]);
    }

    // x −= Σ weights[r] × row r, over the columns before `end`.
    void subtract_from(T* x, int end, const T* weights) const {
        const Vec<T> a = load(weights), b = load(weights + lanes<T>), c = load(weights + 2 * lanes<T>);
        for (int k = first; k < end; ++k)
            x[k] -= sum_of(a * load(column(k)) + b * load(column(k) + lanes<T>) + c * load(column(k) + 2 * lanes<T>));
    }

    // tile[c][r] −= Σ row r × row c of `other`, over the columns from `begin` to `end`.
    WM_NOINLINE void subtract_product(const Panel& other, int begin, int end, T* tile) const {
        // The sums of so many columns of the tile fill the registers, and so many columns of both panels the first cache.
        constexpr int group = vector_registers == 32 && height % 8 == 0 ? 8 : height % 4 == 0 ? 4 : 3;
        constexpr int depth = 12288 / (height * sizeof(T));
        for (int from = std::max({begin, first, other.first}); from < end; from += depth)
            for (int c = 0; c < height; c += group) {
                Vec<T> sums[group][vectors] = {};
                const T *own = column(from), *theirs = other.column(from) + c;
                for (const T* last = column(std::min(from + depth, end)); own != last; own += height, theirs += height) {
                    Vec<T> rows[vectors];
                    WM_UNROLL for (int v = 0; v < vectors; ++v) rows[v] = load(own + v * lanes<T>);
                    WM_UNROLL for (int g = 0; g < group; ++g) WM_UNROLL for (int v = 0; v < vectors; ++v) sums[g][v] +=
                        rows[v] * theirs[g];
                }
                WM_UNROLL for (int g = 0; g < group; ++g) WM_UNROLL for (int v = 0; v < vectors; ++v) {
                    T* out = tile + (c + g) * height + v * lanes<T>;
                    store(out, load(out) - sums[g][v]);
                }
            }
    }
};

// For a matrix with about ones on its diagonal.
template <class T> class PanelCholesky {
public:
    static constexpr int vectors = Panel<T>::vectors, height = Panel<T>::height;

    // A squared pivot that rounding has brought under `floor` is raised to it.
    explicit PanelCholesky(double floor) : floor_(T(floor)) {}

    int size() const { return int(inverse_pivots_.size()); }
    // The most threads that are worth using. A small factor would spend its time moving between their caches.
    int threads() const { return size() < 768 ? 1 : 1 << 30; }
    int pivots_under(double squared) const {
        return int(std::count_if(inverse_pivots_.begin(), inverse_pivots_.end(), [&](T v) { return !(v * v * squared < 1); }));
    }

    // Takes over `panels`. `fill(panel, top)` writes the rows of the matrix from `top` on, to the end of their diagonal tile.
    // Returns false, and leaves the factor useless, once `stop()` holds.
    template <class Fill, class Stop> bool append(const std::vector<Panel<T>>& panels, Fill fill, Stop stop) {
        constexpr int stage = 4;  // columns of tiles; the threads meet after each stage
        const int known = int(panels_.size()), count = known + int(panels.size());
        panels_.insert(panels_.end(), panels.begin(), panels.end());
        inverse_pivots_.resize(count * height);
        parallel_for(
            panels.size(),
            [&](int64_t k) {
                fill(panels[k], (known + int(k)) * height);
                solve_rows(panels[k], 0, known * height);
            },
            threads());
        // The first task goes on to factor the diagonal tiles of the next stage, so that no thread has to wait for that.
        for (int begin = known, end = known; end < count; begin = std::exchange(end, std::min(end + stage, count))) {
            if (stop()) return false;
            const int next = std::min(end + stage, count);
            parallel_for(
                begin == end ? 1 : 1 + count - next,
                [&](int64_t task) {
                    if (task > 0) return solve_rows(panels_[next + task - 1], begin * height, end * height);
                    for (int p = end; p < next; ++p) solve_rows(panels_[p], begin * height, (p + 1) * height);
                },
                threads());
        }
        return true;
    }

    // Each row ← L⁻¹ row, in the columns from `begin` to `end`. Those before are done.
    WM_NOINLINE void solve_rows(const Panel<T>& rows, int begin, int end) {
        // Smaller entries are dropped, since their products would be subnormal, which is slow on some CPUs.
        constexpr T negligible = sizeof(T) == 4 ? T(1e-14) : T(1e-100);
        for (int top = std::max(begin, rows.first); top < end; top += height) {
            const Panel<T>& own = panels_[top / height];
            T* tile = rows.column(top);
            const T* triangle = own.column(top);
            rows.subtract_product(own, 0, top, tile);
            for (int c = 0; c < height; ++c) {
                T* column = tile + c * height;
                Vec<T> sums[vectors];
                WM_UNROLL for (int v = 0; v < vectors; ++v) sums[v] = load(column + v * lanes<T>);
                for (int j = 0; j < c; ++j)
                    WM_UNROLL for (int v = 0; v < vectors; ++v) sums[v] -=
                        load(tile + j * height + v * lanes<T>) * triangle[j * height + c];
                if (tile == triangle) {
                    WM_UNROLL for (int v = 0; v < vectors; ++v) store(column + v * lanes<T>, sums[v]);
                    inverse_pivots_[top + c] = 1 / std::sqrt(std::max(column[c], floor_));
                }
                WM_UNROLL for (int v = 0; v < vectors; ++v) {
                    const Vec<T> value = sums[v] * inverse_pivots_[top + c];
                    store(column + v * lanes<T>, vmax(value, -value) < negligible ? Vec<T>{} : value);
                }
            }
        }
    }

    // x ← L⁻¹x
    void forward(T* x) const {
        for (int top = 0; top < size(); top += height) {
            const Panel<T>& panel = panels_[top / height];
            T known[height] = {};
            panel.add_times(x, top, known);
            for (int c = 0; c < height; ++c) {
                const T value = x[top + c] = (x[top + c] - known[c]) * inverse_pivots_[top + c];
                for (int r = 0; r < height; ++r) known[r] += value * panel.column(top + c)[r];
            }
        }
    }

    // x ← L⁻ᵀx
    void backward(T* x) const {
        for (int top = size() - height; top >= 0; top -= height) {
            const Panel<T>& panel = panels_[top / height];
            for (int r = height - 1; r >= 0; --r) {
                const T value = x[top + r] *= inverse_pivots_[top + r];
                for (int c = 0; c < r; ++c) x[top + c] -= value * panel.column(top + c)[r];
            }
            panel.subtract_from(x, top, x + top);
        }
    }

private:
    const T floor_;
    std::vector<Panel<T>> panels_;
    std::vector<T> inverse_pivots_;
};

}  // namespace WM_LEVEL
