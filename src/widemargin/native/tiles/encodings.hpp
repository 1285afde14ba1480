// The ways in which the panel layouts write a point as *words*, which are what one vector lane multiplies at a time.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "runtime/integer_products.hpp"
#include "tiles/points.hpp"

namespace WM_LEVEL {

// Rows and columns have the same words, and their sums start from zero. `Bytes` is the exception.
struct Unbiased {
    static constexpr bool biased = false, rounded = false, paired = false;
    template <class Word> static Word as_column(Word word) { return word; }
};

// One feature as a real number.
template <class T> struct Reals : Unbiased {
    using Word = T;
    using Factor = T;  // what is repeated across a vector to multiply by a word
    int64_t width;
    std::vector<double> centre;                           // zeros if there is none
    std::vector<std::pair<int64_t, double>> scaled = {};  // if there are any, the only features, with their scales

    int64_t words() const { return scaled.empty() ? width : scaled.size(); }

    // Writes a point's words, and returns its squared norm.
    T encode(const Points& points, int64_t row, T* out) const {
        if (!scaled.empty()) return encode_scaled(points, row, out);
        const double* c = centre.data();
        Vec<double> sum{};
        double norm = 0;
        int64_t k = 0;
        if (points.sparse) {
            for (int64_t j = 0; j < width; ++j) out[j] = T(-c[j]);
            points.each(row, [&](int64_t j, double x) { out[j] = T(x - c[j]); });
            for (; k + lanes<double> <= width; k += lanes<double>) sum += load_wide(out + k) * load_wide(out + k);
        } else {
            points.with_values(row, [&, end = width](auto* x) {
                for (; k + lanes<double> <= end; k += lanes<double>) {
                    const Vec<double> rounded = store_narrow(out + k, load_wide(x + k) - load(c + k));
                    sum += rounded * rounded;
                }
                for (int64_t j = k; j < end; ++j) out[j] = T(x[j] - c[j]);
            });
        }
        for (; k < width; ++k) norm += double(out[k]) * out[k];
        return T(norm + sum_of(sum));
    }
    WM_NOINLINE T encode_scaled(const Points& points, int64_t row, T* out) const {
        thread_local std::vector<double> x;
        x.assign(width, 0);
        points.each(row, [values = x.data()](int64_t j, double value) { values[j] = value; });
        double norm = 0;
        for (const auto& [j, scale] : scaled) {
            *out = T((x[j] - centre[j]) * scale);
            norm += double(*out) * *out;
            ++out;
        }
        return T(norm);
    }
    static WM_INLINE void add(Vec<T>& sum, Vec<T> row, Vec<T> columns) { sum += row * columns; }
    static Factor factor(Word word) { return word; }
    WM_INLINE void put(T* out, Vec<T> sum) const { store(out, sum); }
};

// Real features, of which every three take two multiplications and two subtractions, by Winograd's identity (1968):
//
//     (u₀ − v₁)(v₀ − u₁) + u₂v₂  =  u₀v₀ + u₁v₁ + u₂v₂ − u₀u₁ − v₀v₁.
//
// Where a processor's adders work beside its multipliers, this mixture keeps both busy. The last two terms each belong to one
// point, so they cancel in ⟨u, u⟩ + ⟨v, v⟩ − 2⟨u, v⟩, if a norm is the point's product with itself. So the distances are the
// usual ones, and they are all that a kernel may use.
struct PairedReals : Reals<float> {
    static constexpr bool paired = true;
    std::vector<double> leads;  // 1 for the first feature of each pair, and else 0

    explicit PairedReals(Reals<float> reals) : Reals<float>(std::move(reals)), leads(width) {
        for (int64_t k = 0; k < width; k += 3) leads[k] = 1;
    }

    int64_t words() const { return (width + 2) / 3 * 3; }

