// The product of the whole Gram matrix with a few vectors. Each kernel value below the diagonal serves twice.
#pragma once

#include "tiles/tiles.hpp"

namespace WM_LEVEL {

// sums[j * stride + r] += Σ_c values[r][c] × weights[j * chunk + c]: a tile's mirror image above the diagonal.
template <class T>
void add_mirrored(const T* const* values, int rows, int count, const T* weights, int64_t outputs, double* sums, int64_t stride) {
    constexpr int together = 4;  // rows, which share each load of the weights and hide the latency of the additions
    for (int64_t j = 0; j < outputs; ++j, weights += chunk, sums += stride)
        for (int first = 0; first < rows; first += together) {
            const T* row[together];
            WM_UNROLL for (int k = 0; k < together; ++k) row[k] = values[std::min(first + k, rows - 1)];
            Vec<T> partial[together] = {};
            int c = 0;
            for (; c + lanes<T> <= count; c += lanes<T>)
                WM_UNROLL for (int k = 0; k < together; ++k) partial[k] += load(row[k] + c) * load(weights + c);
            WM_UNROLL for (int k = 0; k < together; ++k) {
                double sum = sum_of(sizeof(T) == 4 ? widen<T>(partial[k], 0) + widen<T>(partial[k], 1) : widen<T>(partial[k], 0));
                for (int rest = c; rest < count; ++rest) sum += row[k][rest] * weights[rest];
                if (first + k < rows) sums[first + k] += sum;
            }
        }
}

// out += weights × K, where both have a row for each output and a column for each of the tiles' points.
//
// A band of rows meets the columns up to its own. Each task owns the outputs of its columns, but all add to those of the
// band. So each keeps its own sums for the band, which are added in order, whatever the number of threads.
template <class T> void symmetric_product(const Tiles<T>& tiles, const double* weights, int64_t outputs, double* out) {
    constexpr int64_t pack_bytes = 1 << 19;  // of columns, which then stay in the second cache
    constexpr int64_t tallest_band = 1536;   // a band's square on the diagonal is computed whole
    constexpr int64_t band_per_width = 12;   // enough rows to pay for packing the columns again
    const int64_t count = tiles.points.count, size = tiles.layout->tile_rows;
    const int64_t width =
        std::clamp<int64_t>(pack_bytes / tiles.packed_bytes() / strip * strip, tiles.layout->tile_columns, chunk);
    const int64_t band =
        std::min(tiles.rows_at_once(), round_up(std::min({band_per_width * width, tallest_band, 1 + count / 8}), size));
    std::vector<double*> results(outputs);
    for (int64_t j = 0; j < outputs; ++j) results[j] = out + j * count;
    std::vector<int64_t> ids(band);
    std::vector<double> mirrored;
    for (int64_t top = 0; top < count; top += band) {
        const int64_t height = std::min(band, count - top), tasks = (top + width - 1) / width;
        Plan<T> plan(height, int(size));
        for (int64_t r = 0; r < height; ++r) ids[r] = top + r;
        for (int32_t j = 0; j < outputs; ++j)
            for (int64_t r = 0; r < height; ++r) plan.add(j, r, weights[j * count + top + r]);
        const std::vector<Pack<T>> rows = tiles.pack_rows(ids.data(), height);
        mirrored.assign(tasks * outputs * height, 0);
        parallel_ranges(top + height, width, [&](int64_t begin, int64_t end) {
            Pack<T>& columns = scratch<Pack<T>>();
            tiles.pack_columns(tiles.points, nullptr, begin, int(end - begin), columns);
            if (begin >= top) return tiles.product(rows, plan.tiles.data(), columns, results.data(), begin);
            std::vector<T> across(outputs * chunk);  // zero for the band's own columns, which need no mirror
            for (int64_t j = 0; j < outputs; ++j)
                std::copy(weights + j * count + begin, weights + j * count + std::min(end, top), &across[j * chunk]);
            for (size_t t = 0; t < rows.size(); ++t) {
                poll();
                double* sums = &mirrored[begin / width * outputs * height + t * size];
                tiles.sweep(
                    rows[t], columns, columns.size(), false, [](int) -> T* { return nullptr; },
                    [&](const T* const* values, int c, int length) {
                        Plan<T>::accumulate(plan.tiles[t], values, length, results.data(), begin + c);
                        add_mirrored(values, rows[t].size(), length, &across[c], outputs, sums, height);
                    });
            }
        });
        for (int64_t k = 0; k < tasks * outputs; ++k)
            for (int64_t r = 0; r < height; ++r) results[k % outputs][top + r] += mirrored[k * height + r];
    }
}

}  // namespace WM_LEVEL
