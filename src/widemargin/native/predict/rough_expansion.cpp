// Kernel expansions on points rounded to 8 bits, with what it takes to bound their error: see models/rough_scores.py.
#include "tiles/tiles.hpp"

namespace WM_LEVEL {
namespace {

class RoughExpansion {
public:
    // The weights are a CSR matrix with a column for each of the tiles' points. Its first rows are the `functions`, and the
    // others weight the spreads.
    RoughExpansion(const Tiles<float>& tiles, In<int64_t> starts, In<int64_t> columns, In<double> weights, int functions,
                   int threads)
        : tiles_(tiles), outputs_(int64_t(starts.size()) - 1) {
        require_csr(starts, columns, weights, tiles.points.count);
        require(0 <= functions && functions <= outputs_, "There are more functions than rows of weights.");
        Call call(threads);
        rows_ = tiles.pack_rows(nullptr, tiles.points.count);
        require(!rows_.empty(), "There are no points.");
        for (const Pack<float>& rows : rows_) {
            require(!rows.steps.empty(), "The tiles do not round their points.");
            largest_step_ = std::max(largest_step_, *std::max_element(rows.steps.begin(), rows.steps.end()));
        }
        plan_ = squares_ = Plan<float>(tiles.points.count, tiles.layout->tile_rows);
        plan_.add_rows(0, functions, starts.data(), columns.data(), weights.data());
        squares_.add_rows(functions, outputs_, starts.data(), columns.data(), weights.data());
    }

    RoughExpansion(const RoughExpansion&) = delete;

    // out[j, c] += f_j(queries[c]), or for a spread the weighted sum of the squared changes in k, were each product with
    // a point larger by `reach` × the point's step × the query's length. Also writes each query's step and squared norm.
    void add_to(Out<double> out, Out<double> steps, Out<double> norms, const Points& queries, float reach, int threads) const {
        const int64_t count = queries.count;
        queries.check(tiles_.points.width);
        require_size(outputs_ * count, out);
        require_size(count, steps, norms);
        Call call(threads);
        std::vector<double*> outputs;
        for (int64_t j = 0; j < outputs_; ++j) outputs.push_back(out.data() + j * count);
        // Narrow packs stay in the second cache, and balance the threads.
        parallel_ranges(count, count > 8 * strip * call.threads ? 2 * strip : strip, [&](int64_t begin, int64_t end) {
            Pack<float>& columns = scratch<Pack<float>>();
            tiles_.pack_columns(queries, nullptr, begin, int(end - begin), columns);
            std::copy_n(columns.steps.data(), end - begin, steps.data() + begin);
            std::copy_n(columns.norms.data(), end - begin, norms.data() + begin);
            add_pack(columns, reach, outputs.data(), begin);
        });
    }

private:
    void add_pack(const Pack<float>& columns, float reach, double* const* outputs, int64_t begin) const {
        // Added to each change, so that its square is not subnormal.
        constexpr float least_change = 1e-15f;
        const int size = tiles_.layout->tile_rows;
        const float rate = float(-2 * std::log(2) * tiles_.function.exponential_rate());
        float* tile = scratch<Buffer>().resize<float>(2 * size * strip);
        float *values[Tiles<float>::most_rows], *changes[Tiles<float>::most_rows], shifts[2 * strip];
        for (int r = 0; r < size; ++r) changes[r] = (values[r] = tile + r * strip) + size * strip;
        for (size_t c = 0; c < columns.norms.size(); ++c) {
            shifts[c] = reach * std::sqrt(columns.norms[c]);
            // A Gaussian value changes by a share of itself. That share is convex in the step, so the largest step bounds it.
            if (rate != 0) shifts[c] = std::expm1(rate * largest_step_ * shifts[c]) / largest_step_;
        }
        for (size_t t = 0; t < rows_.size(); ++t) {
            poll();
            const Pack<float>& rows = rows_[t];
            for (int first = 0; first < columns.size(); first += strip) {
                const int count = std::min(strip, columns.size() - first);
                const float* norms = &columns.norms[first];
                tiles_.layout->multiply(rows, columns, first, count, tile);
                for (int r = 0; r < rows.size(); ++r) {
                    float *value = values[r], *change = changes[r];
                    const auto each = [&, step = rows.steps[r]](auto entry) __attribute__((always_inline)) {
                        for (int c = 0; c < count; c += lanes<float>)
                            store(change + c, entry(c, load(value + c), step * load(shifts + first + c)));
                    };
                    const auto square = [](Vec<float> v) { return v * v; };
                    if (rate == 0) each([](int, Vec<float> dot, Vec<float> shift) { return dot + shift; });
                    tiles_.finish(value, rows.norms[r], norms, count, value);
                    if (rate != 0) {
                        each([&](int, Vec<float> k, Vec<float> share) { return square(k * share + least_change); });
                    } else {
                        tiles_.finish(change, rows.norms[r], norms, count, change);
                        each([&](int c, Vec<float> k, Vec<float>) { return square(load(change + c) - k + least_change); });
                    }
                }
                Plan<float>::accumulate(plan_.tiles[t], values, count, outputs, begin + first);
                Plan<float>::accumulate(squares_.tiles[t], changes, count, outputs, begin + first);
            }
        }
    }

    const Tiles<float>& tiles_;
    int64_t outputs_;
    Plan<float> plan_, squares_;
    std::vector<Pack<float>> rows_;
    float largest_step_ = 0;
};

const Bindings rough_expansion_bindings([](nb::module_& m) {
    nb::class_<RoughExpansion>(m, "RoughExpansion")
        .def(nb::init<const Tiles<float>&, In<int64_t>, In<int64_t>, In<double>, int, int>(), nb::keep_alive<1, 2>())
        .def("add_to", &RoughExpansion::add_to, "out"_a, "steps"_a, "norms"_a, "queries"_a, "reach"_a, "threads"_a);
});

}  // namespace
}  // namespace WM_LEVEL
