// Sorts the entries of a CSR matrix's rows by column. scikit-learn's vectorisers of text leave them in no order.
#include <algorithm>
#include <numeric>

#include "runtime/bindings.hpp"
#include "runtime/simd.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

// Every pair of a row's entries is compared, which needs no branches. In a longer row than this an ordinary sort is quicker.
constexpr int longest_row = 1024;
// About so many entries make a task that is worth handing to a thread.
constexpr int64_t entries_per_task = 1 << 14;

// An entry's place is the number of smaller columns.
template <class T, class Index> void sort_row(T* values, Index* columns, int length) {
    constexpr int step = 2 * lanes<Index>;
    Index keys[longest_row + step], places[longest_row + step];
    T old_values[longest_row];
    std::fill_n(std::copy_n(columns, length, keys), step, 0);
    for (int k = 0; k < length; k += step) {
        const Vec<Index> first = load(keys + k), second = load(keys + k + lanes<Index>);
        Vec<Index> first_places = {}, second_places = {};
        for (int j = 0; j < length; ++j) {
            first_places -= first > splat(keys[j]);
            second_places -= second > splat(keys[j]);
        }
        store(places + k, first_places);
        store(places + k + lanes<Index>, second_places);
    }
    // Equal columns share a place, which leaves the sum short.
    if (std::accumulate(places, places + length, Index()) != length * (length - 1) / 2) return;
    std::copy_n(values, length, old_values);
    for (int k = 0; k < length; ++k) {
        columns[places[k]] = keys[k];
        values[places[k]] = old_values[k];
    }
}

// In place. A row that is long, or has a column twice, stays as it is.
template <class T, class Index> void sort_short_rows(Out<T> values, Out<Index> columns, In<Index> offsets, int threads) {
    const int64_t rows = int64_t(offsets.size()) - 1, entries = std::min(values.size(), columns.size());
    const Index* starts = offsets.data();
    require(cuts_into_runs(starts, rows, entries), "A sparse matrix's offsets are out of range.");
    Call call(threads);
    parallel_ranges(rows, 1 + entries_per_task * rows / (entries + 1), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
            if (const Index length = starts[i + 1] - starts[i]; length <= longest_row)
                sort_row(values.data() + starts[i], columns.data() + starts[i], length);
    });
}

const Bindings row_sort_bindings([](nb::module_& m) {
    m.def("sort_short_rows", sort_short_rows<float, int32_t>);
    m.def("sort_short_rows", sort_short_rows<double, int32_t>);
    m.def("sort_short_rows", sort_short_rows<float, int64_t>);
    m.def("sort_short_rows", sort_short_rows<double, int64_t>);
});

}  // namespace
}  // namespace WM_LEVEL
