// Real features, rounded to 16-bit or 8-bit integers so that more of them are multiplied at once.
//
// Each point has a step of its own: the smallest under which no value and no sum of products overflows. The integer sums
// go over short *runs* of features, and the runs are added in float32. By Cauchy and Schwarz a run's sum fits if each
// point's norm over that run does, so short runs allow small steps. Norms are those of the points before rounding.
#pragma once

#include <cmath>

#include "tiles/encodings.hpp"
#include "tiles/layout.hpp"

namespace WM_LEVEL {

// What limits a point's integers.
struct IntegerRange {
    float value;     // the largest magnitude
    float run_norm;  // the largest norm of the features that one sum covers
    bool halves;     // whether a word's first two features and its last two go to separate sums
};

class Rounded : public Unbiased {
public:
    using Word = int32_t;
    static constexpr bool rounded = true;

    // `run` is the words in a run, or zero for one run of them all.
    Rounded(Reals<float> reals, int features_per_word, int64_t run, IntegerRange range)
        : data_words((reals.width + features_per_word - 1) / features_per_word),
          run_words(run ? run : data_words),
          reals_(std::move(reals)),
          run_features_(round_up(run_words * features_per_word, lanes<float>)),
          padded_(round_up(reals_.width, run_features_)),
          range_(range) {}

    const int64_t data_words, run_words;

protected:
    // Gives the pack's point k its norm and its step, and returns its features, padded with zeros to a whole run.
    const float* read(Pack<float>& pack, int k) const {
        thread_local Buffer memory;
        float* x = memory.resize<float>(padded_);
        std::fill(x + reals_.width, x + padded_, 0.0f);
        pack.norms[k] = reals_.encode(*pack.source, pack.ids[k], x);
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
            longest = std::max(longest, range_.halves ? std::max(sums[0], sums[1]) : sums[0] + sums[1]);
        }
        // Rounding moves each value by less than one step.
        float step = std::sqrt(longest) / (range_.run_norm - std::sqrt(float(run_features_ >> range_.halves)));
        WM_UNROLL for (int lane = 0; lane < lanes<float>; ++lane) step = std::max(step, largest[lane] / (range_.value - 1));
        pack.steps[k] = step;
        return x;
    }

    // For |x| < 2²². Adding the constant leaves the result in the lowest bits.
    static WM_INLINE int32_t nearest(float x) {
        x += 12582912.0f;
        uint32_t bits;
        std::memcpy(&bits, &x, sizeof bits);
        return int32_t(bits - 0x4B400000u);
    }

    Reals<float> reals_;
    int64_t run_features_, padded_;
    IntegerRange range_;
};

// Two features to a word, rounded to the nearest. A dot product's error is some millionths of the two lengths.
template <bool Dot> class RoundedPairs : public Rounded {
public:
    using Sum = Vec<Word>;

    // Adding up a run costs a fortieth of multiplying this many words.
    explicit RoundedPairs(Reals<float> reals) : Rounded(std::move(reals), 2, 64, {32767, 46339, false}) {}

    int64_t words() const { return data_words; }

    template <bool Column> void round(Pack<float>& pack, int k, Word* out) const {
        typedef int16_t __attribute__((may_alias)) Stored;
        Stored* q = reinterpret_cast<Stored*>(out);
        const float *x = read(pack, k), inverse = 1 / pack.steps[k];
        double norm = 0;
        for (int64_t first = 0, size = 2 * data_words; first < size; first += run_features_) {
            int32_t squares = 0;
            for (int64_t j = first, end = std::min(first + run_features_, size); j < end; ++j) {
                const int16_t value = int16_t(nearest(x[j] * inverse));
                q[j] = value;
                squares += int32_t(value) * value;
            }
            norm += squares;
        }
        // The rounded point keeps its length. A point with few distinct values would otherwise be stretched as a whole.
        if (norm > 0) pack.steps[k] = float(std::sqrt(pack.norms[k] / norm));
    }

    static WM_INLINE void add(Vec<Word>& sum, Vec<Word> row, Vec<Word> columns) { add_pair_products<Dot>(sum, row, columns); }
    static WM_INLINE Vec<Word> total(Vec<Word> sum) { return sum; }
};

