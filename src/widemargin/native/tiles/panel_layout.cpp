// A panel holds a few vectors' worth of columns, feature by feature, so the inner loop reads it straight through.
#include <algorithm>
#include <cmath>

#include "tiles/encodings.hpp"
#include "tiles/kernel_function.hpp"
#include "tiles/layout.hpp"
#include "tiles/rounded_encodings.hpp"

namespace WM_LEVEL {
namespace {

// Keeps a sum in its register. Left alone, compilers reorder integer sums and spill them.
template <class V> WM_INLINE void pin(V& sum) {
#if defined(WM_X86)
    __asm__("" : "+v"(sum));
#elif defined(__aarch64__)
    __asm__("" : "+w"(sum));
#else
    (void)sum;
#endif
}

template <class T, class Code, int Vectors> class Panels : public Layout<T> {
public:
    using Word = typename Code::Word;
    static constexpr int panel = Vectors * lanes<Word>;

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
            for (int c = 0; c < count; ++c) encode<true>(columns, first + c, &points[c * stride]);
            Word* to = out + first / panel * panel * words_ + first % panel;
            for (int64_t k = 0; k < words_; ++k, to += panel) {
                if (count == line) {
                    WM_UNROLL for (int c = 0; c < line; ++c) to[c] = Code::as_column(points[c * stride + k]);
                } else {
                    std::fill_n(to, line, Word{});
                    for (int c = 0; c < count; ++c) to[c] = Code::as_column(points[c * stride + k]);
                }
            }
        }
    }

protected:
    // Writes the words of a pack's point, and gives the pack its norm, and any step or bias. Points must come in order.
    template <bool Column> void encode(Pack<T>& pack, int k, Word* out) const {
        if constexpr (Code::biased && !Column)
            if (k == 0) pack.biases.assign(pack.norms.size() + strip, 0);
        if constexpr (Code::rounded) {
            if (k == 0) pack.first_sums = pack.steps = std::vector<float>(pack.norms.size() + strip);
            code_.template round<Column>(pack, k, out);
        } else {
            pack.norms[k] = code_.encode(*pack.source, pack.ids[k], out);
            if constexpr (Code::biased && !Column) pack.biases[k] = code_.bias(out);
        }
    }

    // What the sums of a row start from.
    static WM_INLINE Vec<Word> first_sum([[maybe_unused]] const Pack<T>& rows, [[maybe_unused]] int64_t r) {
        if constexpr (Code::biased) return splat(rows.biases[r]);
        else return Vec<Word>{};
    }

    Code code_;
    int64_t words_;
};

