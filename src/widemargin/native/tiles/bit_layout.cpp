// Points whose values are all zero or one step, such as fingerprints and categories. A dot product counts common features.
//
// A row is a list of its features. A pack of columns has a *line* for each feature, with one bit for each column. Adding
// up a row's lines gives every column's count at once. The counts are kept bit-sliced (a vector for each binary digit),
// where carry-save adders take two or three instructions for a vector of a line, whose every bit is a column.
#include <algorithm>
#include <atomic>

#include "runtime/integer_products.hpp"
#include "tiles/layout.hpp"

namespace WM_LEVEL {
namespace {

using Feature = uint16_t;
using Bits = Vec<uint32_t>;

// Writes the features that a row has, in no particular order, and returns how many.
int list_features(const Points& points, int64_t row, Feature* out) {
    int count = 0;
    if (points.sparse) {
        points.each(row, [&](int64_t k, double x) {
            out[count] = Feature(k);
            count += x != 0;
        });
        return count;
    }
    points.with_values(row, [&](auto* x) {
        // A block becomes a bit mask in a loop that vectorises. Only the bits that are set are then visited.
        constexpr int words = 8, block = 32 * words;
        int first = 0;
        for (; first + block <= points.width; first += block) {
            uint32_t masks[words] = {};
            for (int bit = 0; bit < 32; ++bit)
                for (int w = 0; w < words; ++w) masks[w] |= uint32_t(x[first + bit * words + w] != 0) << bit;
            for (int w = 0; w < words; ++w)
                for (uint32_t left = masks[w]; left; left &= left - 1)
                    out[count++] = Feature(first + __builtin_ctz(left) * words + w);
        }
        for (; first < points.width; ++first) {
            out[count] = Feature(first);
            count += x[first] != 0;
        }
    });
    return count;
}

// The lists of a dense matrix's rows, each kept from the first time that it is made: a row is packed many times, and
// reading all its zeros would cost more than using it. They take a bit for each value. A list that does not fit is not kept.
class FeatureLists {
public:
    explicit FeatureLists(const Points& points)
        : points_(points), room_(points.width / 16), lengths_(points.sparse ? 0 : points.count) {
        lists_.resize<Feature>(lengths_.size() * room_);
    }

    // As `list_features`, for any points. Threads may call it at once.
    int copy(const Points& source, int64_t row, Feature* out) const {
        if (&source != &points_ || source.sparse) return list_features(source, row, out);
        Feature* kept = lists_.as<Feature>() + row * room_;
        int state = lengths_[row].load(std::memory_order_acquire);
        if (state >= ready) return int(std::copy_n(kept, state - ready, out) - out);
        const int count = list_features(source, row, out);
        if (count <= room_ && state == unknown && lengths_[row].compare_exchange_strong(state, being_written)) {
            std::copy_n(out, count, kept);
            lengths_[row].store(ready + count, std::memory_order_release);
        }
        return count;
    }

private:
    enum State { unknown, being_written, ready };  // the last is added to the list's length
    const Points& points_;
    const int64_t room_;
    mutable std::vector<std::atomic<int>> lengths_;
    Buffer lists_;
};

// Adds a and b to a digit, and returns the carry.
WM_INLINE Bits full_add(Bits& digit, Bits a, Bits b) {
#if defined(__AVX512F__)
    const Bits carry = (Bits)_mm512_ternarylogic_epi32((__m512i)digit, (__m512i)a, (__m512i)b, 0xE8);  // the majority
#else
    const Bits carry = (a & b) | (digit & (a ^ b));
#endif
    digit ^= a ^ b;
    return carry;
}

// Within each byte position, exchanges bit j of vector i with bit i of vector j.
WM_INLINE void transpose_bits(Bits (&v)[8]) {
    WM_UNROLL for (int stage = 0; stage < 3; ++stage) {
        const int shift = 4 >> stage;
        const uint32_t low = stage == 0 ? 0x0F0F0F0F : stage == 1 ? 0x33333333 : 0x55555555;
        WM_UNROLL for (int i = 0; i < 8; ++i) {
            if (i & shift) continue;
            const Bits a = v[i], b = v[i + shift];
            v[i] = (a & low) | (b << shift & ~low);
            v[i + shift] = (a >> shift & low) | (b & ~low);
        }
    }
}

class BitLayout : public Layout<float> {
    static constexpr int group = 8;           // lines added at a time; a row's list is padded with a line of zeros
    static constexpr int most_at_once = 248;  // lines whose count fits a byte, in whole groups

public:
    BitLayout(const Points& points, double step) : lists_(points), width_(points.width), squared_step_(float(step * step)) {
        tile_rows = 16;
        tile_columns = chunk;
        row_group = 4;
    }

