// Wide, very sparse data, such as text. Memory follows the stored values, however wide the matrix is.
//
// Columns stay lists of nonzeros. A tile of rows is turned around, feature by feature: a feature that several of its
// rows have becomes a dense line, and a rarer one a pair of entries. Each nonzero of a column then costs one look-up,
// and a few vector or scalar products if the tile has that feature, with no branch that is hard to predict.
#include <algorithm>

#include "layout.hpp"
#include "simd.hpp"

namespace WM_LEVEL {
namespace {

// From features to their codes in a tile. Zero stands for every feature that the tile lacks.
struct DirectCodes {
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

struct HashedCodes {
    using Feature = int64_t;
    struct Slot {
        Feature feature;
        uint32_t code;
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
        while (int(table[k].code != 0) & (table[k].feature != feature)) k = (k + 1) & (table.size() - 1);
        return k;
    }
    uint32_t& at(Feature feature) {
        Slot& slot = table[place(feature)];
        slot.feature = feature;
        return slot.code;
    }
    uint32_t find(Feature feature) const { return table[place(feature)].code; }
    void forget(const Feature*, int64_t) {}
};

template <class T, class Codes>
class Scattered : public Layout<T> {
    using Feature = typename Codes::Feature;
    static constexpr int vectors = 8, height = vectors * lanes<T>;
    struct Pair {
        int32_t row[2];
        T value[2];
    };

    // A pack of columns has all its features, and then all its values.
    static const Feature* features(const Pack<T>& pack) { return pack.data.template as<Feature>(); }
    static T* values(const Pack<T>& pack) {
        return reinterpret_cast<T*>(pack.data.template as<char>() + round_up(pack.starts.back() * sizeof(Feature), 8));
    }

public:
    Scattered() { this->tile_rows = height, this->tile_columns = chunk; }

    int64_t column_bytes(const Points& points) const override {
        const int64_t stored = points.sparse ? points.stored() / points.count : points.width / 16;
        return (stored + 3) * (sizeof(Feature) + sizeof(T));
    }