template <class T, class Code> class DenseRows : public Panels<T, Code, 2> {
    using Base = Panels<T, Code, 2>;
    using Word = typename Code::Word;
    using Base::code_, Base::panel, Base::words_;
    // Rows in registers at once. Integer products need a spare register for each product, and pairs need several.
    static constexpr int group = vector_registers == 32                                           ? (Code::paired ? 8 : 12)
                                 : vector_bytes == 32 && std::is_same_v<T, Word> && !Code::paired ? 6
                                                                                                  : 4;

public:
    explicit DenseRows(Code code) : Base(std::move(code)) {
        // Short rows keep the tile in the first cache. Long ones make each pass over a panel count, from the second.
        this->row_group = group;
        this->words = Code::paired ? words_ / 3 * 2 : words_;
        const int64_t bytes = words_ * sizeof(Word);
        this->tile_rows = bytes <= 512 ? 48 : bytes <= 3300 ? 96 : bytes <= 8192 ? 48 : 24;
    }

    void pack_rows(Pack<T>& rows) const override {
        const int64_t padded = round_up(rows.size(), group);
        Word* out = rows.data.template resize<Word>(padded * words_);
        std::vector<Word> point(words_);
        for (int r = 0; r < padded; ++r) {
            if (r < rows.size()) this->template encode<false>(rows, r, point.data());
            Word* to = out + r / group * group * words_ + r % group;
            for (int64_t k = 0; k < words_; ++k) to[k * group] = point[k];
        }
    }

    void take_columns(const Pack<T>& columns, const std::vector<int>& positions, Pack<T>& taken) const override {
        Word* to = taken.data.template resize<Word>(round_up(taken.size(), panel) * words_);
        for (int first = 0; first < taken.size(); first += panel) {
            int64_t at[panel];
            for (int c = 0; c < panel; ++c) {
                const int position = positions[std::min(first + c, taken.size() - 1)];
                at[c] = position / panel * panel * words_ + position % panel;
            }
            const Word* from = columns.data.template as<Word>();
            for (const Word* end = from + words_ * panel; from != end; from += panel, to += panel)
                WM_UNROLL for (int c = 0; c < panel; ++c) to[c] = from[at[c]];
        }
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        for (int c = 0; c < width; c += panel)
            for (int r = 0; r < rows.size(); r += group) {
                const Word* b = columns.data.template as<Word>() + (first + c) * words_;
                if constexpr (Code::rounded) block_in_runs(rows, r, b, &columns.steps[first + c], tile + r * strip + c);
                else block(rows, r, b, tile + r * strip + c);
            }
    }

private:
    // Adds the products of so many words, and leaves `a` and `b` after them.
    template <class Sum> static WM_INLINE void add_words(const Word*& a, const Word*& b, int64_t count, Sum (&sums)[group][2]) {
        for (; count > 0; --count, a += group, b += panel) {
            __builtin_prefetch(b + 24 * panel);
            const Vec<Word> left = load(b), right = load(b + lanes<T>);
            WM_UNROLL for (int r = 0; r < group; ++r) {
                const Vec<Word> x = splat(a[r]);
                Code::add(sums[r][0], x, left);
                Code::add(sums[r][1], x, right);
            }
        }
    }

    // The same for `PairedReals`, which go too fast for the last cache to supply a panel during its first group of rows. A triple
    // has six vectors of columns, so the group that is number `pass` prefetches a sixth of the next panel.
    static WM_INLINE void add_triples(const Word* a, const Word* b, int64_t count, int pass, Vec<Word> (&sums)[group][2]) {
        const Word* ahead = b + count * panel + pass % 6 * (count / 3) * lanes<T>;
        for (; count > 0; count -= 3, a += 3 * group, b += 3 * panel, ahead += lanes<T>) {
            __builtin_prefetch(ahead, 0, 2);
            Vec<Word> columns[3][2];
            WM_UNROLL for (int v = 0; v < 6; ++v) columns[v / 2][v % 2] = load(b + v * lanes<T>);
            WM_UNROLL for (int r = 0; r < group; ++r) {
                const Vec<Word> first = splat(a[r]), second = splat(a[group + r]), third = splat(a[2 * group + r]);
                WM_UNROLL for (int v = 0; v < 2; ++v) {
                    Vec<Word> sum = sums[r][v] + (first - columns[1][v]) * (columns[0][v] - second);
                    pin(sum);
                    sum += third * columns[2][v];
                    pin(sum);
                    sums[r][v] = sum;
                }
            }
        }
    }

    WM_INLINE void block(const Pack<T>& rows, int first, const Word* b, T* out) const {
        const Word* a = rows.data.template as<Word>() + first * words_;
        Vec<Word> sums[group][2];
        WM_UNROLL for (int r = 0; r < group; ++r) sums[r][0] = sums[r][1] = Base::first_sum(rows, first + r);
        if constexpr (Code::paired) add_triples(a, b, words_, first / group, sums);
        else add_words(a, b, words_, sums);
        WM_UNROLL for (int r = 0; r < group; ++r) {
            code_.put(out + r * strip, sums[r][0]);
            code_.put(out + r * strip + lanes<T>, sums[r][1]);
        }
    }

    // The same for rounded points. `steps` are those of the panel's columns.
    WM_NOINLINE void block_in_runs(const Pack<T>& rows, int first, const Word* b, const float* steps, T* out) const {
        const Word* a = rows.data.template as<Word>() + first * words_;
        const auto total = [=](int r, int v) { return out + r * strip + v * lanes<T>; };
        WM_UNROLL for (int r = 0; r < group; ++r) WM_UNROLL for (int v = 0; v < 2; ++v)
            store(total(r, v), splat(rows.first_sums[first + r]));
        for (int64_t left = code_.data_words, run = code_.run_words; left > 0; left -= run) {
            using Sum = typename Code::Sum;
            Sum sums[group][2];
            WM_UNROLL for (int r = 0; r < group; ++r) WM_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] =
                Code::starts_runs ? (Sum)load(b + v * lanes<T>) : Sum{};
            a += Code::starts_runs * group;
            b += Code::starts_runs * panel;
            add_words(a, b, std::min(left, run), sums);
            // Left alone, compilers keep the totals in registers, and spill the sums.
            __asm__ volatile("" ::: "memory");
            WM_UNROLL for (int r = 0; r < group; ++r) WM_UNROLL for (int v = 0; v < 2; ++v)
                store(total(r, v), load(total(r, v)) + __builtin_convertvector(Code::total(sums[r][v]), Vec<T>));
        }
        WM_UNROLL for (int r = 0; r < group; ++r) WM_UNROLL for (int v = 0; v < 2; ++v)
            store(total(r, v), load(total(r, v)) * (rows.steps[first + r] * load(steps + v * lanes<T>)));
    }
};

