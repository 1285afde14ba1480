// Passes over chosen rows of the data: X w, Xᵀβ and Xᵀ diag(a) X.
#include "linear/passes.hpp"

#include <utility>

#include "linear/bundle_passes.hpp"

namespace WM_LEVEL::linear {
namespace {

// Bundles pay for laying out the weights from this many functions, and this many values for each weight of a function.
bool bundles_pay(const Rows& rows, int64_t count, int64_t outputs) {
    return outputs >= 6 && count * rows.mean_length >= 4 * rows.width;
}

void scores_by_bundles(const Rows& rows, const int64_t* chosen, int64_t count, const double* weights, int64_t outputs,
                       double* out) {
    const int64_t width = rows.width, bundles = bundles_for(outputs);
    Buffer memory;
    Bundle<double>* W = memory.resize<Bundle<double>>(bundles * width);
    parallel_for(bundles, [&](int64_t b) {
        const int64_t first = b * bundle_size;
        std::fill_n(W + b * width, width, Bundle<double>{});
        each_weight(outputs - first, width,
                    [&](int lane, int64_t j) { W[b * width + j].set(lane, weights[(first + lane) * width + j]); });
    });
    score_bundles(rows, chosen, count, W, bundles, [&](int64_t k, const Bundle<double>* scores) {
        std::memcpy(out + k * outputs, scores, outputs * sizeof *out);
    });
}

void combine_by_bundles(const Rows& rows, const int64_t* chosen, int64_t count, const double* factors, int64_t outputs,
                        double* out) {
    const int64_t width = rows.width;
    combine_bundles<double>(
        rows, chosen, count, bundles_for(outputs),
        [&](int64_t k, int64_t b) {
            Bundle<double> some = {};
            const int64_t first = b * bundle_size;
            if (first + bundle_size <= outputs) std::memcpy(&some, factors + k * outputs + first, sizeof some);
            else std::memcpy(&some, factors + k * outputs + first, (outputs - first) * sizeof *out);
            return some;
        },
        [&](int64_t b, const Bundle<double>* sums) {
            const int64_t first = b * bundle_size;
            each_weight(outputs - first, width,
                        [&](int lane, int64_t j) { out[(first + lane) * width + j] += sums[j].get(lane); });
        });
}

}  // namespace

void score_rows(const Rows& rows, const int64_t* chosen, int64_t count, const double* weights, int64_t outputs, double* out) {
    if (bundles_pay(rows, count, outputs)) return scores_by_bundles(rows, chosen, count, weights, outputs, out);
    map_rows(rows, count, outputs, [=, width = rows.width](const auto& X, int64_t k) {
        const int64_t next = chosen[std::min(k + 2, count - 1)];
        for (int64_t c = 0; c < outputs; ++c) out[k * outputs + c] = X.dot(chosen[k], weights + c * width, next);
    });
}

void combine_rows(const Rows& rows, const int64_t* chosen, int64_t count, const double* factors, int64_t outputs, bool squared,
                  double* out) {
    // Zero factors cost nothing one by one, and are most of those of a hinge loss.
    if (!squared && bundles_pay(rows, count, outputs) &&
        count * outputs - std::count(factors, factors + count * outputs, 0.0) > 4 * count * bundles_for(outputs))
        return combine_by_bundles(rows, chosen, count, factors, outputs, out);
    sum_rows(rows, count, outputs, out, outputs * rows.width, [=, width = rows.width](const auto& X, int64_t k, double* sum) {
        for (int64_t c = 0; c < outputs; ++c, sum += width) {
            const double factor = factors[k * outputs + c];
            if (factor == 0) continue;
            if (squared) X.each(chosen[k], [&](int64_t j, double x) { sum[j] += factor * x * x; });
            else X.add(chosen[k], factor, sum);
        }
    });
}

namespace {

void scores(const Rows& rows, In<int64_t> chosen, In<double> weights, Out<double> out, int threads) {
    const int64_t count = chosen.size(), width = rows.width, outputs = weights.size() / width;
    require_indices(chosen, rows.count);
    require_size(std::max<int64_t>(outputs, 1) * width, weights);
    require_size(count * outputs, out);
    Call call(threads);
    score_rows(rows, chosen.data(), count, weights.data(), outputs, out.data());
}

void combine(const Rows& rows, In<int64_t> chosen, In<double> factors, bool squared, Out<double> out, int threads) {
    const int64_t count = chosen.size(), width = rows.width, outputs = out.size() / width;
    require_indices(chosen, rows.count);
    require_size(std::max<int64_t>(outputs, 1) * width, out);
    require_size(count * outputs, factors);
    Call call(threads);
    combine_rows(rows, chosen.data(), count, factors.data(), outputs, squared, out.data());
}

// out += Σ_k factors[k] · (row k · vector) · (row k), reading each row from memory once.
void project(const Rows& rows, In<int64_t> chosen, In<double> factors, In<double> vector, Out<double> out, int threads) {
    const int64_t count = chosen.size();
    require_indices(chosen, rows.count);
    require_size(count, factors);
    require_size(rows.width, vector, out);
    Call call(threads);
    sum_rows(rows, count, 1, out.data(), out.size(),
             [=, i = chosen.data(), a = factors.data(), v = vector.data()](const auto& X, int64_t k, double* sum) {
                 X.add(i[k], a[k] * X.dot(i[k], v, i[std::min(k + 2, count - 1)]), sum);
             });
}

void squared_norms(const Rows& rows, Out<double> out, int threads) {
    require_size(rows.count, out);
    Call call(threads);
    map_rows(rows, rows.count, 1, [norms = out.data()](const auto& X, int64_t i) {
        const auto [x, length] = X.stored(i);
        Vec<double> wide = {};
        double rest = X.constant * X.constant;
        int64_t j = 0;
        for (; j + lanes<double> <= length; j += lanes<double>) wide += load_wide(x + j) * load_wide(x + j);
        for (; j < length; ++j) rest += double(x[j]) * x[j];
        norms[i] = sum_of(wide) + rest;
    });
}

// out[k] = factors[k] · (row k): a dense block for BLAS.
template <class T> void gather(const Rows& rows, In<int64_t> chosen, In<double> factors, Out<T> out, int threads) {
    const int64_t count = chosen.size(), width = rows.width;
    require_indices(chosen, rows.count);
    require_size(count, factors);
    require_matrix(out, count, width);
    require_size(count * width, out);
    Call call(threads);
    map_rows(rows, count, 1, [=, i = chosen.data(), a = factors.data(), block = out.data()](const auto& X, int64_t k) {
        T* line = block + k * width;
        if (k + 1 < count) X.prefetch(i[k + 1]);
        if (!X.dense) std::fill_n(line, width, T(0));
        X.each(i[k], [line, factor = a[k]](int64_t j, double x) { line[j] = T(factor * x); });
    });
}

// The lower triangle of Σ_k factors[k] · (row k)(row k)ᵀ, entry by entry: for short sparse rows.
void outer_products(const Rows& rows, In<int64_t> chosen, In<double> factors, Out<double> out, int threads) {
    const int64_t count = chosen.size(), width = rows.width;
    require_indices(chosen, rows.count);
    require_size(count, factors);
    require_matrix(out, width, width);
    require_size(width * width, out);
    require(rows.layout.index() >= 2, "Dense rows go through BLAS.");
    Call call(threads);
    sum_rows(rows, count, rows.mean_length / 2 + 1, out.data(), out.size(),
             [=, i = chosen.data(), a = factors.data()](const auto& X, int64_t k, double* sum) { X.add_outer(i[k], a[k], sum); });
}

// Whether a row has some column twice. Each thread keeps, for each column, the last row that had it.
bool repeats_columns(const Rows& rows, int threads) {
    Call call(threads);
    std::atomic<bool> found{false};
    std::visit(
        [&](const auto& X) {
            parallel_ranges(rows.count, rows.count / call.threads + 1, [&](int64_t begin, int64_t end) {
                std::vector<uint32_t> last_rows(rows.width);
                bool repeats = false;
                for (int64_t i = begin; i < end; ++i) {
                    const auto columns = X.columns_of(i);
                    const uint32_t row = uint32_t(i + 1);
                    for (int64_t k = 0, length = X.stored(i).second; k < length; ++k)
                        repeats |= std::exchange(last_rows[columns[k]], row) == row;
                }
                if (repeats) found = true;
            });
        },
        rows.layout);
    return found;
}

// It looks at whole stretches, in a loop that vectorises.
template <class T> bool all_ones(const T* values, int64_t count) {
    constexpr int64_t stretch = 256;
    int others = 0;
    for (int64_t first = 0; first < count && !others; first += stretch)
        for (int64_t k = first, end = std::min(first + stretch, count); k < end; ++k) others |= values[k] != 1;
    return !others;
}

// Reads sparse rows once, to find what makes later passes quicker.
void find_shortcuts(Rows& rows) {
    std::visit(
        [&](auto& X) {
            if constexpr (!std::decay_t<decltype(X)>::dense) {
                X.ones = all_ones(X.values, X.offsets[rows.count]);
                X.ordered = csr_in_order(X.indices, X.offsets, rows.count);
            }
        },
        rows.layout);
}

template <class T, class Index> void bind_sparse(nb::class_<Rows>& type) {
    type.def(
        "__init__",
        [](Rows* self, In<T> values, In<Index> indices, In<Index> offsets, int64_t columns, double constant) {
            require(columns < INT64_MAX && csr_in_range(indices.data(), offsets.data(), int64_t(offsets.size()) - 1, columns,
                                                        std::min(values.size(), indices.size())),
                    "A sparse matrix's indices are out of range.");
            const int64_t count = offsets.size() - 1, mean_length = values.size() / std::max<int64_t>(count, 1);
            const SparseRows<T, Index> X{values.data(), indices.data(), offsets.data(), columns, constant, mean_length};
            new (self) Rows(X, count, columns, values.size());
        },
        nb::arg().noconvert(), nb::arg().noconvert(), nb::arg().noconvert(), nb::arg(), nb::arg(), nb::keep_alive<1, 2>(),
        nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>());
}

template <class T> void bind_layouts(nb::class_<Rows>& type) {
    type.def(
        "__init__",
        [](Rows* self, In<T> values, double constant) {
            require(values.ndim() == 2, "Points come as a matrix.");
            const int64_t columns = values.shape(1);
            new (self) Rows(DenseRows<T>{values.data(), columns, constant}, values.shape(0), columns, values.size());
        },
        nb::arg().noconvert(), nb::arg(), nb::keep_alive<1, 2>());
    bind_sparse<T, int32_t>(type);
    bind_sparse<T, int64_t>(type);
}

const Bindings passes_bindings([](nb::module_& m) {
    nb::class_<Rows> type(m, "LinearRows");
    bind_layouts<float>(type);
    bind_layouts<double>(type);
    type.def("cancel", [](Rows& rows) { *rows.cancelled = true; })
        .def("set_constant",
             [](Rows& rows, double constant) { std::visit([&](auto& X) { X.constant = constant; }, rows.layout); })
        .def("cancel_with", [](Rows& rows, const Rows& source) { rows.cancelled = source.cancelled; })
        .def("visits", [](const Rows& rows) { return rows.visits.load(); })
        .def("check", &Rows::check)
        .def("find_shortcuts", find_shortcuts)
        .def("scores", scores)
        .def("combine", combine)
        .def("squared_norms", squared_norms)
        .def("repeats_columns", repeats_columns)
        .def("project", project)
        .def("gather", gather<double>)
        .def("gather", gather<float>)
        .def("outer_products", outer_products);
});

}  // namespace
}  // namespace WM_LEVEL::linear
