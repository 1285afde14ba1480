// The intersection and χ² sums, for data that is not very sparse. Columns are dense panels.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "tiles/layout.hpp"

namespace WM_LEVEL {
namespace {

// A panel is this many vectors wide, so that a single row has enough sums to hide the latency of the additions.
template <class T> constexpr int panel_vectors = std::min(8, strip / lanes<T>);

template <class T> void centre_point(const Points& points, int64_t row, const std::vector<double>& centre, T* point) {
    const double* c = centre.data();
    for (int64_t k = 0; k < points.width && points.sparse; ++k) point[k] = T(-c[k]);
    points.each(row, [=](int64_t k, double x) { point[k] = T(x - c[k]); });
}

// For points with few zeros. Whatever the signs, a(x, y) = min(x, y) + x⁻ + y⁻, where x⁻ = max(−x, 0). So a pair's sum
// starts from the two points' negative parts, and a feature then costs only a minimum and an addition.
//
// A pack's data has each point's negative part, and then the values.
template <class T> class DenseIntersections : public Layout<T> {
    static constexpr int vectors = panel_vectors<T>, panel = vectors * lanes<T>;
    static constexpr int group = vector_registers == 32 ? 8 : 4;  // rows in registers at once, against two vectors

public:
    DenseIntersections(int64_t width, std::vector<double> centre) : width_(width), centre_(std::move(centre)) {
        centre_.resize(width);
        this->tile_rows = 48;
        this->tile_columns = strip;
        this->row_group = group;
    }

    int64_t column_bytes(const Points&) const override { return (width_ + 2) * sizeof(T) + 8; }

    void pack_rows(Pack<T>& rows) const override {
        T* negatives = rows.data.template resize<T>(rows.size() * (width_ + 1));
        for (int r = 0; r < rows.size(); ++r) {
            T* point = negatives + rows.size() + r * width_;
            centre_point(*rows.source, rows.ids[r], centre_, point);
            std::tie(negatives[r], rows.norms[r]) = measure<T>([&](int64_t k) { return point[k]; });
        }
    }

    void pack_columns(Pack<T>& columns) const override {
        const int64_t padded = round_up(columns.size(), panel);
        T *negatives = columns.data.template resize<T>(padded * (width_ + 1)), *values = negatives + padded;
        const auto column = [&](int c) { return values + c / panel * panel * width_ + c % panel; };
        if (padded > columns.size()) std::fill_n(column(padded - panel), panel * width_, T(0));
        std::vector<T> point(width_);
        for (int c = 0; c < columns.size(); ++c) {
            centre_point(*columns.source, columns.ids[c], centre_, point.data());
            T* to = column(c);
            for (int64_t k = 0; k < width_; ++k) to[k * panel] = point[k];
        }
        for (int c = 0; c < padded; c += lanes<T>) {
            const auto [negative, norm] = measure<Vec<T>>([from = column(c)](int64_t k) { return load(from + k * panel); });
            store(negatives + c, negative);
            store(&columns.norms[c], norm);
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        const int grouped = rows.size() / group * group;
        for (int c = 0; c < width; c += 2 * lanes<T>)
            for (int r = 0; r < grouped; r += group) block<group, 2>(rows, r, columns, first + c, tile + r * strip + c);
        for (int c = 0; c < width; c += panel)
            for (int r = grouped; r < rows.size(); ++r) block<1, vectors>(rows, r, columns, first + c, tile + r * strip + c);
    }

private:
    // The negative part and the norm, of a point or of a vector of points. The norm is summed in the order and the
    // precision of `block`, so that equal points are at a distance of exactly zero.
    template <class V, class Feature> std::pair<V, V> measure(Feature feature) const {
        V negative{};
        for (int64_t k = 0; k < width_; ++k) negative -= feature(k) < 0 ? feature(k) : V{};
        V norm = negative + negative;
        for (int64_t k = 0; k < width_; ++k) norm += feature(k);
        return {negative, norm};
    }

    template <int Rows, int Vectors>
    WM_INLINE void block(const Pack<T>& rows, int row, const Pack<T>& columns, int column, T* out) const {
        const T *of_rows = rows.data.template as<T>(), *of_columns = columns.data.template as<T>();
        const T* x = of_rows + rows.size() + row * width_;
        const T* y = of_columns + round_up(columns.size(), panel) + column / panel * panel * width_ + column % panel;
        Vec<T> sums[Rows][Vectors];
        WM_UNROLL for (int r = 0; r < Rows; ++r) WM_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] =
            of_rows[row + r] + load(of_columns + column + v * lanes<T>);
        for (const T* end = x + width_; x != end; ++x, y += panel)
            WM_UNROLL for (int r = 0; r < Rows; ++r) WM_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] +=
                vmin(splat(x[r * width_]), load(y + v * lanes<T>));
        WM_UNROLL for (int r = 0; r < Rows; ++r) WM_UNROLL for (int v = 0; v < Vectors; ++v)
            store(out + r * strip + v * lanes<T>, sums[r][v]);
    }

