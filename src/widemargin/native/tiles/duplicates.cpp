// Hashes rows, pairs up equal hashes, and finds duplicates: rows that are equal and of the same kind (class).
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/threads.hpp"
#include "tiles/points.hpp"

namespace WM_LEVEL {
namespace {

// Every bit of the result depends on every bit of `z` (the last step of the generator SplitMix64).
uint64_t mixed(uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ z >> 27) * 0x94D049BB133111EBull;
    return z ^ z >> 31;
}

// Zeros add nothing, so a row has the same hash whether it is dense or sparse.
uint64_t hash_of(const Points& points, int64_t row, uint64_t kind) {
    uint64_t sum = kind * 0xD6E8FEB86659FD93ull;
    points.each(row, [&](int64_t column, double x) {
        uint64_t bits;
        std::memcpy(&bits, &x, sizeof bits);
        sum += mixed(bits + column * 0x9E3779B97F4A7C15ull) & -uint64_t(bits << 1 != 0);
    });
    return sum;
}

auto row_hashes(const Points& points, int threads) {
    points.check();
    std::vector<int64_t> hashes(points.count);
    {
        Call call(threads);
        parallel_ranges(points.count, 1 + 65536 * points.count / (points.stored() + 1), [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) hashes[row] = hash_of(points, row, 0);
        });
    }
    return to_numpy(std::move(hashes));
}

// Gives each wanted key a place of its own among `keys`, or -1. Equal ones pair up in order.
auto paired_keys(In<int64_t> wanted_keys, In<int64_t> known_keys) {
    require(wanted_keys.ndim() == 1 && known_keys.ndim() == 1, "Keys must be vectors.");
    const int64_t *wanted = wanted_keys.data(), *keys = known_keys.data();
    const int64_t n_wanted = wanted_keys.size(), n_keys = known_keys.size();
    std::vector<int64_t> places(n_wanted);
    {
        Call call(1);
        // Most wanted keys may be missing, and an empty slot shows that soonest.
        size_t slots = 1 << 14;
        while (slots < 2 * size_t(n_keys)) slots *= 2;
        // Each slot has a list of the places that are still to be had, in ascending order.
        std::vector<int64_t> first(slots, -1), next(n_keys);
        for (int64_t at = n_keys; at-- > 0;) next[at] = std::exchange(first[mixed(keys[at]) & (slots - 1)], at);
        for (int64_t k = 0; k < n_wanted; ++k) {
            int64_t* link = &first[mixed(wanted[k]) & (slots - 1)];
            while (*link >= 0 && keys[*link] != wanted[k]) link = &next[*link];
            places[k] = *link;
            if (*link >= 0) *link = next[*link];
        }
    }
    return to_numpy(std::move(places));
}

bool equal(const Points& points, int64_t u, int64_t v) {
    const int64_t size = points.stored(u);
    if (size != points.stored(v)) return false;
    for (int64_t k = 0; k < size && points.sparse; ++k)
        if (points.column(u, k) != points.column(v, k)) return false;
    return points.with_values(
        u, [&](auto* x) { return points.with_values(v, [&](auto* y) { return std::memcmp(x, y, size * sizeof *x) == 0; }); });
}

struct Item {
    uint64_t hash;
    int64_t position;
    double weight;
};

// Gives each item the position of its first duplicate, and the total weight of the duplicates before it. The weight of all
// of them goes to `totals`, at the position of the first.
void group(const Points& points, const int64_t* rows, Item* items, int64_t count, double* totals) {
    size_t slots = 16;
    while (2 * slots < 3 * size_t(count)) slots *= 2;
    std::vector<Item> table(slots, {0, -1, 0});
    for (Item* item = items; item != items + count; ++item) {
        // A part's rows are scattered, and most must be read if there are many duplicates.
        constexpr int ahead = 16;
        if (items + count - item > 2 * ahead) {
            __builtin_prefetch(rows + item[2 * ahead].position);
            points.prefetch(rows[item[ahead].position]);
        }
        // Equal rows of different kinds have different hashes.
        const auto differs = [&](const Item& first) {
            return first.hash != item->hash || !equal(points, rows[first.position], rows[item->position]);
        };
        size_t at = item->hash >> 16;
        while (table[at &= slots - 1].position >= 0 && differs(table[at])) ++at;
        if (table[at].position < 0) table[at] = {item->hash, item->position, 0};
        const double weight = item->weight;
        *item = table[at];
        table[at].weight += weight;
    }
    for (const Item& first : table)
        if (first.position >= 0) totals[first.position] = first.weight;
}

// The same for each of `rows`. They are sorted into parts by hash, so that tasks share nothing and tables stay small.
nb::tuple duplicates(const Points& points, In<int64_t> rows, In<int64_t> kinds, In<double> weights, int threads) {
    points.check();
    require_indices(rows, points.count);
    require_size(points.count, kinds, weights);
    const int64_t count = rows.size(), *row = rows.data();
    Buffer first, before, totals;
    {
        Call call(threads);
        const int64_t parts = std::min<int64_t>(count / 4096 + 1, 256), grain = count / parts + 1;
        const auto part_of = [parts](uint64_t hash) { return (hash >> 48) * parts >> 16; };
        Buffer item_memory;
        Item* items = item_memory.resize<Item>(count);
        uint64_t* hashes = first.resize<uint64_t>(count);
        std::vector<int64_t> starts(parts * parts + 1);  // by part, and then by range of rows
        parallel_ranges(count, grain, [&](int64_t begin, int64_t end) {
            int64_t sizes[256] = {};
            for (int64_t k = begin; k < end; ++k) ++sizes[part_of(hashes[k] = hash_of(points, row[k], kinds.data()[row[k]]))];
            for (int64_t part = 0; part < parts; ++part) starts[part * parts + begin / grain + 1] = sizes[part];
        });
        std::partial_sum(starts.begin(), starts.end(), starts.begin());
        const auto with_items = [&](auto visit) {
            parallel_ranges(count, grain, [&](int64_t begin, int64_t end) {
                int64_t next[256];
                for (int64_t part = 0; part < parts; ++part) next[part] = starts[part * parts + begin / grain];
                for (int64_t k = begin; k < end; ++k) visit(k, items[next[part_of(hashes[k])]++]);
            });
        };
        double* total = totals.resize<double>(count);
        with_items([&](int64_t k, Item& item) {
            item = {hashes[k], k, weights.data()[row[k]]};
            total[k] = 0;
        });
        parallel_for(parts, [&](int64_t part) {
            group(points, row, items + starts[part * parts], starts[(part + 1) * parts] - starts[part * parts], total);
        });
        before.resize<double>(count);
        with_items([&](int64_t k, const Item& item) {
            first.as<int64_t>()[k] = item.position;
            before.as<double>()[k] = item.weight;
        });
    }
    return nb::make_tuple(to_numpy<int64_t>(std::move(first), count), to_numpy<double>(std::move(before), count),
                          to_numpy<double>(std::move(totals), count));
}

const Bindings duplicates_bindings([](nb::module_& m) {
    m.def("duplicates", &duplicates).def("row_hashes", &row_hashes).def("paired_keys", &paired_keys);
});

}  // namespace
}  // namespace WM_LEVEL
