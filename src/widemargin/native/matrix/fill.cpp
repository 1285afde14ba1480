// Builds a kernel matrix from the blocks that a kernel function returns.
//
// Rows are in the order in which they were computed, and columns in the order of the points.
#include <algorithm>

#include "tiles/points.hpp"

namespace WM_LEVEL {
namespace {

// matrix[first + r, columns[c]] = block[r, c]. Returns whether all the values are finite.
template <class T> bool store_block(Out<T> matrix, int64_t first, In<int64_t> columns, const Points& block, int threads) {
    require(matrix.ndim() == 2 && !block.sparse && 0 <= first && first <= int64_t(matrix.shape(0)) - block.count,
            "The block does not fit the matrix.");
    block.check(columns.size());
    require_indices(columns, matrix.shape(1));
    const int64_t *to = columns.data(), width = columns.size();
    const bool consecutive = std::adjacent_find(to, to + width, [](int64_t a, int64_t b) { return b != a + 1; }) == to + width;
    Call call(threads);
    std::atomic<bool> finite{true};
    parallel_ranges(block.count, 64, [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
            T* row = matrix.data() + (first + r) * matrix.shape(1);
            int infinite = 0;
            const auto store_at = [&](auto column) {
                block.with_values(r, [&](auto* x) {
                    for (int64_t c = 0, end = width; c < end; ++c) {
                        const T value = row[column(c)] = T(x[c]);
                        infinite |= !(value - value == 0);
                    }
                });
            };
            if (consecutive && width) store_at([start = *to](int64_t c) { return start + c; });
            else store_at([to](int64_t c) { return to[c]; });
            if (infinite) finite = false;
        }
    });
    return finite;
}

// Row i is that of `points[i]`. The rows from `first` on get their values against the earlier rows' points, by symmetry.
template <class T> void mirror_rows(Out<T> matrix, int64_t first, In<int64_t> points, int threads) {
    require(matrix.ndim() == 2 && 0 <= first && size_t(first) <= points.size() && points.size() <= matrix.shape(0),
            "The rows do not fit the matrix.");
    const int64_t width = matrix.shape(1), *point = points.data();
    require_indices(points, width);
    Call call(threads);
    // Small tiles, so that the cache lines of both sides are used whole. The hardware prefetcher cannot follow so many rows.
    constexpr int64_t rows = 64, columns = 16, line = 64 / sizeof(T);
    T* const values = matrix.data();
    parallel_ranges(points.size() - first, rows, [=](int64_t begin, int64_t end) {
        for (int64_t top = 0; top < first; top += columns) {
            const int64_t bottom = std::min(top + columns, first), next_bottom = std::min(bottom + columns, first);
            for (int64_t j = bottom; j < next_bottom; ++j)
                for (int64_t i = first + begin; i < first + end; i += line) __builtin_prefetch(values + j * width + point[i]);
            for (int64_t i = first + begin; i < first + end; ++i) {
                for (int64_t j = bottom; j < next_bottom; j += line) __builtin_prefetch(values + i * width + point[j], 1);
                for (int64_t j = top; j < bottom; ++j) values[i * width + point[j]] = values[j * width + point[i]];
            }
        }
    });
}

const Bindings fill_bindings([](nb::module_& m) {
    m.def("store_block", &store_block<float>).def("store_block", &store_block<double>);
    m.def("mirror_rows", &mirror_rows<float>).def("mirror_rows", &mirror_rows<double>);
});

}  // namespace
}  // namespace WM_LEVEL
