// Kernel values between the training points and any others: a layout, a kernel function, and one precision.
#pragma once

#include <algorithm>

#include "kernel_function.hpp"
#include "layout.hpp"
#include "plan.hpp"
#include "threads.hpp"

namespace WM_LEVEL {

template <class T>
class Tiles {
public:
    static constexpr int most_rows = 192;  // in any layout's tile

    const Points& points;
    const std::unique_ptr<Layout<T>> layout;
    const std::vector<double> centre;
    KernelFunction function;
    // Above this sum of squared norms, ‖u‖² + ‖v‖² − 2 u·v has lost too much, and near pairs are measured directly.
    double safe_norms, near;

    // `ids` may be null, for the points from `first` on.
    void pack_columns(const Points& source, const int64_t* ids, int64_t first, int count, Pack<T>& pack) const {
        describe(source, ids, first, count, pack);
        layout->pack_columns(pack);
    }

    std::vector<Pack<T>> pack_rows(const int64_t* ids, int64_t count, const Points* source = nullptr) const {
        const int size = layout->tile_rows;
        std::vector<Pack<T>> packs((count + size - 1) / size);
        parallel_for(packs.size(), [&](int64_t t) {
            describe(source ? *source : points, ids, t * size, int(std::min<int64_t>(size, count - t * size)), packs[t]);
            layout->pack_rows(packs[t]);
        }, count * (points.stored() / points.count) < 32768 ? 1 : 1 << 30);
        return packs;
    }

    // Turns one row's dot products with `count` columns into kernel values. `out` may be `dots`.
    WM_INLINE void finish(const T* dots, T norm, const T* norms, int count, T* out) const {
        const auto distance = [=](int c) __attribute__((always_inline)) { return (load(norms + c) + norm) - T(2) * load(dots + c); };
        function.apply(dots, distance, int(round_up(count, 2 * lanes<T>)), out);
    }

    // For each tile of rows × columns[0, last): writes row r's values at destination(r) + first, or in place if
    // that is null, and then calls use(values, first, count). With `raw`, destinations get the dot products instead.
    template <class Destination, class Use>
    void sweep(const Pack<T>& rows, const Pack<T>& columns, int last, bool raw, Destination destination, Use use) const {
        thread_local Buffer scratch;
        const int stride = layout->tile_columns;
        T* tile = scratch.resize<T>(layout->tile_rows * stride);
        const T* values[most_rows];
        for (int first = 0; first < last; first += stride) {
            const int count = std::min(stride, last - first);
            layout->multiply(rows, columns, first, count, tile);
            for (int r = 0; r < rows.size(); ++r) {
                T *dots = tile + r * stride, *kept = destination(r);
                if (kept && raw) std::copy_n(dots, round_up(count, 2 * lanes<T>), kept + first);
                T* out = kept && !raw ? kept + first : dots;
                if (rows.norms[r] * 4 > safe_norms)
                    finish_with_care(rows, r, columns, first, count, dots, out);
                else
                    finish(dots, rows.norms[r], &columns.norms[first], count, out);
                values[r] = out;
            }
            use(values, first, count);
        }
    }

    // outputs[·][first + c] += the plan's sums over all the rows, for each column c of the pack.
    void product(const std::vector<Pack<T>>& rows, const Plan<T>& plan, const Pack<T>& columns, double* const* outputs,
                 int64_t first) const {
        for (size_t t = 0; t < rows.size(); ++t) {
            if (t % 8 == 7 || points.width > 1024) poll();
            sweep(rows[t], columns, columns.size(), false, [](int) -> T* { return nullptr; },
                  [&](const T* const* values, int c, int count) {
                      Plan<T>::accumulate(plan.tiles[t], values, count, outputs, first + c);
                  });
        }
    }

    // The Gram matrix of some points, with rows `stride` apart: a multiple of `strip`.
    void gram(const int64_t* ids, int count, T* out, int64_t stride) const {
        const std::vector<Pack<T>> rows = pack_rows(ids, count);
        // With many features, mirroring a triangle is cheaper than computing it.
        const bool mirror = layout->column_bytes(points) > 256 && count > 2 * strip;
        const int width = count > 4 * chunk || layout->tile_columns == chunk ? chunk : 2 * strip;
        const int size = layout->tile_rows;
        parallel_ranges(count, width, [&](int64_t begin, int64_t end) {
            Pack<T> columns;
            pack_columns(points, ids, begin, int(end - begin), columns);
            for (size_t t = mirror ? begin / size : 0; t < rows.size(); ++t) {
                if (t % 8 == 7 || points.width > 1024) poll();
                const int last = int(std::min<int64_t>(end, mirror ? round_up((t + 1) * size, strip) : end) - begin);
                sweep(rows[t], columns, last, false, [&](int r) { return out + (t * size + r) * stride + begin; },
                      [](const T* const*, int, int) {});
            }
        });
        if (!mirror) return;
        parallel_ranges(count, strip, [&](int64_t begin, int64_t end) {
            for (int64_t first = begin; first < count; first += 16)
                for (int64_t i = begin; i < end; ++i)
                    for (int64_t j = std::max(first, i + 1); j < std::min<int64_t>(first + 16, count); ++j)
                        out[i * stride + j] = out[j * stride + i];
        });
    }

private:
    static void describe(const Points& source, const int64_t* ids, int64_t first, int count, Pack<T>& pack) {
        pack.source = &source;
        pack.ids.resize(count);
        for (int k = 0; k < count; ++k) pack.ids[k] = ids ? ids[first + k] : first + k;
        pack.norms.assign(round_up(count, strip), 0);
    }

    void finish_with_care(const Pack<T>& rows, int r, const Pack<T>& columns, int first, int count, const T* dots,
                          T* out) const {
        T distances[chunk];
        const int width = int(round_up(count, 2 * lanes<T>));
        for (int c = 0; c < width; ++c) {
            const T norms = rows.norms[r] + columns.norms[first + c];
            distances[c] = norms - 2 * dots[c];
            if (c < count && norms > safe_norms && !(distances[c] - T(1e-12) * norms > near))
                distances[c] = T(exact_distance(*rows.source, rows.ids[r], *columns.source, columns.ids[first + c]));
        }
        function.apply(dots, [&](int c) { return load(distances + c); }, width, out);
    }
};

}  // namespace WM_LEVEL
