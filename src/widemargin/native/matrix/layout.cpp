// Kernel values that are read from a matrix in place: the user's, or the rows that a kernel function has given so far.
//
// The layout gives them in place of dot products, and k(x, x) as a point's norm. Its `Tiles` have the linear function.
#include "tiles/tiles.hpp"

namespace WM_LEVEL {
namespace {

template <class T> class MatrixLayout : public Layout<T> {
public:
    // Point i's values are row `slots[i]` of the matrix, or missing if that is negative. Both arrays may change between calls.
    MatrixLayout(const int64_t* slots, const double* diagonal) : slots_(slots), diagonal_(diagonal) {
        this->tile_rows = 16;
        this->tile_columns = chunk;
        this->row_group = 1;
    }

    int64_t column_bytes(const Points&) const override { return sizeof(T) + 16; }

    void pack_rows(Pack<T>& rows) const override {
        pack_columns(rows);
        rows.starts.clear();
        for (int64_t id : rows.ids) {
            require(0 <= slots_[id] && slots_[id] < rows.source->count, "A row of the kernel matrix is missing.");
            rows.starts.push_back(slots_[id]);
        }
    }

    void pack_columns(Pack<T>& columns) const override {
        require(!columns.source->sparse && columns.source->count == columns.source->width, "A kernel matrix must be square.");
        for (int c = 0; c < columns.size(); ++c) columns.norms[c] = T(diagonal_[columns.ids[c]]);
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        const int64_t* ids = &columns.ids[first];
        for (int r = 0; r < rows.size(); ++r) {
            // The pieces of rows are too short for the hardware prefetcher, so each fetches the next one's.
            const int64_t next = (rows.starts[std::min(r + 1, rows.size() - 1)] - rows.starts[r]) * rows.source->width;
            T* out = tile + r * chunk;
            rows.source->with_values(rows.starts[r], [&](auto* row) {
                for (int c = 0; c < width; ++c) {
                    __builtin_prefetch(row + next + ids[c]);
                    out[c] = T(row[ids[c]]);
                }
            });
            std::fill(out + width, out + round_up(width, 2 * lanes<T>), T(0));
        }
    }

private:
    const int64_t* slots_;
    const double* diagonal_;
};

template <class T> Tiles<T>* matrix_tiles(const Points& matrix, Out<int64_t> slots, Out<double> diagonal) {
    require(!matrix.sparse && matrix.count == matrix.width, "A kernel matrix must be square.");
    require_size(matrix.count, slots, diagonal);
    const double never = std::numeric_limits<double>::infinity();
    const int64_t room = int64_t(1) << 24;  // a pack holds only indices
    auto layout = std::make_unique<MatrixLayout<T>>(slots.data(), diagonal.data());
    return new Tiles<T>{matrix, std::move(layout), {}, KernelFunction::identity(), never, never, false, room, room};
}

const Bindings layout_bindings([](nb::module_& m) {
    const auto bind = [&](const char* name, auto function) {
        m.def(name, function, nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>());
    };
    bind("matrix_tiles32", &matrix_tiles<float>);
    bind("matrix_tiles64", &matrix_tiles<double>);
});

}  // namespace
}  // namespace WM_LEVEL
