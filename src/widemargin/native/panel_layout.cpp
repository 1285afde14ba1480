// A panel holds a few vectors' worth of columns, feature by feature, so the inner loop reads it straight through.
#include <algorithm>
#include <cmath>

#include "layout.hpp"
#include "simd.hpp"

namespace WM_LEVEL {
namespace {

// A word is one feature as a real number…
template <class T>
struct Reals {
    using Word = T;
    int64_t width;
    std::vector<double> centre;  // zeros if there is none

    int64_t words() const { return width; }

    // Writes a point's words, and returns its squared norm.
    T encode(const Points& points, int64_t row, T* out) const {
        const double* c = centre.data();
        if (points.sparse)
            for (int64_t k = 0; k < width; ++k) out[k] = T(-c[k]);
        points.each(row, [&](int64_t k, double x) { out[k] = T(x - c[k]); });
        Vec<double> sum{};
        int64_t k = 0;
        for (; k + lanes<double> <= width; k += lanes<double>) sum += load_wide(out + k) * load_wide(out + k);
        double norm = sum_of(sum);
        for (; k < width; ++k) norm += double(out[k]) * out[k];
        return T(norm);
    }
    static WM_INLINE Vec<T> times(Vec<T> a, Vec<T> b) { return a * b; }
    WM_INLINE Vec<T> value(Vec<T> sum) const { return sum; }
};

// …or two features as 16-bit integers, whose products are exact and twice as fast.
struct IntegerPairs {
    using Word = int32_t;
    int64_t width;
    float inverse_step, squared_step;

    int64_t words() const { return (width + 1) / 2; }

    float encode(const Points& points, int64_t row, int32_t* out) const {
        typedef int16_t __attribute__((may_alias)) Half;
        Half* halves = reinterpret_cast<Half*>(out);
        const float inverse = inverse_step;
        std::fill(out + (points.sparse ? 0 : words() - 1), out + words(), 0);
        points.each(row, [=](int64_t k, double x) { halves[k] = Half(int32_t(float(x) * inverse + 32768.5f) - 32768); });
        int32_t norm = 0;
        for (int64_t k = 0, end = width; k < end; ++k) norm += int32_t(halves[k]) * halves[k];
        return float(norm) * squared_step;
    }
    static WM_INLINE Vec<int32_t> times(Vec<int32_t> a, Vec<int32_t> b) { return pair_products(a, b); }
    WM_INLINE Vec<float> value(Vec<int32_t> sum) const { return __builtin_convertvector(sum, Vec<float>) * squared_step; }
};

// Keeps a sum in its register. Left alone, compilers reorder integer sums and spill them.
template <class V>
WM_INLINE void pin(V& sum) {
#if defined(WM_X86)
    __asm__("" : "+v"(sum));
#else
    (void)sum;
#endif
}

template <class T, class Code, int Vectors>
class Panels : public Layout<T> {
public:
    using Word = typename Code::Word;
    static constexpr int panel = Vectors * lanes<T>;

    explicit Panels(Code code) : code_(std::move(code)), words_(code_.words()) { this->tile_columns = strip; }

    int64_t column_bytes(const Points&) const override { return words_ * sizeof(Word) + sizeof(T) + 8; }

    void pack_columns(Pack<T>& columns) const override {
        Word* out = columns.data.template resize<Word>(round_up(columns.size(), panel) * words_);
        // A cache line of columns at a time, so that each line of the panel is written once.
        constexpr int line = std::min<int>(panel, 64 / sizeof(Word));
        const int64_t stride = words_ | 1;
        std::vector<Word> points(std::min(line, columns.size()) * stride);
        for (int first = 0; first < round_up(columns.size(), panel); first += line) {
            const int count = std::clamp(columns.size() - first, 0, line);
            for (int c = 0; c < count; ++c)
                columns.norms[first + c] = code_.encode(*columns.source, columns.ids[first + c], &points[c * stride]);
            Word* to = out + first / panel * panel * words_ + first % panel;
            for (int64_t k = 0; k < words_; ++k, to += panel) {
                if (count == line) {
                    WM_UNROLL for (int c = 0; c < line; ++c) to[c] = points[c * stride + k];
                } else {
                    std::fill_n(to, line, Word{});
                    for (int c = 0; c < count; ++c) to[c] = points[c * stride + k];
                }
            }
        }
    }

protected:
    Code code_;
    int64_t words_;
};

template <class T, class Code>
class DenseRows : public Panels<T, Code, 2> {
    using Base = Panels<T, Code, 2>;
    using Word = typename Code::Word;
    using Base::code_, Base::panel, Base::words_;
    // Rows in registers at once. Integer products need a spare register for each product.
    static constexpr int group = vector_bytes == 64 ? 12 : (vector_bytes == 32 && std::is_same_v<T, Word>) ? 6 : 4;

public:
    explicit DenseRows(Code code) : Base(std::move(code)) {
        // Short rows keep the tile in the first cache. Long ones make each pass over a panel count, from the second.
        this->row_group = group;
        const int64_t bytes = words_ * sizeof(Word);
        this->tile_rows = bytes <= 512 ? 48 : bytes <= 3300 ? 96 : bytes <= 8192 ? 48 : 24;
    }

