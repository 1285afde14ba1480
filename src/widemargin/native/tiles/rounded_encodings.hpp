// Real features, rounded at random to 16-bit or 8-bit integers so that more of them are multiplied at once.
//
// The errors are independent whatever the data, which models/rough_scores.py relies on. A row's value goes to one of its two
// neighbours, with the chances that make its mean error zero. A column's value gets a random *dither* before it is rounded,
// and the dither's products are subtracted again, so its error is uniform within half a step. A row keeps the norm that it
// had, and a column gets that of the point to which it has moved.
//
// Each point has a step of its own: the smallest under which no value and no sum of products overflows. The integer sums
// go over short *runs* of features, and the runs are added in float32. By Cauchy and Schwarz a run's sum fits if each
// point's norm over that run does, so short runs allow small steps.
#pragma once

#include <cmath>
#include <random>

#include "tiles/encodings.hpp"
#include "tiles/layout.hpp"

namespace WM_LEVEL {

// The instructions take one side's bytes unsigned, so rows of bytes are stored with an offset. Each run of a column then
// starts with a word that takes the offset's products away again.
template <int Bits, bool Dot> class Rounded : public Unbiased {
    static constexpr bool bytes = Bits == 8;
    // Whether a word's first two bytes and its last two go to separate sums of 16 bits, which may wrap round on the way.
    static constexpr bool halves = bytes && has_byte_halves && !Dot;
    static constexpr int features_per_word = 32 / Bits;
    // In halves, two products must fit 16 bits: 2 × (90 + 90) × 90 < 2¹⁵.
    static constexpr int largest_value = halves ? 90 : bytes ? 127 : 32767, largest_run_norm = halves ? 181 : 46339;
    static constexpr int row_offset = halves ? 90 : bytes ? 128 : 0, column_offset = bytes && !signed_second_bytes ? 128 : 0;

public:
    using Word = int32_t;
    using Sum = std::conditional_t<halves, Vec<uint16_t>, Vec<Word>>;
    static constexpr bool rounded = true, starts_runs = bytes;

    const int64_t data_words, run_words;

    // Over 16 words of halves, the norm limits the step about as much as the largest value does. For 16 bits, adding up a
    // run costs a fortieth of multiplying 64 words.
    Rounded(Reals<float> reals, uint64_t seed)
        : data_words((reals.width + features_per_word - 1) / features_per_word),
          run_words(halves  ? 16
                    : bytes ? data_words
                            : 64),
          reals_(std::move(reals)),
          run_features_(round_up(run_words * features_per_word, lanes<float>)),
          padded_(round_up(reals_.width, run_features_)),
          seed_(seed),
          keys_(padded_),
          dither_(padded_) {
        std::mt19937_64 random(seed);
        for (int64_t j = 0; j < reals_.width; ++j) {
            keys_[j] = uint32_t(random());
            dither_[j] = uniform(uint32_t(random()));
        }
    }

    int64_t words() const { return data_words + starts_runs * ((data_words + run_words - 1) / run_words); }

    // Writes the words of a pack's point, and gives the pack its norm, its step, and for a row what its sums start from.
    template <bool Column> void round(Pack<float>& pack, int k, Word* out) const {
        thread_local Buffer memory;
        float* x = memory.resize<float>(padded_);
        std::fill(x + reals_.width, x + padded_, 0.0f);
        pack.norms[k] = reals_.encode(*pack.source, pack.ids[k], x);
        const float step = pack.steps[k] = step_of(x), inverse = 1 / step, *dither = dither_.data();
        const uint32_t *keys = keys_.data(), own = mixed(uint32_t(seed_) ^ mixed(uint32_t(pack.ids[k] + (seed_ >> 32))));
        for (int64_t j = 0, end = padded_; j < end; ++j)
            x[j] = float(int32_t(nearest(x[j] * inverse + (Column ? dither[j] : uniform(mixed(own + keys[j]))))));
        Vec<double> total{};
        for (int64_t j = 0; j < padded_; j += lanes<double>) {
            const Vec<double> q = load_wide(x + j), shift = load_wide(dither + j);
            total += Column ? (q - shift) * (q - shift) : q * (shift + double(column_offset));
        }
        if (Column) pack.norms[k] = float(sum_of(total) * step * step);
        else pack.first_sums[k] = float(-sum_of(total));
        write<Column>(x, out);
    }

    static WM_INLINE void add(Sum& sum, Vec<Word> row, Vec<Word> columns) {
        if constexpr (halves) sum += byte_products_in_halves(row, columns);
        else if constexpr (bytes) add_byte_products<Dot>(sum, row, columns);
        else add_pair_products<Dot>(sum, row, columns);
    }
    static WM_INLINE Vec<Word> total(Sum sum) {
        return halves ? pair_products((Vec<Word>)sum, splat<Word>(0x10001)) : (Vec<Word>)sum;
    }

private:
    float step_of(const float* x) const {
        // A point of zeros needs a step too.
        Vec<float> largest = splat(1e-16f);
        float longest = 0;
        for (int64_t first = 0; first < padded_; first += run_features_) {
            Vec<float> squares{};
            for (int64_t j = first; j < first + run_features_; j += lanes<float>) {
                const Vec<float> v = load(x + j);
                largest = vmax(vmax(v, -v), largest);
                squares += v * v;
            }
            float sums[2] = {};
            WM_UNROLL for (int lane = 0; lane < lanes<float>; ++lane) sums[lane / 2 % 2] += squares[lane];
            longest = std::max(longest, halves ? std::max(sums[0], sums[1]) : sums[0] + sums[1]);
        }
        // Rounding moves each value by less than one step.
        float step = std::sqrt(longest) / (largest_run_norm - std::sqrt(float(run_features_ >> halves)));
        WM_UNROLL for (int lane = 0; lane < lanes<float>; ++lane) step = std::max(step, largest[lane] / (largest_value - 1));
        return step;
    }

    // Stores the whole numbers `q`, run by run.
    template <bool Column> void write(const float* q, Word* out) const {
        typedef std::conditional_t<bytes, uint8_t, uint16_t> Integer;
        typedef Integer __attribute__((may_alias)) Stored;
        for (int64_t word = 0; word < data_words; word += run_words, q += run_features_) {
            const int64_t count = std::min(run_words, data_words - word);
            if constexpr (starts_runs) *out++ = Column ? start_of(q, count) : 0;
            Stored* integers = reinterpret_cast<Stored*>(out);
            for (int64_t j = 0; j < features_per_word * count; ++j)
                integers[j] = Integer(nearest(q[j]) + (Column ? column_offset : row_offset));
            out += count;
        }
    }

    // The word that the sums of a column's run of so many words start from.
    Word start_of(const float* q, int64_t count) const {
        Vec<float> sum{};
        for (int64_t j = 0; j < run_features_; j += lanes<float>) sum += load(q + j);
        uint32_t sums[2] = {uint32_t(4 * count * column_offset), 0};
        WM_UNROLL for (int lane = 0; lane < lanes<float>; ++lane) sums[lane / 2 % 2] += nearest(sum[lane]);
        for (uint32_t& each : sums) each *= uint32_t(-row_offset);
        return Word(halves ? (sums[0] & 0xFFFF) | sums[1] << 16 : sums[0] + sums[1]);
    }

    // For |x| < 2²², in two's complement. Adding the constant leaves the result in the lowest bits. A conversion would be
    // undefined for the NaN of a point that overflows.
    static WM_INLINE uint32_t nearest(float x) {
        x += 12582912.0f;
        uint32_t bits;
        std::memcpy(&bits, &x, sizeof bits);
        return bits - 0x4B400000u;
    }

    // A hash in which each bit depends on all the others.
    static WM_INLINE uint32_t mixed(uint32_t h) {
        h = (h ^ h >> 16) * 0x7FEB352Du;
        h = (h ^ h >> 15) * 0x846CA68Bu;
        return h ^ h >> 16;
    }

    // In (−½, ½), and far enough from the ends that zero stays zero.
    static WM_INLINE float uniform(uint32_t random) { return (float(int32_t(random >> 10)) - 2097151.5f) / 4194304; }

    Reals<float> reals_;
    int64_t run_features_, padded_;
    uint64_t seed_;
    std::vector<uint32_t> keys_;  // of each feature, from which a row's random numbers are made
    std::vector<float> dither_;
};

}  // namespace WM_LEVEL
