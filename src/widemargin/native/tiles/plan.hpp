// Weighted sums of kernel rows: output[column] += weight × K[row, column], for a sparse matrix of weights.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/simd.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {

// The terms of several outputs, regrouped by the tile that their rows fall in.
template <class T> class Plan {
public:
    static constexpr int bundle = 4;  // terms summed in T before they are added in float64
    struct Run {
        int32_t output, begin, end;
    };
    struct Tile {
        std::vector<Run> runs;
        std::vector<int32_t> rows;  // within the tile
        std::vector<T> weights;
    };
    std::vector<Tile> tiles;

    Plan() = default;
    Plan(int64_t rows, int tile_rows) : tiles((rows + tile_rows - 1) / tile_rows), tile_rows_(tile_rows) {}

    // Adds the outputs from `first` to `last`, which are rows of a CSR matrix.
    void add_rows(int64_t first, int64_t last, const int64_t* starts, const int64_t* columns, const double* weights) {
        for (int64_t j = first; j < last; ++j)
            for (int64_t k = starts[j]; k < starts[j + 1]; ++k) {
                if (k % 65536 == 65535) poll();
                add(int32_t(j), columns[k], weights[k]);
            }
    }

    // All the terms of one output must be added before those of the next.
    void add(int32_t output, int64_t row, double weight) {
        Tile& tile = tiles[row / tile_rows_];
        const int32_t size = int32_t(tile.rows.size()), local = int32_t(row % tile_rows_);
        if (size == 0) {
            tile.rows.reserve(tile_rows_);
            tile.weights.reserve(tile_rows_);
        }
        if (tile.runs.empty() || tile.runs.back().output != output) tile.runs.push_back({output, size, size});
        const int32_t at = tile.runs.back().end++;
        if (at == size) {
            tile.rows.resize(size + bundle, local);
            tile.weights.resize(size + bundle, 0);
        }
        tile.rows[at] = local;
        tile.weights[at] = T(weight);
    }

    // outputs[run.output][first + c] += Σ weight × values[row][c], for c < count. With `ahead`, it also prefetches
    // the rows that far down the list.
    static void accumulate(const Tile& tile, const T* const* values, int count, double* const* outputs, int64_t first,
                           int ahead = 0) {
        for (const Run& run : tile.runs) {
            double* out = outputs[run.output] + first;
            int c = 0;
            for (; c + 4 * lanes<T> <= count; c += 4 * lanes<T>) span<4>(tile, run, values, c, out + c, ahead);
            for (; c < count; c += lanes<T>) {
                double sums[lanes<T>] = {};
                span<1>(tile, run, values, c, sums, 0);
                for (int k = 0; k < std::min(lanes<T>, count - c); ++k) out[c + k] += sums[k];
            }
        }
    }

private:
    template <int Vectors>
    static WM_INLINE void span(const Tile& tile, const Run& run, const T* const* values, int c, double* out, int ahead) {
        constexpr int halves = lanes<T> / lanes<double>;
        Vec<double> sums[Vectors * halves] = {};
        for (int32_t term = run.begin; term < run.end; term += bundle) {
            Vec<T> partial[Vectors] = {};
            WM_UNROLL for (int k = 0; k < bundle; ++k) {
                const int32_t row = tile.rows[term + k];
                const Vec<T> weight = splat(tile.weights[term + k]);
                WM_UNROLL for (int v = 0; v < Vectors; ++v) partial[v] += weight * load(values[row] + c + v * lanes<T>);
                if (ahead)
                    WM_UNROLL for (int b = 0; b < Vectors * vector_bytes; b += 64)
                        __builtin_prefetch(values[row + ahead] + c + b / sizeof(T), 0, 2);
            }
            WM_UNROLL for (int v = 0; v < Vectors; ++v) WM_UNROLL for (int h = 0; h < halves; ++h) sums[v * halves + h] +=
                widen<T>(partial[v], h);
        }
        WM_UNROLL for (int v = 0; v < Vectors * halves; ++v)
            store(out + v * lanes<double>, load(out + v * lanes<double>) + sums[v]);
    }

    int tile_rows_ = 1;
};

}  // namespace WM_LEVEL