// A wider panel falls out of the first cache; a narrower one waits on the indices.
template <class Code> constexpr int sparse_vectors = std::min(4, strip / lanes<typename Code::Word>);

template <class T, class Code> class SparseRows : public Panels<T, Code, sparse_vectors<Code>> {
    static constexpr int vectors = sparse_vectors<Code>;
    using Base = Panels<T, Code, vectors>;
    using Word = typename Code::Word;
    using Base::code_, Base::panel, Base::words_;
    struct Entry {
        uint32_t offset;  // of the feature in a panel, in bytes
        typename Code::Factor value;
    };

public:
    explicit SparseRows(Code code) : Base(std::move(code)) {
        this->tile_rows = words_ <= 128 ? 48 : 192;
        // With few features, a call costs as much as several rows.
        if (words_ < 32) this->row_group = 12;
    }

    // Rows go in pairs, interleaved and padded to the longer: two rows give the eight sums that hide the latency.
    // So the pairs go by length. `starts` has, for each, its two rows and the end of its entries.
    void pack_rows(Pack<T>& rows) const override {
        const int count = int(round_up(rows.size(), 2));
        std::vector<Word> point(words_);
        thread_local Buffer memory;
        Entry* found = memory.resize<Entry>(count * (words_ + 1));
        std::vector<int64_t> first(count + 1), order(count);
        for (int r = 0; r < count; ++r) {
            int64_t end = first[r];
            if (r < rows.size()) this->template encode<false>(rows, r, point.data());
            for (int64_t k = 0; k < words_ && r < rows.size(); ++k) {
                found[end] = {uint32_t(k * panel * sizeof(Word)), Code::factor(point[k])};
                end += point[k] != 0;
            }
            first[r + 1] = end;
            order[r] = r;
        }
        const auto length = [&](int64_t r) { return first[r + 1] - first[r]; };
        std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return length(a) > length(b); });
        rows.starts.clear();
        rows.starts.reserve(count / 2 * 3);
        int64_t total = 0;
        for (int k = 0; k < count; k += 2)
            rows.starts.insert(rows.starts.end(), {order[k], order[k + 1], total += 2 * length(order[k])});
        Entry* entry = rows.data.template resize<Entry>(total);
        for (int k = 0; k < count; k += 2)
            for (int64_t at = 0; at < length(order[k]); ++at)
                for (int64_t r : {order[k], order[k + 1]}) *entry++ = at < length(r) ? found[first[r] + at] : Entry{};
    }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        for (int c = 0; c < width; c += panel) {
            const Entry* entry = rows.data.template as<Entry>();
            for (const int64_t *pair = rows.starts.data(), *last = pair + rows.starts.size(); pair != last; pair += 3) {
                Vec<Word> sums[2 * vectors];
                WM_UNROLL for (int v = 0; v < 2 * vectors; ++v) sums[v] = Base::first_sum(rows, pair[v / vectors]);
                add_pair(entry, rows.data.template as<Entry>() + pair[2], columns.data.template as<Word>() + (first + c) * words_,
                         sums);
                T* const out[2] = {tile + pair[0] * strip + c, tile + pair[1] * strip + c};
                WM_UNROLL for (int r = 0; r < 2; ++r) WM_UNROLL for (int v = 0; v < vectors; ++v)
                    code_.put(out[r] + v * lanes<Word>, sums[r * vectors + v]);
            }
        }
    }

    bool add_values(const Pack<T>& rows, const T* weights, const Pack<T>& columns, const KernelFunction& function,
                    double* out) const override {
        if constexpr (std::is_same_v<Word, float>) {
            if (const auto* node = function.low_polynomial()) {
                const T gamma = T(node->gamma), coef0 = T(node->coef0);
                add_finished<false>(rows, weights, columns, out,
                                    [=, degree = node->degree](Vec<T>(&x)[2 * vectors]) __attribute__((always_inline)) {
                                        // Half of the vectors at a time leaves registers for their powers.
                                        WM_UNROLL for (int half = 0; half < 2 * vectors; half += vectors) {
                                            Vec<T> base[vectors];
                                            WM_UNROLL for (int v = 0; v < vectors; ++v) x[half + v] = base[v] =
                                                gamma * x[half + v] + coef0;
                                            for (int64_t k = 1; k < degree; ++k)
                                                WM_UNROLL for (int v = 0; v < vectors; ++v) x[half + v] *= base[v];
                                        }
                                    });
            } else {
                add_finished<true>(rows, weights, columns, out,
                                   [rate = T(function.exponential_rate())](Vec<T>(&x)[2 * vectors])
                                       __attribute__((always_inline)) {
                                           WM_UNROLL for (int v = 0; v < 2 * vectors; ++v) x[v] *= -2 * rate;
                                           two_to_the<T>(x);
                                       });
            }
        }
        return std::is_same_v<Word, float>;
    }

