// Python's view of the tiles: Gram matrices, and kernel expansions for prediction.
#include "tiles/tiles.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <optional>
#include <string>

#include "runtime/integer_products.hpp"
#include "tiles/mixed_layout.hpp"

namespace WM_LEVEL {

template class Tiles<float>;
template class Tiles<double>;

namespace {

// One node a row: kind, gamma, coef0, exponent, and which of the `scalings` it has.
KernelFunction function_of(const In<double>& table, int64_t scalings) {
    std::vector<KernelFunction::Node> nodes;
    int64_t operands = 0;
    require_size(table.size() / 5 * 5, table);
    for (const double* row = table.data(); row != table.data() + table.size(); row += 5) {
        require(0 <= row[0] && row[0] < KernelFunction::kinds && 0 <= row[3] && row[3] < 9e18,
                "A kernel's kind or degree is out of range.");
        require(-1 <= row[4] && row[4] < scalings, "A kernel's scales are missing.");
        nodes.push_back({int(row[0]), row[1], row[2], int64_t(row[3]), row[3], int(row[4])});
        require((operands += nodes.back().is_operator() ? -1 : 1) > 0, "A sum or product of kernels lacks an operand.");
    }
    require(operands == 1, "A kernel must be one expression.");
    return KernelFunction(std::move(nodes));
}

// Functions f_j(x) = Σ_i weights[j, i] k(point_i, x).
template <class T> class PackedExpansion {
public:
    // The weights are a CSR matrix with a column for each of `ids`. With `keep`, the points are packed once for any
    // number of calls. Otherwise each call packs them in batches that fit `row_room`.
    PackedExpansion(const Tiles<T>& tiles, In<int64_t> ids, In<int64_t> starts, In<int64_t> columns, In<double> weights,
                    bool keep, int threads)
        : tiles_(tiles), outputs_(int64_t(starts.size()) - 1), ids_(ids.data(), ids.data() + ids.size()) {
        require_indices(ids, tiles.points.count);
        require_csr(starts, columns, weights, ids.size());
        Call call(threads);
        if (keep) rows_ = tiles.pack_rows(ids.data(), ids.size());
        plan_ = Plan<T>(ids.size(), tiles.layout->tile_rows);
        plan_.add_rows(0, outputs_, starts.data(), columns.data(), weights.data());
    }

    PackedExpansion(const PackedExpansion&) = delete;

    // out[j, c] += f_j(queries[ids[c]]), or of every query.
    void add_to(Out<double> out, const Points& queries, std::optional<In<int64_t>> ids, int threads) const {
        const int64_t count = ids ? ids->size() : queries.count;
        queries.check(tiles_.points.width);
        require_size(outputs_ * count, out);
        if (ids) require_indices(*ids, queries.count);
        Call call(threads);
        std::vector<double*> outputs(outputs_);
        for (int32_t j = 0; j < outputs_; ++j) outputs[j] = out.data() + j * count;
        // Narrower packs balance a small job, and bound the memory of very wide points. Where a tile spans a pack,
        // rounding depends on the pack, which must then not depend on the threads.
        const int64_t parts = tiles_.layout->tile_columns == chunk ? 8 : 2 * int64_t(call.threads);
        const int64_t most = std::min(count / parts, (int64_t(8) << 20) / tiles_.layout->column_bytes(queries));
        const int64_t width = std::clamp<int64_t>(most / strip * strip, strip, rows_.empty() ? tiles_.columns_at_once() : chunk);
        const auto add = [&](const std::vector<Pack<T>>& rows, int64_t first_row) {
            parallel_ranges(count, width, [&](int64_t begin, int64_t end) {
                Pack<T>& columns = scratch<Pack<T>>();
                tiles_.pack_columns(queries, ids ? ids->data() : nullptr, begin, int(end - begin), columns);
                tiles_.product(rows, &plan_.tiles[first_row / tiles_.layout->tile_rows], columns, outputs.data(), begin);
            });
        };
        if (!rows_.empty()) return add(rows_, 0);
        for (int64_t first = 0, size = ids_.size(), batch = tiles_.rows_at_once(); first < size; first += batch)
            add(tiles_.pack_rows(&ids_[first], std::min(batch, size - first)), first);
    }

private:
    const Tiles<T>& tiles_;
    int64_t outputs_;
    std::vector<int64_t> ids_;
    Plan<T> plan_;
    std::vector<Pack<T>> rows_;
};

// Whether this CPU adds two vectors in the cycle in which it multiplies two, and has the registers to gain by `PairedReals`.
// AMD's do. Intel's add the widest vectors in their multipliers.
bool has_spare_adders() {
#if defined(__AVX512F__)
    return cpu_is_amd();
#else
    return false;
#endif
}

Encoding encoding_of(const std::string& name) {
    const std::string names[] = {"real", "int16", "short_sums", "uint8", "paired"};
    const auto found = std::find(std::begin(names), std::end(names), name);
    require(found != std::end(names), "There is no such encoding.");
    return Encoding(found - names);
}

template <class T>
void open_tiles(Tiles<T>* self, const Points& points, const std::string& layout, In<double> centre, double step,
                const std::string& encoding, In<double> kernel, In<double> scales, double safe_norms, double near, bool cached,
                int64_t row_room, int64_t column_room) {
    points.check();
    require(points.width > 0, "The points have no features.");
    if (centre.size()) require_size(points.width, centre);
    require_size(scales.size() / points.width * points.width, scales);
    std::vector<double> c(centre.data(), centre.data() + centre.size());
    const auto layout_for = [&](int sum) {
        if (sum >= additive_count)
            return scaled_layout<T>(points.width, scales.data() + (sum - additive_count) * points.width, c);
        const Additive additive = Additive(sum);
        if (layout == "scattered") return scattered_layout<T>(additive);
        if (additive != Additive::dot) return additive_layout<T>(additive, points.width, layout == "sparse", c);
        if constexpr (std::is_same_v<T, float>)
            if (layout == "bits") return bit_layout(points, step);
        return panel_layout<T>(points.width, layout == "sparse", c, step, encoding_of(encoding));
    };
    KernelFunction function = function_of(kernel, scales.size() / points.width);
    const std::vector<int> sums = function.feature_sums();
    std::unique_ptr<Layout<T>> chosen;
    if (sums.size() == 1) chosen = layout_for(sums[0]);
    else chosen = std::make_unique<MixedLayout<T>>(std::exchange(function, KernelFunction::identity()), layout_for);
    new (self)
        Tiles<T>{points, std::move(chosen), std::move(c), std::move(function), safe_norms, near, cached, row_room, column_room};
}

template <class T> void gram(const Tiles<T>& tiles, In<int64_t> ids, Out<T> out, int threads) {
    require_indices(ids, tiles.points.count);
    require_matrix(out, ids.size(), round_up(ids.size(), strip));
    Call call(threads);
    tiles.gram(ids.data(), int(ids.size()), out.data(), out.shape(1));
}

template <class T> void bind_tiles(nb::module_& m, const std::string& bits) {
    nb::class_<Tiles<T>>(m, ("Tiles" + bits).c_str())
        .def("__init__", &open_tiles<T>, "points"_a, "layout"_a, "centre"_a, "step"_a, "encoding"_a, "kernel"_a, "scales"_a,
             "safe_norms"_a, "near"_a, "cached"_a, "row_room"_a, "column_room"_a, nb::keep_alive<1, 2>())
        .def("set_kernel", [](Tiles<T>& self, In<double> kernel) { self.function = function_of(kernel, 1); })
        .def("gram", &gram<T>);
    nb::class_<PackedExpansion<T>>(m, ("PackedExpansion" + bits).c_str())
        .def(nb::init<const Tiles<T>&, In<int64_t>, In<int64_t>, In<int64_t>, In<double>, bool, int>(), nb::keep_alive<1, 2>())
        .def("add_to", &PackedExpansion<T>::add_to, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

const Bindings tiles_bindings([](nb::module_& m) {
    m.attr("STRIP") = strip;
    m.attr("HAS_DOT_PRODUCTS") = has_dot_products();
    m.attr("HAS_SPARE_ADDERS") = has_spare_adders();
    m.def("rounding_pays", &rounding_pays);
    bind_tiles<float>(m, "32");
    bind_tiles<double>(m, "64");
});

}  // namespace
}  // namespace WM_LEVEL