// Four features to a word, rounded at random, so that the errors are independent whatever the data.
//
// A row's value goes to one of its two neighbours, with the chances that make its mean error zero. A column's value gets a
// random *dither* before it is rounded, and the dither's products are subtracted again. That error is uniform within half
// a step. The random numbers depend only on the feature, and for a row on its number.
//
// Rows are stored with an offset, since the instructions take them unsigned. Each run of a column starts with a word that
// takes the offset's products away again. With `Halves`, the sums have 16 bits, and may wrap round on the way.
template <bool Dot, bool Halves> class RoundedBytes : public Rounded {
    // Two products must fit 16 bits: 2 × (90 + 90) × 90 < 2¹⁵.
    static constexpr int offset = Halves ? 90 : 128, column_offset = signed_second_bytes ? 0 : 128;
    static constexpr IntegerRange range = Halves ? IntegerRange{90, 181, true} : IntegerRange{127, 46339, false};

public:
    static constexpr bool biased = true;
    using Sum = std::conditional_t<Halves, Vec<uint16_t>, Vec<Word>>;

    // Over 16 words, the norm limits the step about as much as the largest value does.
    explicit RoundedBytes(Reals<float> reals) : Rounded(std::move(reals), 4, Halves ? 16 : 0, range), dither_(padded_) {
        for (int64_t j = 0; j < padded_; ++j) dither_[j] = j < reals_.width ? uniform(0, uint32_t(j)) : 0;
    }

    int64_t words() const { return data_words + (data_words + run_words - 1) / run_words; }

    template <bool Column> void round(Pack<float>& pack, int k, Word* out) const {
        const float *x = read(pack, k), *dither = dither_.data(), inverse = 1 / pack.steps[k];
        const uint32_t seed = mixed(uint32_t(pack.ids[k]) + 1);
        thread_local Buffer memory;
        float* q = memory.resize<float>(padded_);
        for (int64_t j = 0, end = padded_; j < end; ++j)
            q[j] = float(nearest(x[j] * inverse + (Column ? dither[j] : uniform(seed, uint32_t(j)))));
        Vec<float> bias{};
        for (int64_t word = 0; word < data_words; word += run_words, q += run_features_, dither += run_features_) {
            Vec<float> sum{};
            for (int64_t j = 0; j < run_features_; j += lanes<float>) {
                sum += load(q + j);
                if (!Column) bias += load(q + j) * (load(dither + j) + float(column_offset));
            }
            *out++ = start_of(sum);
            uint8_t* bytes = reinterpret_cast<uint8_t*>(out);
            const int64_t count = std::min(run_words, data_words - word);
            for (int64_t j = 0; j < 4 * count; ++j) bytes[j] = uint8_t(int32_t(q[j]) + (Column ? column_offset : offset));
            out += count;
        }
        if (!Column) pack.biases[k] = int32_t(std::lrint(-sum_of(bias)) - 4 * data_words * offset * column_offset);
    }

    static WM_INLINE void add(Sum& sum, Vec<Word> row, Vec<Word> columns) {
        if constexpr (Halves) sum += byte_products_in_halves(row, columns);
        else add_byte_products<Dot>(sum, row, columns);
    }
    static WM_INLINE Vec<Word> total(Sum sum) {
        return Halves ? pair_products((Vec<Word>)sum, splat<Word>(0x10001)) : (Vec<Word>)sum;
    }

private:
    // A hash in which each bit depends on all the others.
    static WM_INLINE uint32_t mixed(uint32_t h) {
        h = (h ^ h >> 16) * 0x7FEB352Du;
        h = (h ^ h >> 15) * 0x846CA68Bu;
        return h ^ h >> 16;
    }

    // In (−½, ½), and far enough from the ends that zero stays zero.
    static WM_INLINE float uniform(uint32_t seed, uint32_t feature) {
        return (float(int32_t(mixed(seed + feature * 0x9E3779B9u) >> 16)) - 32767.5f) / 65536;
    }

    // The word that a run's sums start from, given the sum of its integers in each lane.
    static Word start_of(Vec<float> sum) {
        uint32_t halves[2] = {};
        WM_UNROLL for (int lane = 0; lane < lanes<float>; ++lane) halves[lane / 2 % 2] -= uint32_t(int32_t(sum[lane])) * offset;
        return Word(Halves ? (halves[0] & 0xFFFF) | halves[1] << 16 : halves[0] + halves[1]);
    }

    std::vector<float> dither_;
};

}  // namespace WM_LEVEL