    int64_t column_bytes(const Points&) const override { return width_ / 8 + 16; }

    // `starts` has each row's first entry, and then the end of the last.
    void pack_rows(Pack<float>& rows) const override {
        thread_local Buffer memory;
        Feature* found = memory.resize<Feature>(rows.size() * (width_ + group));
        rows.starts.assign(1, 0);
        rows.starts.reserve(rows.size() + 1);
        for (int r = 0; r < rows.size(); ++r) {
            Feature* own = found + rows.starts.back();
            const int count = lists_.copy(*rows.source, rows.ids[r], own);
            std::fill_n(own + count, group, Feature(width_));
            rows.norms[r] = count * squared_step_;
            rows.starts.push_back(rows.starts.back() + round_up(count, group));
        }
        std::copy_n(found, rows.starts.back(), rows.data.resize<Feature>(rows.starts.back()));
    }

    // Column c is bit c / n of byte c % n, in lines of n bytes. That is the order in which `transpose_bits` gives the counts.
    void pack_columns(Pack<float>& columns) const override {
        const int64_t line = line_bytes(columns), bytes = (width_ + 1) * line + vector_bytes;
        uint8_t* lines = columns.data.resize<uint8_t>(bytes);
        std::memset(lines, 0, bytes);
        thread_local Buffer memory;
        Feature* features = memory.resize<Feature>(width_ + 1);
        for (int c = 0; c < columns.size(); ++c) {
            const int count = lists_.copy(*columns.source, columns.ids[c], features);
            uint8_t *byte = lines + c % line, bit = uint8_t(1 << c / line);
            for (int k = 0; k < count; ++k) byte[features[k] * line] |= bit;
            columns.norms[c] = count * squared_step_;
        }
    }

    void multiply(const Pack<float>& rows, const Pack<float>& columns, int, int width, float* tile) const override {
        const Feature* features = rows.data.as<Feature>();
        const int padded = int(round_up(width, 2 * lanes<float>));
        const float scale = squared_step_;
        alignas(64) uint8_t counts[chunk + vector_bytes];
        for (int r = 0; r < rows.size(); ++r, tile += chunk) {
            const Feature *first = features + rows.starts[r], *end = features + rows.starts[r + 1];
            const auto count_next = [&] {
                const Feature* last = first + std::min<int64_t>(most_at_once, end - first);
                count(std::exchange(first, last), last, columns, counts);
            };
            const auto products = [&](int c) { return __builtin_convertvector(load_bytes(counts + c), Vec<float>) * scale; };
            count_next();
            for (int c = 0; c < padded; c += lanes<float>) store(tile + c, products(c));
            while (first != end) {
                count_next();
                for (int c = 0; c < padded; c += lanes<float>) store(tile + c, load(tile + c) + products(c));
            }
        }
    }

private:
    static int line_bytes(const Pack<float>& columns) { return int(round_up(columns.size(), strip) / 8); }

    // counts[c] = how many of these features column c has.
    static WM_INLINE void count(const Feature* first, const Feature* last, const Pack<float>& columns, uint8_t* counts) {
        const int64_t line = line_bytes(columns);
        // A vector that passes the end of a line writes counts that mean nothing, which a later store overwrites.
        for (int64_t at = (line - 1) / vector_bytes * vector_bytes; at >= 0; at -= vector_bytes) {
            const uint8_t* lines = columns.data.as<uint8_t>() + at;
            Bits digits[8] = {};
            for (const Feature* f = first; f != last; f += group) {
                const auto add_two = [&](int k) __attribute__((always_inline)) {
                    return full_add(digits[0], (Bits)load(lines + f[k] * line), (Bits)load(lines + f[k + 1] * line));
                };
                const auto add_four = [&](int k) __attribute__((always_inline)) {
                    const Bits twos = add_two(k);
                    return full_add(digits[1], twos, add_two(k + 2));
                };
                const Bits fours = add_four(0);
                Bits carry = full_add(digits[2], fours, add_four(4));
                WM_UNROLL for (int d = 3; d < 8; ++d) {
                    digits[d] ^= carry;
                    carry &= ~digits[d];
                }
            }
            transpose_bits(digits);
            WM_UNROLL for (int bit = 0; bit < 8; ++bit) store(counts + bit * line + at, (Vec<uint8_t>)digits[bit]);
        }
    }

    const FeatureLists lists_;
    const int64_t width_;
    const float squared_step_;
};

}  // namespace

std::unique_ptr<Layout<float>> bit_layout(const Points& points, double step) {
    require(points.width <= UINT16_MAX, "The points have too many features to be packed as bits.");
    return std::make_unique<BitLayout>(points, step);
}

}  // namespace WM_LEVEL