    // Its data is the lines, the pairs, and then the feature of each. A line's code is 2 k + 2, and a pair's 2 k + 3.
    void pack_rows(Pack<T>& rows) const override {
        pack_columns(rows);
        const Buffer lists = std::move(rows.data);
        const std::vector<int64_t> starts = rows.starts;
        const Feature* feature = lists.as<Feature>();
        const T* value = reinterpret_cast<T*>(lists.as<char>() + round_up(starts.back() * sizeof(Feature), 8));
        Codes& codes = table();
        codes.reserve(rows.source->width, starts.back());
        std::vector<Feature> distinct, kinds[2];
        distinct.reserve(starts.back());
        for (int64_t k = 0; k < starts.back(); ++k)
            if (codes.at(feature[k])++ == 0) distinct.push_back(feature[k]);
        std::vector<uint32_t> counts;
        for (Feature f : distinct) counts.push_back(codes.find(f));
        codes.forget(distinct.data(), distinct.size());
        for (size_t k = 0; k < distinct.size(); ++k) kinds[counts[k] <= 2].push_back(distinct[k]);

        const int64_t n_lines = kinds[0].size(), n_pairs = kinds[1].size();
        rows.starts = {n_lines, n_pairs};
        const int64_t bytes = n_lines * height * sizeof(T) + n_pairs * sizeof(Pair);
        std::memset(rows.data.template resize<char>(bytes + distinct.size() * sizeof(Feature)), 0, bytes);
        std::copy(kinds[1].begin(), kinds[1].end(), std::copy(kinds[0].begin(), kinds[0].end(), features_of_codes(rows)));
        enter(rows, codes);
        for (int r = 0; r < rows.size(); ++r) {
            for (int64_t k = starts[r]; k < starts[r + 1]; ++k) {
                const uint32_t code = codes.find(feature[k]);
                if (code % 2 == 0) {
                    rows.data.template as<T>()[size_t(code / 2 - 1) * height + r] = value[k];
                } else {
                    Pair& pair = pairs(rows)[code / 2 - 1];
                    const int at = pair.value[0] != 0;
                    // An unused second entry adds zero to a neighbour: the two rows must differ.
                    pair.row[1] = r ^ 1, pair.row[at] = r, pair.value[at] = value[k];
                }
            }
        }
        codes.forget(features_of_codes(rows), distinct.size());
    }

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
        constexpr int group = 64 / sizeof(T);
        Codes& codes = table();
        enter(rows, codes);
        const Feature* feature = features(columns);
        const T *value = values(columns), *lines = rows.data.template as<T>();
        const Pair* pair = pairs(rows);
        // A cache line of columns at a time, which are then turned into the tile's rows.
        for (int first = 0; first < round_up(width, 2 * lanes<T>); first += group) {
            alignas(64) T block[group][height], dense[group][height];
            for (int c = 0; c < group; ++c) {
                Vec<T> sums[vectors] = {};
                WM_UNROLL for (int v = 0; v < vectors; ++v) store(block[c] + v * lanes<T>, Vec<T>{});
                const int64_t end = columns.starts[std::min(first + c + 1, width)];
                for (int64_t begin = columns.starts[std::min(first + c, width)]; begin < end; begin += 64) {
                    uint32_t found[64];
                    uint64_t present = 0, on_pairs = 0;
                    for (int k = int(std::min<int64_t>(end - begin, 64)) - 1; k >= 0; --k) {
                        const uint32_t code = found[k] = codes.find(feature[begin + k]);
                        present = 2 * present + (code != 0), on_pairs = 2 * on_pairs + code % 2;
                    }
                    for (uint64_t bits = present - on_pairs; bits; bits &= bits - 1) {
                        const int k = __builtin_ctzll(bits);
                        const T* line = lines + size_t(found[k] / 2 - 1) * height;
                        WM_UNROLL for (int v = 0; v < vectors; ++v) sums[v] += value[begin + k] * load(line + v * lanes<T>);
                    }
                    for (uint64_t bits = on_pairs; bits; bits &= bits - 1) {
                        const int k = __builtin_ctzll(bits);
                        const Pair p = pair[found[k] / 2 - 1];
                        const T x = value[begin + k], one = block[c][p.row[0]] + x * p.value[0], other = block[c][p.row[1]] + x * p.value[1];
                        block[c][p.row[0]] = one, block[c][p.row[1]] = other;
                    }
                }
                WM_UNROLL for (int v = 0; v < vectors; ++v) store(dense[c] + v * lanes<T>, sums[v]);
            }
            for (int c = 0; c < group; ++c)
                WM_UNROLL for (int r = 0; r < height; r += lanes<T>) store(block[c] + r, load(block[c] + r) + load(dense[c] + r));
            for (int r = 0; r < rows.size(); ++r)
                WM_UNROLL for (int c = 0; c < group; ++c) tile[r * chunk + first + c] = block[c][r];
        }
        codes.forget(features_of_codes(rows), rows.starts[0] + rows.starts[1]);
    }

private:
    // Empty between uses.
    static Codes& table() {
        thread_local Codes own;
        return own;
    }
    static Pair* pairs(const Pack<T>& rows) { return reinterpret_cast<Pair*>(rows.data.template as<T>() + rows.starts[0] * height); }
    static Feature* features_of_codes(const Pack<T>& rows) { return reinterpret_cast<Feature*>(pairs(rows) + rows.starts[1]); }

    static void enter(const Pack<T>& rows, Codes& codes) {
        const Feature* feature = features_of_codes(rows);
        codes.reserve(rows.source->width, rows.starts[0] + rows.starts[1]);
        for (int kind = 0; kind < 2; ++kind)
            for (int64_t k = 0; k < rows.starts[kind]; ++k) codes.at(*feature++) = uint32_t(2 * k + 2 + kind);
    }
};

}  // namespace

template <class T>
std::unique_ptr<Layout<T>> scattered_layout(int64_t width) {
    if (width <= DirectCodes::widest) return std::make_unique<Scattered<T, DirectCodes>>();
    return std::make_unique<Scattered<T, HashedCodes>>();
}

template std::unique_ptr<Layout<float>> scattered_layout(int64_t);
template std::unique_ptr<Layout<double>> scattered_layout(int64_t);

}  // namespace WM_LEVEL
