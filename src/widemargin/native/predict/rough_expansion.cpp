// Kernel expansions on rounded points, with what it takes to bound their error: see models/rough_scores.py.
#include "tiles/tiles.hpp"

namespace WM_LEVEL {
namespace {

Tiles<float> rounded_tiles(const Tiles<float>& exact, int bits, uint64_t seed) {
    require(bits == 8 || bits == 16, "Points are rounded to 8 or 16 bits.");
    return {exact.points,     rounded_layout(exact.points.width, exact.centre, bits, seed),
            exact.centre,     exact.function,
            exact.safe_norms, exact.near,
            exact.cached,     exact.row_room,
            exact.column_room};
}

class RoughExpansion {
public:
    // The weights are a CSR matrix with a column for each of the tiles' points. Its first rows are the `functions`, and the
    // others weight the spreads.
    RoughExpansion(const Tiles<float>& tiles, int bits, uint64_t seed, In<int64_t> starts, In<int64_t> columns,
                   In<double> weights, int functions, int threads)
        : tiles_(rounded_tiles(tiles, bits, seed)), outputs_(int64_t(starts.size()) - 1) {
        require_csr(starts, columns, weights, tiles.points.count);
        require(0 <= functions && functions <= outputs_, "There are more functions than rows of weights.");
        Call call(threads);
        rows_ = tiles_.pack_rows(nullptr, tiles.points.count);
        for (const Pack<float>& rows : rows_)
            largest_step_ = std::max(largest_step_, *std::max_element(rows.steps.begin(), rows.steps.end()));
        plan_ = squares_ = Plan<float>(tiles.points.count, tiles_.layout->tile_rows);
        plan_.add_rows(0, functions, starts.data(), columns.data(), weights.data());
        squares_.add_rows(functions, outputs_, starts.data(), columns.data(), weights.data());
    }

    RoughExpansion(const RoughExpansion&) = delete;

    // Writes each point's step and squared norm.
    void describe(Out<double> steps, Out<double> norms) const {
        require_size(tiles_.points.count, steps, norms);
        for (const Pack<float>& rows : rows_) describe_pack(rows, steps.data(), norms.data());
    }

    // out[j, c] += f_j(queries[c]), or for a spread the weighted sum of (k × the point's step / the largest step)². Also
    // writes each query's step and squared norm.
    void add_to(Out<double> out, Out<double> steps, Out<double> norms, const Points& queries, int threads) const {
        const int64_t count = queries.count;
        queries.check(tiles_.points.width);
        require_size(outputs_ * count, out);
        require_size(count, steps, norms);
        Call call(threads);
        std::vector<double*> outputs;
        for (int64_t j = 0; j < outputs_; ++j) outputs.push_back(out.data() + j * count);
        // Narrow packs stay in the second cache, and balance the threads.
        parallel_ranges(count, count > 16 * strip * call.threads ? 2 * strip : strip, [&](int64_t begin, int64_t end) {
            Pack<float>& columns = scratch<Pack<float>>();
            tiles_.pack_columns(queries, nullptr, begin, int(end - begin), columns);
            describe_pack(columns, steps.data(), norms.data());
            add_pack(columns, outputs.data(), begin);
        });
    }

private:
    static void describe_pack(const Pack<float>& pack, double* steps, double* norms) {
        std::copy_n(pack.steps.data(), pack.size(), steps + pack.ids[0]);
        std::copy_n(pack.norms.data(), pack.size(), norms + pack.ids[0]);
    }

    void add_pack(const Pack<float>& columns, double* const* outputs, int64_t begin) const {
        // Each value counts as at least this, so that its square is not subnormal.
        constexpr float least_value = 1e-12f;
        const int size = tiles_.layout->tile_rows;
        float* tile = scratch<Buffer>().resize<float>(2 * size * strip);
        float *values[Tiles<float>::most_rows], *squares[Tiles<float>::most_rows];
        for (int r = 0; r < size; ++r) squares[r] = (values[r] = tile + r * strip) + size * strip;
        for (size_t t = 0; t < rows_.size(); ++t) {
            poll();
            const Pack<float>& rows = rows_[t];
            for (int first = 0; first < columns.size(); first += strip) {
                const int count = std::min(strip, columns.size() - first);
                tiles_.layout->multiply(rows, columns, first, count, tile);
                for (int r = 0; r < rows.size(); ++r) {
                    float *value = values[r], *square = squares[r];
                    const float share = rows.steps[r] / largest_step_;
                    tiles_.finish(value, rows.norms[r], &columns.norms[first], count, value);
                    for (int c = 0; c < count; c += lanes<float>) {
                        const Vec<float> scaled = load(value + c) * share;
                        store(square + c, scaled * scaled + least_value * least_value);
                    }
                }
                Plan<float>::accumulate(plan_.tiles[t], values, count, outputs, begin + first);
                Plan<float>::accumulate(squares_.tiles[t], squares, count, outputs, begin + first);
            }
        }
    }

    const Tiles<float> tiles_;
    int64_t outputs_;
    Plan<float> plan_, squares_;
    std::vector<Pack<float>> rows_;
    float largest_step_ = 0;
};

const Bindings rough_expansion_bindings([](nb::module_& m) {
    nb::class_<RoughExpansion>(m, "RoughExpansion")
        .def(nb::init<const Tiles<float>&, int, uint64_t, In<int64_t>, In<int64_t>, In<double>, int, int>(),
             nb::keep_alive<1, 2>())
        .def("describe", &RoughExpansion::describe)
        .def("add_to", &RoughExpansion::add_to);
});

}  // namespace
}  // namespace WM_LEVEL