    float encode(const Points& points, int64_t row, float* out) const {
        const double norm = Reals<float>::encode(points, row, out);
        std::fill(out + width, out + words(), 0.0f);
        Vec<double> sum{};
        int64_t k = 0;
        for (; k + lanes<double> < width; k += lanes<double>)
            sum += load_wide(out + k) * load_wide(out + k + 1) * load(&leads[k]);
        double within_pairs = sum_of(sum);
        for (; k + 1 < width; ++k) within_pairs += double(out[k]) * out[k + 1] * leads[k];
        return float(norm - 2 * within_pairs);
    }
};

// Values that are whole multiples of a step, whose products are exact.
struct Steps : Unbiased {
    int64_t width;
    float inverse_step, squared_step;

    // Writes `size` integers, and returns the point's squared norm.
    template <class Integer> float encode_steps(const Points& points, int64_t row, void* out, int64_t size) const {
        typedef Integer __attribute__((may_alias)) Stored;
        Stored* steps = static_cast<Stored*>(out);
        const float inverse = inverse_step;
        for (int64_t k = points.sparse ? 0 : width; k < size; ++k) steps[k] = 0;
        points.each(row, [=](int64_t k, double x) { steps[k] = Stored(int32_t(float(x) * inverse + 32768.5f) - 32768); });
        int32_t norm = 0;
        for (int64_t k = 0, end = width; k < end; ++k) norm += int32_t(steps[k]) * steps[k];
        return float(norm) * squared_step;
    }
    WM_INLINE void put(float* out, Vec<int32_t> sum) const {
        store(out, __builtin_convertvector(sum, Vec<float>) * squared_step);
    }
};

// Two features as 16-bit integers.
template <bool Dot> struct IntegerPairs : Steps {
    using Word = int32_t;
    using Factor = int32_t;

    int64_t words() const { return (width + 1) / 2; }
    float encode(const Points& points, int64_t row, Word* out) const {
        return encode_steps<int16_t>(points, row, out, 2 * words());
    }
    static WM_INLINE void add(Vec<Word>& sum, Vec<Word> row, Vec<Word> columns) { add_pair_products<Dot>(sum, row, columns); }
    static Factor factor(Word word) { return word; }
};

// Four features from 0 to 255. Where unsigned bytes are multiplied by signed ones, columns are stored less 128,
// and each sum starts from what that takes away: x·y = 128 Σx + x·(y − 128).
template <bool Dot> struct Bytes : Steps {
    using Word = int32_t;
    using Factor = int32_t;
    static constexpr bool biased = signed_second_bytes;

    int64_t words() const { return (width + 3) / 4; }
    float encode(const Points& points, int64_t row, Word* out) const {
        return encode_steps<uint8_t>(points, row, out, 4 * words());
    }
    static Word as_column(Word word) { return biased ? Word(uint32_t(word) ^ 0x80808080u) : word; }
    int32_t bias(const Word* row) const {
        const uint8_t* bytes = reinterpret_cast<const uint8_t*>(row);
        return 128 * std::accumulate(bytes, bytes + width, 0);
    }
    static WM_INLINE void add(Vec<Word>& sum, Vec<Word> row, Vec<Word> columns) { add_byte_products<Dot>(sum, row, columns); }
    static Factor factor(Word word) { return word; }
};

// One feature, where whole dot products fit 16 bits. That doubles the speed of nonzeros that have no neighbour.
struct ShortIntegers : Steps {
    using Word = int16_t;
    using Factor = uint32_t;

    int64_t words() const { return width; }
    float encode(const Points& points, int64_t row, Word* out) const { return encode_steps<int16_t>(points, row, out, width); }
    static WM_INLINE void add(Vec<Word>& sum, Vec<Word> row, Vec<Word> columns) { sum += row * columns; }
    static Factor factor(Word word) { return uint16_t(word) * 0x10001u; }
    WM_INLINE void put(float* out, Vec<Word> sum) const {
        Steps::put(out, widen_shorts(sum, 0));
        Steps::put(out + lanes<float>, widen_shorts(sum, 1));
    }
};

}  // namespace WM_LEVEL
