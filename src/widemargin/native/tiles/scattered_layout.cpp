// Wide, very sparse data, such as text. Memory follows the stored values, however wide the matrix is.
//
// Rows are lists of nonzeros. A pack of columns is an inverted index, by feature: a common feature becomes a
// dense line, and a rare one a list of the columns that have it. The work then follows the features that two points
// share, and one look-up serves a whole pack.
#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/simd.hpp"
#include "tiles/layout.hpp"

namespace WM_LEVEL {
namespace {

template <class T, Additive additive> class Scattered : public Layout<T> {
    // In an intersection, values of opposite signs have nothing in common, so each sign is a feature of its own.
    static constexpr int signs = additive == Additive::intersection ? 2 : 1;
    static constexpr int most_quads = 8;  // a feature that would take more is quicker as a line
    static constexpr int batch = 128;     // of a row's nonzeros
    struct Entry {
        int64_t feature;
        T value;
    };
    // Four columns that have one feature. Unused places add zero to spare columns.
    struct Quad {
        uint64_t columns;  // 16 bits each
        T value[4];
    };
    // A feature's line, or its first quad and their number. It has neither if no column has it.
    struct Where {
        uint32_t first : 27, quads : 4, lines : 1;
    };

    // The parts of a pack of columns. Its `starts` are the slots, the bits of their hash or zero, the lines and the quads.
    struct Index {
        int64_t slots, bits, stride, bytes = 0;
        int64_t* keys;  // one more than the feature in each slot, if they are hashed
        Where* where;
        T* lines;
        Quad* quads;

        Index(const Pack<T>& pack, const Buffer& memory)
            : slots(pack.starts[0]), bits(pack.starts[1]), stride(round_up(pack.size(), 2 * lanes<T>) + 16) {
            take(memory, keys, bits ? slots : 0);
            take(memory, where, slots);
            take(memory, lines, pack.starts[2] * stride);
            take(memory, quads, pack.starts[3]);
        }

        template <class Part> void take(const Buffer& memory, Part*& part, int64_t count) {
            part = reinterpret_cast<Part*>(uintptr_t(memory.as<char>()) + bytes);
            bytes += round_up(count * sizeof(Part), 64);
        }

        // Where a feature is, or would be put.
        WM_INLINE int64_t slot(int64_t feature) const {
            if (!bits) return feature;
            int64_t at = (feature * 0x9E3779B97F4A7C15ull) >> (64 - bits);
            while (int(keys[at] != 0) & (keys[at] != feature + 1)) at = (at + 1) & (slots - 1);
            return at;
        }
    };

public:
    Scattered() {
        this->tile_rows = 16;
        this->tile_columns = chunk;
        this->row_group = 1;
    }

    int64_t column_bytes(const Points& points) const override {
        const int64_t stored = 3 + (points.sparse ? points.stored() / std::max<int64_t>(points.count, 1) : points.width / 16);
        return stored * sizeof(Quad) + std::min(stored * 64, points.width / 128);
    }

    void pack_rows(Pack<T>& rows) const override { list(rows, rows.data, rows.starts); }

    void pack_columns(Pack<T>& pack) const override {
        thread_local Buffer listed, draft_memory;
        std::vector<int64_t> starts;
        Entry* entries = list(pack, listed, starts);
        const int64_t stored = starts.back(), width = pack.source->width * signs;
        int bits = 11;
        while (int64_t(1) << bits < 2 * stored) ++bits;
        pack.starts = {width, 0, 0, 0};
        if (width > int64_t(8) << bits) pack.starts = {int64_t(1) << bits, bits, 0, 0};

        // A first pass counts each feature's columns. With hashing, it also replaces each entry's feature by its slot.
        draft_memory.resize<char>(Index(pack, draft_memory).bytes);
        const Index draft(pack, draft_memory);
        std::memset(draft.keys, 0, draft.bytes);
        uint32_t* counts = reinterpret_cast<uint32_t*>(draft.where);
        for (Entry* entry = entries; entry != entries + stored; ++entry) {
            const int64_t slot = draft.slot(entry->feature);
            if (draft.bits) {
                draft.keys[slot] = entry->feature + 1;
                entry->feature = slot;
            }
            ++counts[slot];
        }
        const uint32_t rare = std::clamp(pack.size() / 12, 4, 4 * most_quads);
        const auto place = [rare](uint32_t count, uint64_t& lines, uint64_t& quads) {
            const uint32_t common = count > rare;
            const Where where{uint32_t(common ? lines : quads), common ? 0 : (count + 3) / 4, common};
            lines += where.lines;
            quads += where.quads;
            return where;
        };
        uint64_t n_lines = 0, n_quads = 0;
        for (int64_t slot = 0; slot < draft.slots; ++slot) place(counts[slot], n_lines, n_quads);
        if (n_quads >> 27) throw std::bad_alloc();
        pack.starts[2] = n_lines;
        pack.starts[3] = n_quads;

        pack.data.template resize<char>(Index(pack, pack.data).bytes + sizeof(Quad));
        const Index index(pack, pack.data);
        if (index.bits) std::copy_n(draft.keys, draft.slots, index.keys);
        std::fill_n(index.lines, n_lines * index.stride, T(0));
        std::fill_n(index.quads, n_quads, Quad{chunk * 0x1000100010001ull + 0x3000200010000ull, {}});
        n_lines = n_quads = 0;
        for (int64_t slot = 0; slot < index.slots; ++slot) index.where[slot] = place(counts[slot], n_lines, n_quads);
        for (int c = 0; c < pack.size(); ++c) {
            for (const Entry* entry = entries + starts[c]; entry != entries + starts[c + 1]; ++entry) {
                const Where where = index.where[entry->feature];
                if (where.lines) {
                    index.lines[where.first * index.stride + c] = entry->value;
                } else {
                    const uint32_t k = --counts[entry->feature];
                    Quad& quad = index.quads[where.first + k / 4];
                    quad.columns ^= uint64_t(c ^ (chunk + k % 4)) << 16 * (k % 4);
                    quad.value[k % 4] = entry->value;
                }
            }
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int, int width, T* tile) const override {
        const Index index(columns, columns.data);
        const Entry* entries = rows.data.template as<Entry>();
        const int padded = int(round_up(width, 2 * lanes<T>));
        alignas(64) T sums[chunk + 4] = {};
        for (int r = 0; r < rows.size(); ++r) {
            std::fill_n(sums, padded, T(0));
            for (int64_t k = rows.starts[r], end = rows.starts[r + 1]; k < end; k += batch)
                add(index, entries + k, int(std::min<int64_t>(batch, end - k)), padded, sums);
            std::copy_n(sums, padded, tile + r * chunk);
        }
    }

private:
    // The look-ups first make flat lists of the work, so that no branch depends on a feature.
    static WM_INLINE void add(const Index& index, const Entry* entries, int count, int width, T* sums) {
        uint32_t found[batch];
        static_assert(sizeof(Where) == sizeof *found);
        if (index.bits)
            for (int k = 0; k < count; ++k) std::memcpy(found + k, index.where + index.slot(entries[k].feature), sizeof(Where));
        else
            for (int k = 0; k < count; ++k) std::memcpy(found + k, index.where + entries[k].feature, sizeof(Where));
        uint32_t lines[batch + 4], quads[batch * most_quads + 1];
        T line_weights[batch + 4], quad_weights[batch * most_quads];
        using Places = VectorOf<uint32_t, 4 * most_quads>::type;
        using Weights = typename VectorOf<T, sizeof(T) * most_quads>::type;
        int n_lines = 0, n_quads = 0;
        for (int k = 0; k < count; ++k) {
            Where where;
            std::memcpy(&where, found + k, sizeof where);
            if (!(where.lines | where.quads)) continue;
            const uint32_t first = lines[n_lines] = where.first;
            const Places places = Places{0, 1, 2, 3, 4, 5, 6, 7} + first;
            const Weights weights = (line_weights[n_lines] = entries[k].value) - Weights{};
            std::memcpy(quads + n_quads, &places, sizeof places);
            std::memcpy(quad_weights + n_quads, &weights, sizeof weights);
            __builtin_prefetch(index.quads + first);
            __builtin_prefetch(index.quads + first + where.quads / 2 + 1);
            n_lines += where.lines;
            n_quads += where.quads;
        }
        // Four lines at a time, from end to end, which the prefetcher follows. Meanwhile the quads arrive.
        for (int k = n_lines; k % 4 != 0; ++k) {
            lines[k] = lines[n_lines - 1];  // clang 19 vectorises a copy of lines[k - 1] wrongly
            line_weights[k] = 0;
        }
        for (int k = 0; k < n_lines; k += 4) {
            const T* line[4];
            Vec<T> weight[4];
            WM_UNROLL for (int j = 0; j < 4; ++j) {
                line[j] = index.lines + lines[k + j] * index.stride;
                weight[j] = splat(line_weights[k + j]);
            }
            for (int c = 0; c < width; c += 2 * lanes<T>) {
                Vec<T> left = load(sums + c), right = load(sums + c + lanes<T>);
                WM_UNROLL for (int j = 0; j < 4; ++j) {
                    left += additive_term<additive, T>(weight[j], load(line[j] + c));
                    right += additive_term<additive, T>(weight[j], load(line[j] + c + lanes<T>));
                }
                store(sums + c, left);
                store(sums + c + lanes<T>, right);
            }
        }
        // Each quad is loaded before the previous one's stores, so that the load need not wait for their addresses.
        Quad next = index.quads[n_quads ? quads[0] : 0];
        quads[n_quads] = 0;
        for (int k = 0; k < n_quads; ++k) {
            const Quad quad = std::exchange(next, index.quads[quads[k + 1]]);
            T updated[4];
            WM_UNROLL for (int q = 0; q < 4; ++q) updated[q] =
                sums[uint16_t(quad.columns >> 16 * q)] + additive_term<additive, T>(quad_weights[k], quad.value[q]);
            WM_UNROLL for (int q = 0; q < 4; ++q) sums[uint16_t(quad.columns >> 16 * q)] = updated[q];
        }
    }

    // Lists the nonzeros of a pack's points, and gives it their norms.
    static Entry* list(Pack<T>& pack, Buffer& memory, std::vector<int64_t>& starts) {
        const Points& source = *pack.source;
        require(source.width <= INT64_MAX / signs, "The points have too many features for this kernel.");
        starts.assign(1, 0);
        for (int64_t id : pack.ids) {
            int64_t count = source.sparse ? source.stored(id) : 0;
            if (!source.sparse) source.each(id, [&](int64_t, double x) { count += x != 0; });
            starts.push_back(starts.back() + count);
        }
        Entry* entry = memory.resize<Entry>(starts.back());
        for (int p = 0; p < pack.size(); ++p) {
            const Entry* own = entry;
            source.each(pack.ids[p], [&, sparse = source.sparse](int64_t k, double x) {
                if (sparse || x != 0) *entry++ = signs == 1 ? Entry{k, T(x)} : Entry{2 * k + (x < 0), T(std::abs(x))};
            });
            double norm = 0;
            for (; own != entry; ++own) norm += double(own->value) * (additive == Additive::dot ? own->value : 1);
            pack.norms[p] = T(norm);
        }
        return memory.as<Entry>();
    }
};

}  // namespace

template <class T> std::unique_ptr<Layout<T>> scattered_layout(Additive additive) {
    if (additive == Additive::dot) return std::make_unique<Scattered<T, Additive::dot>>();
    if (additive == Additive::chi2) return std::make_unique<Scattered<T, Additive::chi2>>();
    return std::make_unique<Scattered<T, Additive::intersection>>();
}

template std::unique_ptr<Layout<float>> scattered_layout(Additive);
template std::unique_ptr<Layout<double>> scattered_layout(Additive);

}  // namespace WM_LEVEL
