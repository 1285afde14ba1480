// X Wᵀ and Bᵀ X for many functions, a bundle at a time. Weights have `width` entries for each bundle, one bundle after another.
//
// Dense rows go in tiles, so that each weight that is loaded serves several rows.
#pragma once

#include <vector>

#include "linear/bundles.hpp"

namespace WM_LEVEL::linear {

constexpr int64_t bundles_for(int64_t functions) { return (functions + bundle_size - 1) / bundle_size; }

// As many rows as keep their sums in eight registers.
template <class T> constexpr int tile_rows = std::max(8 / Bundle<T>::parts, 1);

// Up to `tile_rows` rows, which are multiplied together.
template <class T, class Layout> class Tile {
public:
    static constexpr int size = tile_rows<T>;

    explicit Tile(const Layout& X) : X_(X), width_(X.columns + 1), values_(Layout::dense ? size * round_up(width_, run) : 0) {}

    void take(const int64_t* rows, int64_t count) {
        rows_ = rows;
        count_ = int(std::min<int64_t>(count, size));
        if constexpr (Layout::dense) {
            for (int r = 0; r < count_; ++r) {
                const auto* x = X_.stored(rows[r]).first;
                const int64_t whole = X_.columns / run * run;
                for (int64_t first = 0; first < whole; first += run) {
                    T* __restrict place = &values_[first * size + r * run];
                    WM_UNROLL for (int j = 0; j < run; ++j) place[j] = T(x[first + j]);
                }
                for (int64_t j = whole; j < width_; ++j)
                    values_[whole * size + r * run + j - whole] = j < X_.columns ? T(x[j]) : T(X_.constant);
            }
        }
        for (int64_t r = count_; r < std::min<int64_t>(count, 2 * size); ++r) X_.prefetch(rows[r]);
    }

    int count() const { return count_; }

    // The score of row r goes to scores[r * stride].
    WM_INLINE void dot(const Bundle<T>* W, Bundle<T>* scores, int64_t stride) const {
        if constexpr (Layout::dense) {
            Bundle<T> sums[size] = {};
            each_column([&](int64_t j, const T* x) {
                const Bundle<T> weights = W[j];
                WM_UNROLL for (int r = 0; r < size; ++r) sums[r].add(x[r * run], weights);
            });
            WM_UNROLL for (int r = 0; r < size; ++r) if (r < count_) scores[r * stride] = sums[r];
        } else {
            for (int r = 0; r < count_; ++r) scores[r * stride] = bundle_dot(X_, rows_[r], W);
        }
    }

    // W += Σ factors(r) · (row r)
    template <class Factors> WM_INLINE void add(Factors factors, Bundle<T>* W) const {
        if constexpr (Layout::dense) {
            Bundle<T> known[size];
            WM_UNROLL for (int r = 0; r < size; ++r) known[r] = r < count_ ? factors(r) : Bundle<T>{};
            each_column([&](int64_t j, const T* x) {
                Bundle<T> sum = W[j];
                WM_UNROLL for (int r = 0; r < size; ++r) sum.add(x[r * run], known[r]);
                W[j] = sum;
            });
        } else {
            for (int r = 0; r < count_; ++r)
                if (const Bundle<T> known = factors(r); known.any()) bundle_add(X_, rows_[r], known, W);
        }
    }

private:
    // Dense values are copied in runs of this many from each row in turn, so that a column's lie at fixed distances.
    static constexpr int run = 16;

    template <class Visit> WM_INLINE void each_column(Visit visit) const {
        const T* values = values_.data();
        const int64_t width = width_, whole = width / run * run;
        for (int64_t first = 0; first < whole; first += run, values += size * run) {
            WM_UNROLL for (int j = 0; j < run; ++j) visit(first + j, values + j);
        }
        for (int64_t j = whole; j < width; ++j) visit(j, values++);
    }

    const Layout X_;
    const int64_t width_;
    std::vector<T> values_;
    const int64_t* rows_ = nullptr;
    int count_ = 0;
};

// Calls use(k, scores) with the scores of row chosen[k], for each k below `count`. It may overwrite them.
template <class T, class Use>
void score_bundles(const Rows& rows, const int64_t* chosen, int64_t count, const Bundle<T>* W, int64_t bundles, Use use) {
    rows.visits += count;
    std::visit(
        [&](const auto& X) {
            parallel_ranges(count, round_up(4 * rows.grain(bundles), tile_rows<T>), [&](int64_t begin, int64_t end) {
                rows.check();
                Tile<T, std::decay_t<decltype(X)>> tile(X);
                std::vector<Bundle<T>> scores(tile.size * bundles);
                for (int64_t k = begin; k < end; k += tile.size) {
                    tile.take(chosen + k, end - k);
                    for (int64_t b = 0; b < bundles; ++b) tile.dot(W + b * rows.width, &scores[b], bundles);
                    for (int r = 0; r < tile.count(); ++r) use(k + r, &scores[r * bundles]);
                }
            });
        },
        rows.layout);
}

// Sums factors(k, b) · (row chosen[k]) over k for each bundle b, and calls use(b, sums) with their `width` entries.
// The pieces of a sum follow from the sizes alone, so that the threads do not change the rounding.
template <class T, class Factors, class Use>
void combine_bundles(const Rows& rows, const int64_t* chosen, int64_t count, int64_t bundles, Factors factors, Use use) {
    const int64_t width = rows.width, grain = round_up(rows.grain(), tile_rows<T>);
    const int64_t worthwhile = std::min(count / grain, count * rows.mean_length / (16 * width));
    std::visit(
        [&](const auto& X) {
            // A dense tile is a copy, so it serves several bundles. A sparse one has a single bundle's weights to itself in the cache.
            const int64_t group = X.dense ? std::min(bundles, 1 + (1 << 12) / width) : 1, groups = (bundles + group - 1) / group;
            const int64_t pieces = std::clamp<int64_t>(worthwhile, 1, (16 + groups - 1) / groups);
            rows.visits += groups * count;
            parallel_for(groups, [&](int64_t index) {
                const int64_t first = index * group, size = std::min(group, bundles - first), length = size * width;
                Buffer memory;
                Bundle<T>* sums = memory.resize<Bundle<T>>(pieces * length);
                parallel_for(pieces, [&](int64_t piece) {
                    Tile<T, std::decay_t<decltype(X)>> tile(X);
                    const int64_t begin = count * piece / pieces, end = count * (piece + 1) / pieces;
                    std::fill_n(sums + piece * length, length, Bundle<T>{});
                    for (int64_t k = begin; k < end; k += tile.size) {
                        if ((k - begin) % grain == 0) rows.check();
                        tile.take(chosen + k, end - k);
                        for (int64_t b = 0; b < size; ++b)
                            tile.add([&](int r) { return factors(k + r, first + b); }, sums + piece * length + b * width);
                    }
                });
                for (int64_t piece = 1; piece < pieces; ++piece)
                    for (int64_t j = 0; j < length; ++j) sums[j].add(1, sums[piece * length + j]);
                for (int64_t b = 0; b < size; ++b) use(first + b, sums + b * width);
            });
        },
        rows.layout);
}

}  // namespace WM_LEVEL::linear