    void pack_rows(Pack<T>& rows) const override {
        const int64_t padded = round_up(rows.size(), group);
        Word* out = rows.data.template resize<Word>(padded * words_);
        std::vector<Word> point(words_);
        for (int r = 0; r < padded; ++r) {
            if (r < rows.size()) rows.norms[r] = code_.encode(*rows.source, rows.ids[r], point.data());
            Word* to = out + r / group * group * words_ + r % group;
            for (int64_t k = 0; k < words_; ++k) to[k * group] = point[k];
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        for (int c = 0; c < width; c += panel)
            for (int r = 0; r < rows.size(); r += group)
                block(rows.data.template as<Word>() + r * words_, columns.data.template as<Word>() + (first + c) * words_,
                      tile + r * strip + c);
    }

private:
    WM_INLINE void block(const Word* a, const Word* b, T* out) const {
        Vec<Word> sums[group][2] = {};
        for (const Word* end = b + words_ * panel; b != end; a += group, b += panel) {
            __builtin_prefetch(b + 24 * panel);
            const Vec<Word> left = load(b), right = load(b + lanes<T>);
            WM_UNROLL for (int r = 0; r < group; ++r) {
                const Vec<Word> x = splat(a[r]);
                sums[r][0] += Code::times(x, left);
                sums[r][1] += Code::times(x, right);
            }
        }
        WM_UNROLL for (int r = 0; r < group; ++r) {
            store(out + r * strip, code_.value(sums[r][0]));
            store(out + r * strip + lanes<T>, code_.value(sums[r][1]));
        }
    }
};

constexpr int sparse_vectors = 4;  // a wider panel falls out of the first cache; a narrower one waits on the indices

template <class T, class Code>
class SparseRows : public Panels<T, Code, sparse_vectors> {
    using Base = Panels<T, Code, sparse_vectors>;
    using Word = typename Code::Word;
    using Base::code_, Base::panel, Base::words_;
    struct Entry {
        uint32_t offset;  // of the feature in a panel, in bytes
        Word value;
    };

public:
    explicit SparseRows(Code code) : Base(std::move(code)) { this->tile_rows = words_ <= 128 ? 48 : 192; }

    // Rows go in pairs, interleaved and padded to the longer: two rows give the eight sums that hide the latency.
    void pack_rows(Pack<T>& rows) const override {
        std::vector<Word> point(words_);
        std::vector<Entry> entries, found[2];
        rows.starts.assign(1, 0);
        for (int first = 0; first < rows.size(); first += 2) {
            size_t counts[2] = {};
            for (int r = 0; r < 2 && first + r < rows.size(); ++r) {
                rows.norms[first + r] = code_.encode(*rows.source, rows.ids[first + r], point.data());
                found[r].resize(words_ + 1);
                for (int64_t k = 0; k < words_; ++k) {
                    found[r][counts[r]] = {uint32_t(k * panel * sizeof(Word)), point[k]};
                    counts[r] += point[k] != 0;
                }
            }
            for (size_t k = 0; k < std::max(counts[0], counts[1]); ++k)
                for (int r = 0; r < 2; ++r) entries.push_back(k < counts[r] ? found[r][k] : Entry{});
            rows.starts.push_back(entries.size());
        }
        std::copy(entries.begin(), entries.end(), rows.data.template resize<Entry>(entries.size()));
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        for (int c = 0; c < width; c += panel) {
            const char* b = reinterpret_cast<const char*>(columns.data.template as<Word>() + (first + c) * words_);
            const Entry* entry = rows.data.template as<Entry>();
            for (int pair = 0; 2 * pair < rows.size(); ++pair) {
                Vec<Word> sums[2][sparse_vectors] = {};
                for (const Entry* end = rows.data.template as<Entry>() + rows.starts[pair + 1]; entry != end; entry += 2) {
                    WM_UNROLL for (int r = 0; r < 2; ++r) {
                        const Word* feature = reinterpret_cast<const Word*>(b + entry[r].offset);
                        const Vec<Word> x = splat(entry[r].value);
                        WM_UNROLL for (int v = 0; v < sparse_vectors; ++v) {
                            sums[r][v] += Code::times(x, load(feature + v * lanes<T>));
                            pin(sums[r][v]);
                        }
                    }
                }
                WM_UNROLL for (int r = 0; r < 2; ++r)
                    WM_UNROLL for (int v = 0; v < sparse_vectors; ++v)
                        store(tile + (2 * pair + r) * strip + c + v * lanes<T>, code_.value(sums[r][v]));
            }
        }
    }
};

template <class T, class Code>
std::unique_ptr<Layout<T>> with_code(Code code, bool sparse_rows) {
    if (sparse_rows) return std::make_unique<SparseRows<T, Code>>(std::move(code));
    return std::make_unique<DenseRows<T, Code>>(std::move(code));
}

}  // namespace

template <class T>
std::unique_ptr<Layout<T>> panel_layout(int64_t width, bool sparse_rows, std::vector<double> centre, double step) {
    if constexpr (std::is_same_v<T, float>)
        if (step > 0) return with_code<T>(IntegerPairs{width, float(1 / step), float(step * step)}, sparse_rows);
    centre.resize(width);
    return with_code<T>(Reals<T>{width, std::move(centre)}, sparse_rows);
}

template std::unique_ptr<Layout<float>> panel_layout(int64_t, bool, std::vector<double>, double);
template std::unique_ptr<Layout<double>> panel_layout(int64_t, bool, std::vector<double>, double);

}  // namespace WM_LEVEL
