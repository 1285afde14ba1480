// Kernel expansions for one query, or a few.
//
// A batch of queries fills the vector lanes, and one query would leave them idle. So here the roles are swapped: the
// support vectors are the columns, packed once, and the queries are the rows. A call is one pass over those packs, and
// a sparse query reads only the features that it has.
#include "tiles/tiles.hpp"

namespace WM_LEVEL {
namespace {

template <class T> class FewRowExpansion {
public:
    // The weights are a CSR matrix with a row for each function, and a column for each of the tiles' points.
    FewRowExpansion(const Tiles<T>& tiles, In<int64_t> starts, In<int64_t> columns, In<double> weights, int threads)
        : tiles_(tiles), outputs_(int64_t(starts.size()) - 1), packs_((tiles.points.count + chunk - 1) / chunk) {
        require_csr(starts, columns, weights, tiles.points.count);
        Call call(threads);
        parallel_ranges(tiles.points.count, chunk, [&](int64_t begin, int64_t end) {
            tiles.pack_columns(tiles.points, nullptr, begin, int(end - begin), packs_[begin / chunk]);
        });
        plan_ = Plan<T>(tiles.points.count, tiles.layout->tile_rows);
        plan_.add_rows(0, outputs_, starts.data(), columns.data(), weights.data());
    }

    FewRowExpansion(const FewRowExpansion&) = delete;

    // out[j, r] += f_j(queries[r]). The terms are added in the same order as for a batch.
    void add_to(Out<double> out, const Points& queries, int threads) const {
        const int64_t count = queries.count, size = tiles_.points.count, tile_rows = tiles_.layout->tile_rows;
        queries.check(tiles_.points.width);
        require_size(outputs_ * count, out);
        Call call(threads);
        // The queries' values for each support vector in turn. The sums read whole vectors, and so past the last.
        std::vector<T> values(size * count + strip);
        const std::vector<Pack<T>> rows = tiles_.pack_rows(nullptr, count, &queries);
        parallel_for(packs_.size(), [&](int64_t p) {
            for (size_t t = 0; t < rows.size(); ++t)
                compute(rows[t], packs_[p], &values[p * chunk * count + t * tile_rows], count);
        });
        if (count == 1) return add_one(values.data(), out.data());
        std::vector<double*> outputs(outputs_);
        for (int64_t j = 0; j < outputs_; ++j) outputs[j] = out.data() + j * count;
        std::vector<const T*> of_tile(tile_rows);
        for (size_t t = 0; t < plan_.tiles.size(); ++t) {
            for (int64_t r = 0; r < tile_rows; ++r) of_tile[r] = &values[std::min<int64_t>(t * tile_rows + r, size) * count];
            Plan<T>::accumulate(plan_.tiles[t], of_tile.data(), int(count), outputs.data(), 0);
        }
    }

private:
    // Plan::accumulate for one column, without its vectors: a function of many classes has few terms in each tile.
    void add_one(const T* values, double* out) const {
        for (size_t t = 0; t < plan_.tiles.size(); ++t) {
            const auto& tile = plan_.tiles[t];
            const T* own = values + t * tiles_.layout->tile_rows;
            for (const auto& run : tile.runs) {
                double sum = 0;
                for (int32_t term = run.begin; term < run.end; term += Plan<T>::bundle) {
                    T partial = 0;
                    WM_UNROLL for (int k = 0; k < Plan<T>::bundle; ++k) partial +=
                        tile.weights[term + k] * own[tile.rows[term + k]];
                    sum += partial;
                }
                out[run.output] += sum;
            }
        }
    }

    // out[c * stride + r] = k(rows[r], columns[c]).
    void compute(const Pack<T>& rows, const Pack<T>& columns, T* out, int64_t stride) const {
        tiles_.sweep(
            rows, columns, columns.size(), false, [](int) -> T* { return nullptr; },
            [&](const T* const* found, int first, int width) {
                if (stride == 1) return void(std::copy_n(found[0], width, out + first));
                for (int r = 0; r < rows.size(); ++r)
                    for (int c = 0; c < width; ++c) out[(first + c) * stride + r] = found[r][c];
            });
    }

    const Tiles<T>& tiles_;
    int64_t outputs_;
    Plan<T> plan_;
    std::vector<Pack<T>> packs_;
};

template <class T> void bind_expansion(nb::module_& m, const char* name) {
    nb::class_<FewRowExpansion<T>>(m, name)
        .def(nb::init<const Tiles<T>&, In<int64_t>, In<int64_t>, In<double>, int>(), nb::keep_alive<1, 2>())
        .def("add_to", &FewRowExpansion<T>::add_to);
}

const Bindings few_rows_bindings([](nb::module_& m) {
    bind_expansion<float>(m, "FewRowExpansion32");
    bind_expansion<double>(m, "FewRowExpansion64");
});

}  // namespace
}  // namespace WM_LEVEL
