// Python's view of the tiles: Gram matrices, and kernel expansions for prediction.
#include "tiles.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <optional>
#include <string>

namespace WM_LEVEL {
namespace {

// One node a row: kind, gamma, coef0, degree.
KernelFunction function_of(const In<double>& table) {
    std::vector<KernelFunction::Node> nodes;
    for (const double* row = table.data(); row != table.data() + table.size(); row += 4)
        nodes.push_back({int(row[0]), row[1], row[2], int64_t(row[3])});
    return KernelFunction(std::move(nodes));
}

// Functions f_j(x) = Σ_i weights[j, i] k(point_i, x), with their points packed once for any number of calls.
template <class T>
class Expansion {
public:
    // The weights are a CSR matrix with a column for each of `ids`.
    Expansion(const Tiles<T>& tiles, In<int64_t> ids, In<int64_t> starts, In<int64_t> columns, In<double> weights,
              int threads)
        : tiles_(tiles), outputs_(starts.size() - 1), plan_(ids.size(), tiles.layout->tile_rows) {
        Call call(threads);
        rows_ = tiles.pack_rows(ids.data(), ids.size());
        for (int32_t j = 0; j < outputs_; ++j)
            for (int64_t k = starts.data()[j]; k < starts.data()[j + 1]; ++k)
                plan_.add(j, columns.data()[k], weights.data()[k]);
    }

    Expansion(const Expansion&) = delete;

    // out[j, c] += f_j(queries[ids[c]]), or of every query.
    void add_to(Out<double> out, const Points& queries, std::optional<In<int64_t>> ids, int threads) const {
        Call call(threads);
        const int64_t count = out.shape(1);
        std::vector<double*> outputs(outputs_);
        for (int32_t j = 0; j < outputs_; ++j) outputs[j] = out.data() + j * count;
        // Narrower packs balance a small job, and bound the memory of very wide points. Where a tile spans a pack,
        // rounding depends on the pack, which must then not depend on the threads.
        const int64_t parts = tiles_.layout->tile_columns == chunk ? 8 : 2 * threads;
        const int64_t most = std::min(count / parts, (int64_t(8) << 20) / tiles_.layout->column_bytes(queries));
        const int64_t width = std::clamp<int64_t>(most / strip * strip, strip, chunk);
        parallel_ranges(count, width, [&](int64_t begin, int64_t end) {
            thread_local Pack<T> columns;
            tiles_.pack_columns(queries, ids ? ids->data() : nullptr, begin, int(end - begin), columns);
            tiles_.product(rows_, plan_, columns, outputs.data(), begin);
        });
    }

private:
    const Tiles<T>& tiles_;
    int32_t outputs_;
    Plan<T> plan_;
    std::vector<Pack<T>> rows_;
};

template <class T>
void bind(nb::module_& m, const std::string& bits) {
    nb::class_<Tiles<T>>(m, ("Tiles" + bits).c_str())
        .def("__init__",
             [](Tiles<T>* self, const Points& points, const std::string& layout, In<double> centre, double step, bool short_sums,
                In<double> kernel, double safe_norms, double near, bool dear) {
                 std::vector<double> c(centre.data(), centre.data() + centre.size());
                 auto chosen = layout == "scattered" ? scattered_layout<T>()
                                                    : panel_layout<T>(points.width, layout == "sparse", c, step, short_sums);
                 new (self) Tiles<T>{points, std::move(chosen), std::move(c), function_of(kernel), safe_norms, near, dear};
             },
             nb::keep_alive<1, 2>())
        .def("set_kernel", [](Tiles<T>& self, In<double> kernel) { self.function = function_of(kernel); })
        .def("gram",
             [](const Tiles<T>& self, In<int64_t> ids, Out<T> out, int threads) {
                 Call call(threads);
                 self.gram(ids.data(), int(ids.size()), out.data(), out.shape(1));
             },
             nb::arg(), nb::arg().noconvert(), nb::arg());
    nb::class_<Expansion<T>>(m, ("Expansion" + bits).c_str())
        .def(nb::init<const Tiles<T>&, In<int64_t>, In<int64_t>, In<int64_t>, In<double>, int>(), nb::keep_alive<1, 2>())
        .def("add_to", &Expansion<T>::add_to, nb::arg().noconvert(), nb::arg(), nb::arg().none(), nb::arg());
}

const Bindings bindings([](nb::module_& m) {
    m.attr("STRIP") = strip;
    bind<float>(m, "32");
    bind<double>(m, "64");
});

}  // namespace
}  // namespace WM_LEVEL
