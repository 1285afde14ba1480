// Kernel values between the training points and any others: a layout, a kernel function, and one precision.
#pragma once

#include <algorithm>

#include "runtime/threads.hpp"
#include "tiles/kernel_function.hpp"
#include "tiles/layout.hpp"
#include "tiles/plan.hpp"

namespace WM_LEVEL {

template <class T> class Tiles {
public:
    static constexpr int most_rows = 192;  // in any layout's tile

    const Points& points;
    const std::unique_ptr<Layout<T>> layout;
    const std::vector<double> centre;
    KernelFunction function;
    // Above this sum of squared norms, ‖u‖² + ‖v‖² − 2 u·v has lost too much, and near pairs are measured directly.
    double safe_norms, near;
    bool cached;  // whether a value costs more to compute than to copy
    // Bytes for temporary packs, which are used once: rows for all threads together, and columns for each thread.
    int64_t row_room, column_room;

    int64_t packed_bytes() const { return layout->column_bytes(points); }

    // How many rows may be packed at a time: whole tiles, so that the batches change no rounding.
    int64_t rows_at_once() const {
        return std::max<int64_t>(row_room / packed_bytes() / layout->tile_rows, 1) * layout->tile_rows;
    }

    // How many columns a thread packs at a time. Where a tile spans a pack, rounding depends on the pack, so it stays whole.
    int columns_at_once() const {
        return int(std::clamp<int64_t>(column_room / packed_bytes() / strip * strip, layout->tile_columns, chunk));
    }

    // `ids` may be null, for the points from `first` on.
    WM_NOINLINE void pack_columns(const Points& source, const int64_t* ids, int64_t first, int count, Pack<T>& pack) const {
        start_pack(source, ids, first, count, pack);
        layout->pack_columns(pack);
    }

    // A pack of some of another's columns, if the layout has `words`. Copying them is quicker than packing them again.
    WM_NOINLINE void take_columns(const Pack<T>& columns, const std::vector<int>& positions, Pack<T>& taken) const {
        const auto take = [&](const auto& from, auto& to, size_t size) {
            to.assign(size, 0);
            for (size_t k = 0; k < positions.size(); ++k) to[k] = from[positions[k]];
        };
        taken.source = columns.source;
        take(columns.ids, taken.ids, positions.size());
        take(columns.norms, taken.norms, round_up(positions.size(), strip));
        layout->take_columns(columns, positions, taken);
    }

    WM_NOINLINE std::vector<Pack<T>> pack_rows(const int64_t* ids, int64_t count, const Points* source = nullptr) const {
        const int size = layout->tile_rows;
        std::vector<Pack<T>> packs((count + size - 1) / size);
        parallel_for(
            packs.size(),
            [&](int64_t t) {
                start_pack(source ? *source : points, ids, t * size, int(std::min<int64_t>(size, count - t * size)), packs[t]);
                layout->pack_rows(packs[t]);
            },
            count * (points.stored() / std::max<int64_t>(points.count, 1)) < 32768 ? 1 : 1 << 30);
        return packs;
    }

    // Turns one row's dot products with `count` columns into kernel values. `out` may be `dots`.
    WM_INLINE void finish(const T* dots, T norm, const T* norms, int count, T* out) const {
        const int width = int(round_up(count, 2 * lanes<T>));
        if (function.is_exponential()) function.apply_exponential(RowPairs<T>{dots, norm, norms}, width, out);
        else finish_any_kernel(dots, norm, norms, width, out);
    }

    // For each tile of rows × columns[0, last): writes row r's values at destination(r) + first, or in place if
    // that is null, and then calls use(values, first, count). With `keeps_dots`, destinations get the dot products instead.
    template <class Destination, class Use>
    void sweep(const Pack<T>& rows, const Pack<T>& columns, int last, bool keeps_dots, Destination destination, Use use) const {
        const int stride = layout->tile_columns;
        T* tile = tile_memory();
        const T* values[most_rows];
        for (int first = 0; first < last; first += stride) {
            const int count = std::min(stride, last - first);
            layout->multiply(rows, columns, first, count, tile);
            for (int r = 0; r < rows.size(); ++r) {
                T *dots = tile + r * stride, *kept = destination(r);
                // The hardware prefetcher does not follow many rows that are each written a tile at a time.
                if (kept && first + stride < last)
                    for (int c = 0; c < stride; c += 64 / sizeof(T)) __builtin_prefetch(kept + first + stride + c, 1);
                if (kept && keeps_dots) std::copy_n(dots, round_up(count, 2 * lanes<T>), kept + first);
                T* out = kept && !keeps_dots ? kept + first : dots;
                if (rows.norms[r] * 4 > safe_norms) finish_with_exact_distances(rows, r, columns, first, count, dots, out);
                else finish(dots, rows.norms[r], &columns.norms[first], count, out);
                values[r] = out;
            }
            use(values, first, count);
        }
    }

    // outputs[·][first + c] += the sums of `terms` over the rows, for each column c of the pack. Both go tile by tile.
    WM_NOINLINE void product(const std::vector<Pack<T>>& rows, const typename Plan<T>::Tile* terms, const Pack<T>& columns,
                             double* const* outputs, int64_t first) const {
        for (size_t t = 0; t < rows.size(); ++t) {
            if (t % 8 == 7 || points.width > 1024) poll();
            if (terms[t].runs.size() == 1 && fused(rows[t], terms[t], columns, outputs[terms[t].runs[0].output] + first))
                continue;
            sweep(
                rows[t], columns, columns.size(), false, [](int) -> T* { return nullptr; },
                [&](const T* const* values, int c, int count) {
                    Plan<T>::accumulate(terms[t], values, count, outputs, first + c);
                });
        }
    }

    // The Gram matrix of some points, with rows `stride` apart: a multiple of `strip`. Where values cost more than a copy,
    // only the lower triangle is computed. With `places`, row i of the matrix goes to row places[i] of `out`.
    WM_NOINLINE void gram(const int64_t* ids, int count, T* out, int64_t stride, const int64_t* places = nullptr) const {
        const auto row_at = [=](int64_t i) { return out + (places ? places[i] : i) * stride; };
        const bool mirror = cached && count > 2 * strip;
        const int width = std::min(count > 4 * chunk || layout->tile_columns == chunk ? chunk : 2 * strip, columns_at_once());
        const int64_t size = layout->tile_rows, batch = rows_at_once();
        for (int64_t top = 0; top < count; top += batch) {
            const int64_t bottom = std::min<int64_t>(top + batch, count);
            const std::vector<Pack<T>> rows = pack_rows(ids + top, bottom - top);
            parallel_ranges(count, width, [&](int64_t begin, int64_t end) {
                if (mirror && begin >= bottom) return;
                Pack<T> columns;
                pack_columns(points, ids, begin, int(end - begin), columns);
                const int64_t first = mirror ? std::max<int64_t>(begin - top, 0) / size : 0;
                parallel_for(
                    rows.size() - first,
                    [&](int64_t k) {
                        const int64_t row = top + (first + k) * size;
                        const int last = int(std::min<int64_t>(end, mirror ? round_up(row + size, strip) : end) - begin);
                        sweep(
                            rows[first + k], columns, last, false, [&](int r) { return row_at(row + r) + begin; },
                            [](const T* const*, int, int) {});
                    },
                    cached && count <= 2 * width ? 1 << 30 : 1);
            });
        }
        if (!mirror) return;
        parallel_ranges(count, strip, [&](int64_t begin, int64_t end) {
            for (int64_t first = begin; first < count; first += 16) {
                const int64_t size = std::min<int64_t>(16, count - first);
                const T* below[16];
                for (int64_t j = 0; j < size; ++j) below[j] = row_at(first + j);
                for (int64_t i = begin; i < end; ++i) {
                    T* to = row_at(i) + first;
                    for (int64_t j = std::max<int64_t>(i + 1 - first, 0); j < size; ++j) to[j] = below[j][i];
                }
            }
        });
    }

private:
    T* tile_memory() const {
        thread_local Buffer tile;
        return tile.resize<T>(layout->tile_rows * layout->tile_columns);
    }

    // Values that are each used once can be summed from registers, without being stored. Returns whether it has done that.
    bool fused(const Pack<T>& rows, const typename Plan<T>::Tile& terms, const Pack<T>& columns, double* out) const {
        if (!std::is_same_v<T, float> || (function.exponential_rate() == 0 && !function.low_polynomial())) return false;
        const int stride = layout->tile_columns, end = terms.runs[0].end;
        const T rate = T(function.exponential_rate());
        T by_row[most_rows] = {};
        for (int term = 0; term < end; ++term) by_row[terms.rows[term]] += terms.weights[term];
        if (layout->add_values(rows, by_row, columns, function, out)) return true;
        if (rate == 0) return false;
        T* tile = tile_memory();
        for (int first = 0; first < columns.size(); first += stride) {
            const int count = std::min(stride, columns.size() - first), width = int(round_up(count, lanes<T>));
            layout->multiply(rows, columns, first, count, tile);
            alignas(64) double sums[chunk];
            std::fill_n(sums, width, 0.0);
            for (int term = 0; term < end; term += Plan<T>::bundle) {
                const T* dots[Plan<T>::bundle];
                T norms[Plan<T>::bundle], weights[Plan<T>::bundle];
                WM_UNROLL for (int k = 0; k < Plan<T>::bundle; ++k) {
                    const int r = terms.rows[term + k];
                    dots[k] = tile + r * stride;
                    norms[k] = rows.norms[r];
                    weights[k] = terms.weights[term + k];
                }
                for (int c = 0; c < width; c += lanes<T>) {
                    const Vec<T> others = load(&columns.norms[first + c]);
                    Vec<T> x[Plan<T>::bundle], partial{};
                    WM_UNROLL for (int k = 0; k < Plan<T>::bundle; ++k) x[k] =
                        ((others + norms[k]) - T(2) * load(dots[k] + c)) * rate;
                    two_to_the<T>(x);
                    WM_UNROLL for (int k = 0; k < Plan<T>::bundle; ++k) partial += weights[k] * x[k];
                    WM_UNROLL for (int h = 0; h < lanes<T>; h += lanes<double>)
                        store(sums + c + h, load(sums + c + h) + widen<T>(partial, h != 0));
                }
            }
            for (int c = 0; c < count; ++c) out[first + c] += sums[c];
        }
        return true;
    }

    static void start_pack(const Points& source, const int64_t* ids, int64_t first, int count, Pack<T>& pack) {
        pack.source = &source;
        pack.ids.resize(count);
        for (int k = 0; k < count; ++k) source.prefetch(pack.ids[k] = ids ? ids[first + k] : first + k);
        pack.norms.assign(round_up(count, strip), 0);
    }

    WM_NOINLINE void finish_any_kernel(const T* dots, T norm, const T* norms, int width, T* out) const {
        function.apply(RowPairs<T>{dots, norm, norms}, width, out);
    }

    WM_NOINLINE void finish_with_exact_distances(const Pack<T>& rows, int r, const Pack<T>& columns, int first, int count,
                                                 const T* dots, T* out) const {
        T distances[chunk];
        const int width = int(round_up(count, 2 * lanes<T>));
        for (int c = 0; c < width; ++c) {
            const T norms = rows.norms[r] + columns.norms[first + c];
            distances[c] = norms - 2 * dots[c];
            if (c < count && norms > safe_norms && !(distances[c] - T(1e-12) * norms > near))
                distances[c] = T(exact_distance(*rows.source, rows.ids[r], *columns.source, columns.ids[first + c]));
        }
        function.apply(MeasuredPairs<T>{{dots, rows.norms[r], &columns.norms[first]}, distances}, width, out);
    }
};

// Compiled once, in tiles.cpp. Other files skip the members that are marked WM_NOINLINE.
extern template class Tiles<float>;
extern template class Tiles<double>;

}  // namespace WM_LEVEL