    int64_t width_;
    std::vector<double> centre_;
};

// Rows are lists of their nonzeros.
template <class T, Additive additive> class AdditivePanels : public Layout<T> {
    static constexpr int vectors = panel_vectors<T>, panel = vectors * lanes<T>;
    struct Entry {
        uint32_t offset;  // of the feature in a panel
        T value;
    };
    // A point's entries: the positive ones, and then the negative ones.
    struct Listed {
        int64_t positive, size;
        T norm;
    };

public:
    AdditivePanels(int64_t width, std::vector<double> centre) : width_(width), centre_(std::move(centre)) {
        require(width < UINT32_MAX / panel, "The points have too many features for dense panels.");
        centre_.resize(width);
        this->tile_rows = 48;
        this->tile_columns = strip;
        this->row_group = 1;
    }

    int64_t column_bytes(const Points&) const override { return width_ * sizeof(Entry) + sizeof(T) + 8; }

    // `starts` has the end of each row's positive entries, and of its negative ones.
    void pack_rows(Pack<T>& rows) const override {
        thread_local Buffer memory;
        Entry* found = memory.resize<Entry>(rows.size() * width_ + 1);
        std::vector<T> point(width_);
        rows.starts.assign(1, 0);
        for (int r = 0; r < rows.size(); ++r) {
            const int64_t start = rows.starts.back();
            const Listed listed = list(*rows.source, rows.ids[r], point.data(), found + start);
            rows.norms[r] = listed.norm;
            rows.starts.insert(rows.starts.end(), {start + listed.positive, start + listed.size});
        }
        std::copy_n(found, rows.starts.back(), rows.data.template resize<Entry>(rows.starts.back()));
    }

    // `starts` has the number of negative values.
    void pack_columns(Pack<T>& columns) const override {
        const int64_t size = round_up(columns.size(), panel) * width_;
        T* out = columns.data.template resize<T>(size);
        std::fill_n(out, size, T(0));
        std::vector<T> point(width_);
        std::vector<Entry> entries(width_ + 1);
        columns.starts.assign(1, 0);
        for (int c = 0; c < columns.size(); ++c) {
            const Listed listed = list(*columns.source, columns.ids[c], point.data(), entries.data());
            columns.norms[c] = listed.norm;
            columns.starts[0] += listed.size - listed.positive;
            T* column = out + c / panel * panel * width_ + c % panel;
            for (int64_t k = 0; k < listed.size; ++k) column[entries[k].offset] = entries[k].value;
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        const Entry* entries = rows.data.template as<Entry>();
        for (int c = 0; c < width; c += panel) {
            const T* values = columns.data.template as<T>() + (first + c) * width_;
            for (int r = 0; r < rows.size(); ++r) {
                Vec<T> sums[vectors] = {};
                const auto add = [&](int part, auto term) __attribute__((always_inline)) {
                    const int64_t* range = &rows.starts[2 * r + part];
                    for (const Entry *entry = entries + range[0], *end = entries + range[1]; entry != end; ++entry) {
                        const Vec<T> x = splat(entry->value);
                        const T* y = values + entry->offset;
                        WM_UNROLL for (int v = 0; v < vectors; ++v) sums[v] += term(x, load(y + v * lanes<T>));
                    }
                };
                if (additive == Additive::chi2 || columns.starts[0] == 0) {
                    add(0, [](Vec<T> x, Vec<T> y) { return additive_term<additive, T>(x, y); });
                } else {
                    // Values of opposite signs have nothing in common.
                    add(0, [](Vec<T> x, Vec<T> y) { return vmin(x, vmax(y, Vec<T>{})); });
                    add(1, [](Vec<T> x, Vec<T> y) { return -vmax(x, vmin(y, Vec<T>{})); });
                }
                WM_UNROLL for (int v = 0; v < vectors; ++v) store(tile + r * strip + c + v * lanes<T>, sums[v]);
            }
        }
    }

private:
    // `point` is working memory, and `out` has room for one entry more than the width.
    Listed list(const Points& points, int64_t row, T* point, Entry* out) const {
        centre_point(points, row, centre_, point);
        int64_t size = 0;
        const auto keep = [&](T sign) {
            for (int64_t k = 0; k < width_; ++k) {
                out[size] = {uint32_t(k * panel), point[k]};
                size += sign * point[k] > 0;
            }
            return size;
        };
        const int64_t positive = keep(1);
        keep(-1);
        // Summed in the order and the precision of `multiply`, so that equal points are at a distance of exactly zero.
        T norm = 0;
        for (int64_t k = 0; k < size; ++k) norm += std::abs(out[k].value);
        return {positive, size, norm};
    }

    int64_t width_;
    std::vector<double> centre_;
};

// ‖x − centre‖₁ for each row.
auto absolute_sums(const Points& points, std::optional<In<double>> centre, int threads) {
    points.check();
    require_size(points.width, centre);
    std::vector<double> sums(points.count);
    {
        Call call(threads);
        const double* c = centre ? centre->data() : nullptr;
        double of_zeros = 0;
        for (int64_t k = 0; k < points.width && c && points.sparse; ++k) of_zeros += std::abs(c[k]);
        parallel_ranges(points.count, 256, [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) {
                double sum = of_zeros;
                points.each(row, [&, sparse = points.sparse](int64_t k, double x) {
                    sum += c ? std::abs(x - c[k]) - (sparse ? std::abs(c[k]) : 0) : std::abs(x);
                });
                sums[row] = std::max(sum, 0.0);
            }
        });
    }
    return to_numpy(std::move(sums));
}

const Bindings additive_layout_bindings([](nb::module_& m) {
    m.def("absolute_sums", &absolute_sums, "points"_a, "centre"_a.none(), "threads"_a);
});

}  // namespace

template <class T>
std::unique_ptr<Layout<T>> additive_layout(Additive additive, int64_t width, bool sparse_rows, std::vector<double> centre) {
    if (additive == Additive::chi2) return std::make_unique<AdditivePanels<T, Additive::chi2>>(width, std::move(centre));
    if (!sparse_rows) return std::make_unique<DenseIntersections<T>>(width, std::move(centre));
    return std::make_unique<AdditivePanels<T, Additive::intersection>>(width, std::move(centre));
}

template std::unique_ptr<Layout<float>> additive_layout(Additive, int64_t, bool, std::vector<double>);
template std::unique_ptr<Layout<double>> additive_layout(Additive, int64_t, bool, std::vector<double>);

}  // namespace WM_LEVEL
