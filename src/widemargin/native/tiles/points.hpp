// A view of the user's matrix, in place: dense or CSR, float32 or float64, with indices of 32 or 64 bits.
// A dense one may also be uint8.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/bindings.hpp"

namespace WM_LEVEL {

struct Points {
    using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

    int64_t count, width;
    AnyArray values, columns, starts;  // the last two are empty for a dense matrix
    bool sparse, float64, long_indices;
    bool canonical;  // whether the indices are in range and strictly in order. Only `is_sound` takes points that are not
    bool uint8 = false;

    // Call this before reading a row. `features` is the width that the reader expects.
    void check(int64_t features) const {
        require(canonical, "A sparse matrix's indices are out of range or out of order.");
        require(width == features, "The points have another number of features than the model.");
    }
    void check() const { check(width); }

    int64_t stored() const { return sparse ? start(count) : count * width; }
    int64_t stored(int64_t row) const { return sparse ? start(row + 1) - start(row) : width; }

    // Calls visit(values), with the row's stored values in their own type.
    template <class Visit> auto with_values(int64_t row, Visit&& visit) const {
        const int64_t first = sparse ? start(row) : row * width;
        if (uint8) return visit(static_cast<const uint8_t*>(values.data()) + first);
        return float64 ? visit(static_cast<const double*>(values.data()) + first)
                       : visit(static_cast<const float*>(values.data()) + first);
    }

    // Calls visit(column, value) for each stored value of the row, in the order of the columns.
    template <class Visit> void each(int64_t row, Visit&& visit) const {
        const int64_t size = stored(row);
        with_values(row, [&](auto* x) {
            const auto through = [&](auto* column) {
                for (int64_t k = 0; k < size; ++k) visit(int64_t(column[k]), double(x[k]));
            };
            if (!sparse)
                for (int64_t k = 0; k < size; ++k) visit(k, double(x[k]));
            else if (long_indices) through(static_cast<const int64_t*>(columns.data()) + start(row));
            else through(static_cast<const int32_t*>(columns.data()) + start(row));
        });
    }

    // Prefetches the start of a dense row. The hardware prefetcher follows with the rest.
    // It must be inlined: g++ takes a function that only prefetches for one without effect, and drops the call.
    __attribute__((always_inline)) void prefetch(int64_t row) const {
        const int64_t bytes = sparse ? 0 : width * int64_t(values.itemsize());
        const char* first = static_cast<const char*>(values.data()) + row * bytes;
        for (int64_t at = 0; at < std::min<int64_t>(bytes + 63, 192) && !sparse; at += 64)
            __builtin_prefetch(first + std::min(at, bytes - 1));
    }

    int64_t start(int64_t row) const { return index(starts, row); }
    int64_t column(int64_t row, int64_t k) const { return sparse ? index(columns, start(row) + k) : k; }

private:
    int64_t index(const AnyArray& array, int64_t k) const {
        return long_indices ? static_cast<const int64_t*>(array.data())[k] : static_cast<const int32_t*>(array.data())[k];
    }
};

// ‖u − v‖² from the differences, free of the cancellation in ‖u‖² + ‖v‖² − 2 u·v.
double exact_distance(const Points& first, int64_t u, const Points& second, int64_t v);

// (x − centre)·w. `centre` may be null.
double dot_with(const Points& points, int64_t row, const double* centre, const double* w);

}  // namespace WM_LEVEL