private:
    // `finish` turns the dot products of a pair of rows with a panel into kernel values. With `Distances` they start from minus
    // half the norms, and so end at minus half the squared distances.
    template <bool Distances, class Finish>
    WM_NOINLINE void add_finished(const Pack<T>& rows, const T* weights, const Pack<T>& columns, double* out,
                                  Finish finish) const {
        for (int c = 0; c < columns.size(); c += panel) {
            alignas(64) double totals[panel] = {};
            Vec<T> halves[vectors];
            WM_UNROLL for (int v = 0; v < vectors; ++v) halves[v] = load(&columns.norms[c + v * lanes<T>]) * T(-0.5);
            const Entry* entry = rows.data.template as<Entry>();
            for (const int64_t *pair = rows.starts.data(), *last = pair + rows.starts.size(); pair != last;) {
                // Four values are summed in float32, as in a `Plan`.
                Vec<T> partial[vectors] = {};
                for (int k = 0; k < 2 && pair != last; ++k, pair += 3) {
                    Vec<T> x[2 * vectors];
                    WM_UNROLL for (int v = 0; v < 2 * vectors; ++v) x[v] =
                        Distances ? halves[v % vectors] - rows.norms[pair[v / vectors]] * T(0.5) : Vec<T>{};
                    add_pair(entry, rows.data.template as<Entry>() + pair[2], columns.data.template as<T>() + c * words_, x);
                    finish(x);
                    WM_UNROLL for (int v = 0; v < 2 * vectors; ++v) partial[v % vectors] += weights[pair[v / vectors]] * x[v];
                }
                WM_UNROLL for (int h = 0; h < 2 * vectors; ++h)
                    store(totals + h * lanes<double>, load(totals + h * lanes<double>) + widen<T>(partial[h / 2], h % 2));
            }
            for (int k = 0, end = std::min(panel, columns.size() - c); k < end; ++k) out[c + k] += totals[k];
        }
    }

    // Adds the dot products of a pair of rows with a panel, and leaves `entry` at the next pair.
    static WM_INLINE void add_pair(const Entry*& entry, const Entry* end, const Word* columns, Vec<Word> (&sums)[2 * vectors]) {
        for (; entry != end; entry += 2) {
            WM_UNROLL for (int r = 0; r < 2; ++r) {
                const Word* feature = reinterpret_cast<const Word*>(reinterpret_cast<const char*>(columns) + entry[r].offset);
                const Vec<Word> x = (Vec<Word>)splat(entry[r].value);
                WM_UNROLL for (int v = 0; v < vectors; ++v) {
                    Code::add(sums[r * vectors + v], x, load(feature + v * lanes<Word>));
                    pin(sums[r * vectors + v]);
                }
            }
        }
    }
};

