// Wide, very sparse data, such as text. Both sides stay lists of nonzeros, so memory follows the stored values however
// wide the matrix is. For each tile, the rows are scattered into a small dense panel over just the features that they
// have. Each nonzero of a column then costs one look-up and a few vector products, with no branch.
#include <algorithm>

#include "layout.hpp"
#include "simd.hpp"

namespace WM_LEVEL {
namespace {

// From features to their lines in the panel. Line 0 is all zeros, and stands for every other feature.
struct DirectLines {
    using Feature = uint32_t;
    static constexpr int64_t widest = 1 << 21;
    std::vector<uint32_t> table;

    void reserve(int64_t width, int64_t) { table.resize(std::max<size_t>(table.size(), width)); }
    uint32_t& at(Feature feature) { return table[feature]; }
    uint32_t find(Feature feature) const { return table[feature]; }
    void forget(const Feature* features, int64_t count) {
        for (int64_t k = 0; k < count; ++k) table[features[k]] = 0;
    }
};

struct HashedLines {
    using Feature = int64_t;
    struct Slot {
        Feature feature;
        uint32_t line;
    };
    std::vector<Slot> table;
    int shift = 0;

    // Mostly empty, so that the first probe nearly always decides.
    void reserve(int64_t, int64_t count) {
        for (shift = 60; (int64_t(1) << (64 - shift)) < 8 * count;) --shift;
        table.assign(size_t(1) << (64 - shift), Slot{});
    }
    size_t place(Feature feature) const {
        size_t k = (feature * 0x9E3779B97F4A7C15ull) >> shift;
        while ((table[k].line != 0) & (table[k].feature != feature)) k = (k + 1) & (table.size() - 1);
        return k;
    }
    uint32_t& at(Feature feature) {
        Slot& slot = table[place(feature)];
        slot.feature = feature;
        return slot.line;
    }
    uint32_t find(Feature feature) const { return table[place(feature)].line; }
    void forget(const Feature*, int64_t) {}
};

template <class T, class Lines>
class Scattered : public Layout<T> {
    using Feature = typename Lines::Feature;
    static constexpr int most_vectors = 8;

    // A pack's data is all its features, and then all its values.
    static const Feature* features(const Pack<T>& pack) { return pack.data.template as<Feature>(); }
    static T* values(const Pack<T>& pack) {
        return reinterpret_cast<T*>(pack.data.template as<char>() + round_up(pack.starts.back() * sizeof(Feature), 8));
    }

public:
    Scattered() { this->tile_rows = most_vectors * lanes<T>, this->tile_columns = chunk; }

    int64_t column_bytes(const Points& points) const override {
        const int64_t stored = points.sparse ? points.stored() / points.count : points.width / 16;
        return (stored + 3) * (sizeof(Feature) + sizeof(T));
    }

    void pack_rows(Pack<T>& rows) const override { pack_columns(rows); }

    void pack_columns(Pack<T>& pack) const override {
        const Points& source = *pack.source;
        pack.starts.assign(1, 0);
        for (int64_t id : pack.ids) {
            int64_t count = source.sparse ? source.stored(id) : 0;
            if (!source.sparse) source.each(id, [&](int64_t, double x) { count += x != 0; });
            pack.starts.push_back(pack.starts.back() + count);
        }
        pack.data.template resize<char>(pack.starts.back() * (sizeof(Feature) + sizeof(T)) + 8);
        Feature* feature = pack.data.template as<Feature>();
        T* value = values(pack);
        for (int p = 0; p < pack.size(); ++p) {
            double norm = 0;
            source.each(pack.ids[p], [&](int64_t k, double x) {
                if (source.sparse || x != 0) *feature++ = Feature(k), *value++ = T(x), norm += double(T(x)) * T(x);
            });
            pack.norms[p] = T(norm);
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int, int width, T* tile) const override {
        if (rows.size() > 4 * lanes<T>) return multiply_with<most_vectors>(rows, columns, width, tile);
        if (rows.size() > 2 * lanes<T>) return multiply_with<4>(rows, columns, width, tile);
        multiply_with<2>(rows, columns, width, tile);
    }

private:
    struct Scratch {
        Lines lines;
        Buffer panel;
    };
    static Scratch& scratch() {
        thread_local Scratch own;
        return own;
    }

    template <int Vectors>
    static void multiply_with(const Pack<T>& rows, const Pack<T>& columns, int width, T* tile) {
        constexpr int height = Vectors * lanes<T>, group = 64 / sizeof(T);
        const int64_t stored = rows.starts.back();
        Lines& lines = scratch().lines;
        lines.reserve(rows.source->width, stored);
        T* panel = scratch().panel.template resize<T>(round_up(std::min(stored, rows.source->width) + 1, 1024) * height);
        std::fill_n(panel, height, T(0));
        uint32_t used = 0;
        const Feature* feature = features(rows);
        const T* value = values(rows);
        for (int r = 0; r < rows.size(); ++r) {
            for (int64_t k = rows.starts[r]; k < rows.starts[r + 1]; ++k) {
                uint32_t& line = lines.at(feature[k]);
                if (!line) {
                    line = ++used;
                    WM_UNROLL for (int v = 0; v < Vectors; ++v) store(panel + size_t(line) * height + v * lanes<T>, Vec<T>{});
                }
                panel[size_t(line) * height + r] = value[k];
            }
        }

        feature = features(columns), value = values(columns);
        // A cache line of columns at a time, which are then turned into the tile's rows.
        for (int first = 0; first < round_up(width, 2 * lanes<T>); first += group) {
            alignas(64) T block[group][height];
            for (int c = 0; c < group; ++c) {
                Vec<T> sums[Vectors] = {};
                const int column = first + c;
                for (int64_t k = column < width ? columns.starts[column] : 0, end = column < width ? columns.starts[column + 1] : 0; k < end; ++k) {
                    const T* line = panel + size_t(lines.find(feature[k])) * height;
                    WM_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] += value[k] * load(line + v * lanes<T>);
                }
                WM_UNROLL for (int v = 0; v < Vectors; ++v) store(block[c] + v * lanes<T>, sums[v]);
            }
            for (int r = 0; r < rows.size(); ++r)
                WM_UNROLL for (int c = 0; c < group; ++c) tile[r * chunk + first + c] = block[c][r];
        }
        lines.forget(features(rows), stored);
    }
};

}  // namespace

template <class T>
std::unique_ptr<Layout<T>> scattered_layout(int64_t width) {
    if (width <= DirectLines::widest) return std::make_unique<Scattered<T, DirectLines>>();
    return std::make_unique<Scattered<T, HashedLines>>();
}

template std::unique_ptr<Layout<float>> scattered_layout(int64_t);
template std::unique_ptr<Layout<double>> scattered_layout(int64_t);

}  // namespace WM_LEVEL
