// Wide, very sparse data, such as text. A pack of columns maps each feature to the points that have it, so a product
// costs only the features that two points share, and memory follows the stored values however wide the matrix is.
#include <algorithm>

#include "layout.hpp"
#include "simd.hpp"

namespace WM_LEVEL {
namespace {

template <class T>
class Inverted : public Layout<T> {
    struct Entry {
        int64_t feature;
        T value;
    };
    struct Posting {
        int32_t column;
        T value;
    };
    struct Slot {
        int64_t feature;  // −1 if the slot is empty
        uint32_t begin, count;
    };
    // A pack of columns is a hash table of slots, the postings, and whole vectors for the common features.
    enum { table_size, multiplier_used, postings_at, vectors_at, common_count };

    static Slot* find(const Pack<T>& columns, int64_t feature) {
        const uint64_t mask = columns.starts[table_size] - 1;
        uint64_t at = columns.starts[multiplier_used] ? (feature * 0x9E3779B97F4A7C15ull) >> 32 : feature;
        Slot* table = columns.data.template as<Slot>();
        while (table[at &= mask].feature != feature && table[at].feature >= 0) ++at;
        return table + at;
    }

    template <class Part>
    static Part* part(const Pack<T>& columns, int where) {
        return reinterpret_cast<Part*>(columns.data.template as<char>() + columns.starts[where]);
    }

    // Every nonzero of the pack's points, in order. Sets the norms, and `starts` to each point's first.
    static std::vector<Entry> nonzeros(Pack<T>& pack) {
        std::vector<Entry> entries;
        pack.starts.assign(1, 0);
        for (int p = 0; p < pack.size(); ++p) {
            double norm = 0;
            pack.source->each(pack.ids[p], [&](int64_t feature, double x) {
                if (x != 0) entries.push_back({feature, T(x)}), norm += double(T(x)) * T(x);
            });
            pack.norms[p] = T(norm);
            pack.starts.push_back(entries.size());
        }
        return entries;
    }

public:
    Inverted() { this->tile_rows = 48, this->tile_columns = chunk; }

    int64_t column_bytes(const Points& points) const override {
        const int64_t stored = points.sparse ? points.stored() / points.count + 1 : points.width / 16 + 1;
        return stored * (sizeof(Posting) + 8 * sizeof(T)) + std::min(4 * stored, points.width / 128 + 1) * sizeof(Slot);
    }

    void pack_rows(Pack<T>& rows) const override {
        const std::vector<Entry> entries = nonzeros(rows);
        std::copy(entries.begin(), entries.end(), rows.data.template resize<Entry>(entries.size()));
    }

    void pack_columns(Pack<T>& columns) const override {
        const std::vector<Entry> entries = nonzeros(columns);
        const std::vector<int64_t> starts = columns.starts;
        const int64_t stored = entries.size(), width = round_up(columns.size(), strip);
        // A feature in an eighth of the columns is cheaper as a vector than as a list.
        const uint32_t common = uint32_t(width / 8);
        int64_t slots = 64;
        while (slots <= std::min(2 * stored + 512, columns.source->width)) slots *= 2;
        const int64_t postings_offset = slots * sizeof(Slot);
        const int64_t vectors_offset = round_up(postings_offset + stored * sizeof(Posting), 64);
        columns.starts = {slots, slots <= columns.source->width, postings_offset, vectors_offset, common};
        columns.data.template resize<char>(vectors_offset + stored / common * width * sizeof(T));

        Slot* table = columns.data.template as<Slot>();
        std::fill_n(table, slots, Slot{-1, 0, 0});
        for (const Entry& entry : entries) {
            Slot* slot = find(columns, entry.feature);
            slot->feature = entry.feature, ++slot->count;
        }
        uint32_t listed = 0, vectors = 0;
        for (Slot* slot = table; slot != table + slots; ++slot)
            slot->begin = slot->count >= common ? vectors++ : (listed += slot->count);
        std::fill_n(part<T>(columns, vectors_at), vectors * width, T(0));
        for (int c = columns.size() - 1; c >= 0; --c) {
            for (int64_t k = starts[c]; k < starts[c + 1]; ++k) {
                Slot* slot = find(columns, entries[k].feature);
                if (slot->count >= common)
                    part<T>(columns, vectors_at)[slot->begin * width + c] = entries[k].value;
                else
                    part<Posting>(columns, postings_at)[--slot->begin] = {c, entries[k].value};
            }
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int, int, T* tile) const override {
        const int64_t width = round_up(columns.size(), strip);
        const uint32_t common = uint32_t(columns.starts[common_count]);
        const Entry* entries = rows.data.template as<Entry>();
        const Posting* postings = part<Posting>(columns, postings_at);
        const T* vectors = part<T>(columns, vectors_at);
        for (int r = 0; r < rows.size(); ++r, tile += chunk) {
            std::fill_n(tile, width, T(0));
            for (int64_t k = rows.starts[r]; k < rows.starts[r + 1]; ++k) {
                const Slot slot = *find(columns, entries[k].feature);
                const T x = entries[k].value;
                if (slot.count >= common) {
                    const T* vector = vectors + slot.begin * width;
                    for (int64_t c = 0; c < width; c += 4 * lanes<T>)
                        WM_UNROLL for (int v = 0; v < 4 * lanes<T>; v += lanes<T>)
                            store(tile + c + v, load(tile + c + v) + x * load(vector + c + v));
                } else {
                    for (const Posting *p = postings + slot.begin, *end = p + slot.count; p != end; ++p)
                        tile[p->column] += x * p->value;
                }
            }
        }
    }
};

}  // namespace

template <class T>
std::unique_ptr<Layout<T>> inverted_layout() {
    return std::make_unique<Inverted<T>>();
}

template std::unique_ptr<Layout<float>> inverted_layout();
template std::unique_ptr<Layout<double>> inverted_layout();

}  // namespace WM_LEVEL