template <class T, class Code> std::unique_ptr<Layout<T>> with_code(Code code, bool sparse_rows) {
    if (sparse_rows) return std::make_unique<SparseRows<T, Code>>(std::move(code));
    return std::make_unique<DenseRows<T, Code>>(std::move(code));
}

}  // namespace

template <class T>
std::unique_ptr<Layout<T>> panel_layout(int64_t width, bool sparse_rows, std::vector<double> centre, double step,
                                        Encoding encoding) {
    centre.resize(width);
    Reals<T> reals{{}, width, std::move(centre)};
    if constexpr (std::is_same_v<T, float>) {
        const Steps steps{{}, width, float(1 / step), float(step * step)};
        const auto with_integers = [&](auto has_dot) -> std::unique_ptr<Layout<T>> {
            constexpr bool dot = decltype(has_dot)::value;
            if (encoding == Encoding::uint8) return with_code<T>(Bytes<dot>{steps}, sparse_rows);
            return with_code<T>(IntegerPairs<dot>{steps}, sparse_rows);
        };
        if (encoding == Encoding::paired) return std::make_unique<DenseRows<T, PairedReals>>(PairedReals(std::move(reals)));
        if (encoding == Encoding::short_sums) return std::make_unique<SparseRows<T, ShortIntegers>>(ShortIntegers{steps});
        if (encoding != Encoding::real)
            return has_dot_products() ? with_integers(std::bool_constant<dot_products_are_built>{})
                                      : with_integers(std::false_type{});
    }
    return with_code<T>(std::move(reals), sparse_rows);
}

std::unique_ptr<Layout<float>> rounded_layout(int64_t width, std::vector<double> centre, int bits, uint64_t seed) {
    centre.resize(width);
    const Reals<float> reals{{}, width, std::move(centre)};
    const auto layout = [&](auto has_dot) -> std::unique_ptr<Layout<float>> {
        constexpr bool dot = decltype(has_dot)::value;
        if (bits == 8) return std::make_unique<DenseRows<float, Rounded<8, dot>>>(Rounded<8, dot>(reals, seed));
        return std::make_unique<DenseRows<float, Rounded<16, dot>>>(Rounded<16, dot>(reals, seed));
    };
    return has_dot_products() ? layout(std::bool_constant<dot_products_are_built>{}) : layout(std::false_type{});
}

template <class T> std::unique_ptr<Layout<T>> scaled_layout(int64_t width, const double* scales, std::vector<double> centre) {
    centre.resize(width);
    Reals<T> code{{}, width, std::move(centre)};
    for (int64_t j = 0; j < width; ++j)
        if (scales[j]) code.scaled.push_back({j, scales[j]});
    require(!code.scaled.empty(), "A kernel's scales are all zero.");
    return with_code<T>(std::move(code), false);
}

template std::unique_ptr<Layout<float>> scaled_layout(int64_t, const double*, std::vector<double>);
template std::unique_ptr<Layout<double>> scaled_layout(int64_t, const double*, std::vector<double>);
template std::unique_ptr<Layout<float>> panel_layout(int64_t, bool, std::vector<double>, double, Encoding);
template std::unique_ptr<Layout<double>> panel_layout(int64_t, bool, std::vector<double>, double, Encoding);

}  // namespace WM_LEVEL
