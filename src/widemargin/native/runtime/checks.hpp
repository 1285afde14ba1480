// The checks that a bound function makes on its arrays, before it reads them. Each fault is a ValueError.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

inline void require(bool holds, const char* what) {
    if (!holds) throw std::invalid_argument(what);
}

template <class Array> bool has_size(const Array& array, int64_t size) { return int64_t(array.size()) == size; }
template <class Array> bool has_size(const std::optional<Array>& array, int64_t size) { return !array || has_size(*array, size); }

// Each array has `size` entries, or is an optional one that was left out.
template <class... Arrays> void require_size([[maybe_unused]] int64_t size, const Arrays&... arrays) {
    require((has_size(arrays, size) && ...), "An array has the wrong size.");
}

template <class Array> void require_matrix(const Array& array, int64_t rows, int64_t least_columns) {
    require(array.ndim() == 2 && int64_t(array.shape(0)) == rows && int64_t(array.shape(1)) >= least_columns,
            "A matrix has the wrong shape.");
}

// Whether 0 ≤ index < bound for each. This loop and the next have no early exit, so that they vectorise.
template <class Index> bool all_below(const Index* indices, int64_t count, int64_t bound) {
    Index lowest = 0, highest = -1;
    for (int64_t k = 0; k < count; ++k) {
        lowest = indices[k] < lowest ? indices[k] : lowest;
        highest = indices[k] > highest ? indices[k] : highest;
    }
    return lowest >= 0 && highest < bound;
}

// Whether `offsets` cuts at most `total` items into `runs` runs, from the first item on.
template <class Index> bool cuts_into_runs(const Index* offsets, int64_t runs, int64_t total) {
    if (runs < 0) return false;
    Index falls = 0;
    for (int64_t k = 0; k < runs; ++k) falls |= offsets[k + 1] < offsets[k];
    return !falls && offsets[0] == 0 && offsets[runs] <= total;
}

template <class Array> void require_indices(const Array& indices, int64_t bound) {
    require(all_below(indices.data(), indices.size(), bound), "An index is out of range.");
}

// `offsets` has the start of each of `runs` runs, and then the end of the last, which is `total`.
template <class Array> void require_offsets(const Array& offsets, int64_t runs, int64_t total) {
    require(has_size(offsets, runs + 1) && cuts_into_runs(offsets.data(), runs, total) && offsets.data()[runs] == total,
            "Offsets must ascend from zero to the number of items.");
}

// The arrays of a CSR matrix of weights with this many columns.
template <class Indices, class Values>
void require_csr(const Indices& starts, const Indices& columns, const Values& values, int64_t width) {
    require_indices(columns, width);
    require_offsets(starts, int64_t(starts.size()) - 1, columns.size());
    require_size(columns.size(), values);
}

// Whether a CSR matrix's indices point inside it. `room` is the length of its arrays of columns and values.
template <class Index> bool csr_in_range(const Index* columns, const Index* starts, int64_t rows, int64_t width, int64_t room) {
    return width >= 0 && cuts_into_runs(starts, rows, room) && all_below(columns, starts[rows], width);
}

// Whether each row's columns strictly ascend, given `csr_in_range`. It counts all descents in one vectorised loop, and
// subtracts those at the start of a row.
template <class Index> bool csr_in_order(const Index* columns, const Index* starts, int64_t rows) {
    int64_t falls = 0;
    for (int64_t k = 1, end = starts[rows]; k < end; ++k) falls += columns[k] <= columns[k - 1];
    for (int64_t row = 0; row < rows; ++row)
        if (const int64_t k = starts[row]; 0 < k && k < starts[row + 1]) falls -= columns[k] <= columns[k - 1];
    return falls == 0;
}
