// From dot products and norms to kernel values, a vector at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "runtime/simd.hpp"
#include "tiles/additive.hpp"

namespace WM_LEVEL {

// x ← 2^x for x ≤ 0, to the last bit or two. Several vectors go step by step together, to hide each step's latency.
// Results stop short of the subnormal range, where arithmetic is slow on some CPUs. NaN, which comes of overflowed
// norms, gives that smallest result too.
template <class T, int N> WM_INLINE void two_to_the(Vec<T> (&x)[N]) {
    constexpr bool float32 = std::is_same_v<T, float>;
#if defined(__AVX512F__)
    if constexpr (float32) {
        // One instruction gives r = x − ⌊x⌋, and one multiplies by 2^⌊x⌋. This interpolates (2^r − 1) / r on [0, 1].
        constexpr float c[] = {6.93147182e-01f, 2.40227208e-01f, 5.54960221e-02f,
                               9.65219550e-03f, 1.26921665e-03f, 2.08179146e-04f};
        Vec<T> r[N], p[N];
        WM_UNROLL for (int v = 0; v < N; ++v) {
            x[v] = vmax(x[v], splat<T>(-80));
            r[v] = _mm512_maskz_reduce_ps(0xFFFF, x[v], _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
            p[v] = splat(c[5]);
        }
        WM_UNROLL for (int k = 4; k >= 0; --k) WM_UNROLL for (int v = 0; v < N; ++v) p[v] = p[v] * r[v] + c[k];
        WM_UNROLL for (int v = 0; v < N; ++v) x[v] = _mm512_maskz_scalef_ps(0xFFFF, p[v] * r[v] + T(1), x[v]);
        return;
    }
#endif
    using Bits = Vec<std::make_unsigned_t<IntOf<T>>>;
    // (2^r − 1) / r on [−½, ½]: for float32 its interpolant at Chebyshev's points, for float64 its Taylor series.
    constexpr auto c = [] {
        if constexpr (float32) {
            return std::array<T, 6>{6.93147188e-01f, 2.40226508e-01f, 5.55035711e-02f,
                                    9.61808256e-03f, 1.33908634e-03f, 1.54531629e-04f};
        } else {
            std::array<T, 13> series{0.693147180559945309417};
            for (int k = 1; k < 13; ++k) series[k] = series[k - 1] * series[0] / (k + 1);
            return series;
        }
    }();
    // Adding this leaves round(x) in the lowest bits.
    const T rounder = float32 ? 12582912.0 : 6755399441055744.0;
    Vec<T> shifted[N], p[N];
    WM_UNROLL for (int v = 0; v < N; ++v) {
        x[v] = vmax(x[v], splat<T>(float32 ? -80 : -900));
        // Float32 is used only where rounding can make x positive by a negligible amount.
        if constexpr (!float32) x[v] = vmin(x[v], Vec<T>{});
        shifted[v] = x[v] + rounder;
        x[v] -= shifted[v] - rounder;
        p[v] = splat(c.back());
    }
    WM_UNROLL for (int k = int(c.size()) - 2; k >= 0; --k) WM_UNROLL for (int v = 0; v < N; ++v) p[v] = p[v] * x[v] + c[k];
    WM_UNROLL for (int v = 0; v < N; ++v) x[v] = (Vec<T>)((Bits)(p[v] * x[v] + T(1)) + ((Bits)shifted[v] << (float32 ? 23 : 52)));
}

// log₂ x, for a positive x in the normal range.
template <class T> WM_INLINE Vec<T> log_of_base_two(Vec<T> x) {
    using Bits = Vec<std::make_unsigned_t<IntOf<T>>>;
    constexpr bool float32 = std::is_same_v<T, float>;
    constexpr int fraction = float32 ? 23 : 52, bias = float32 ? 127 : 1023, terms = float32 ? 5 : 11;
    // x = 2^e m with √½ ≤ m < √2. The biased e goes into the lowest bits of 2^fraction, which converts it to T.
    const Bits one = (Bits)splat<T>(1), biased = ((Bits)x + (one - (Bits)splat<T>(0.70710678118654752))) >> fraction;
    const Vec<T> large = splat(T(int64_t(1) << fraction)), e = (Vec<T>)(biased | (Bits)large) - (large + T(bias));
    const Vec<T> m = (Vec<T>)((Bits)x - (biased << fraction) + one), s = (m - T(1)) / (m + T(1));
    // ln m = 2 (s + s³/3 + s⁵/5 + …)
    Vec<T> series{};
    WM_UNROLL for (int k = terms - 1; k >= 0; --k) series = series * (s * s) + T(2.88539008177792681472 / (2 * k + 1));
    return e + s * series;
}

template <class V> WM_INLINE V square_root(V x) {
    WM_UNROLL for (unsigned k = 0; k < sizeof x / sizeof x[0]; ++k) x[k] = std::sqrt(x[k]);
    return x;
}

// What a kernel needs of one row u against the columns v, a vector of them from column c on.
template <class T> struct RowPairs {
    const T* products;  // ⟨u, v⟩
    T norm;             // ⟨u, u⟩
    const T* norms;     // ⟨v, v⟩

    WM_INLINE Vec<T> product(int c) const { return load(products + c); }
    WM_INLINE Vec<T> distance(int c) const { return (load(norms + c) + norm) - T(2) * product(c); }
    WM_INLINE Vec<T> lengths(int c) const { return square_root(load(norms + c)) * std::sqrt(norm); }
};

// The same with distances that were measured directly.
template <class T> struct MeasuredPairs : RowPairs<T> {
    const T* distances;

    WM_INLINE Vec<T> distance(int c) const { return load(distances + c); }
};

// The same for each point with itself.
template <class T> struct OwnPairs {
    const T* norms;

    WM_INLINE Vec<T> product(int c) const { return load(norms + c); }
    WM_INLINE Vec<T> distance(int) const { return Vec<T>{}; }
    WM_INLINE Vec<T> lengths(int c) const { return product(c); }
};

// A kernel, as an expression in postfix order.
class KernelFunction {
public:
    enum Kind {
        constant,
        linear,
        polynomial,
        gaussian,
        sigmoid,
        sum,
        product,
        tanimoto,
        cosine,
        minmax,
        intersection,
        laplacian,
        chi2,
        power_exponential,
        kinds
    };
    struct Node {
        int kind;
        double gamma, coef0;
        int64_t degree;
        double power;
        int scaling;  // its row of the features' scales, or −1

        bool is_operator() const { return kind == sum || kind == product; }
        bool is_exponential() const { return kind == gaussian || kind == laplacian || kind == chi2; }
        // The sum over features that it is a function of: an `Additive`, or after those a scaled dot product.
        int feature_sum() const {
            if (scaling >= 0) return additive_count + scaling;
            return int(kind == chi2 ? Additive::chi2 : minmax <= kind && kind < chi2 ? Additive::intersection : Additive::dot);
        }
    };
    static constexpr int piece = 64;  // values that a sum or product of kernels works on at once

    explicit KernelFunction(std::vector<Node> nodes) : nodes_(std::move(nodes)) {}

    // For a layout that gives kernel values in place of dot products.
    static KernelFunction identity() { return KernelFunction({{linear, 0, 0, 0, 0, -1}}); }

    // Those that the terms are functions of: at least one.
    std::vector<int> feature_sums() const {
        std::vector<int> used;
        for (const Node& node : nodes_)
            if (!node.is_operator() && node.kind != constant && !std::count(used.begin(), used.end(), node.feature_sum()))
                used.push_back(node.feature_sum());
        if (used.empty()) used.push_back(int(Additive::dot));
        return used;
    }

    bool is_exponential() const { return nodes_.size() == 1 && nodes_[0].is_exponential(); }

    // r, if the kernel is 2^(r × its additive kernel's distance); or zero.
    double exponential_rate() const { return is_exponential() ? -nodes_[0].gamma * log2_e : 0; }

    // The kernel's one node, if it is a polynomial of degree 1 or more whose power is soonest taken factor by factor. Or null.
    const Node* low_polynomial() const {
        const Node& node = nodes_[0];
        return nodes_.size() == 1 && node.kind == polynomial && 1 <= node.degree && node.degree <= 5 ? &node : nullptr;
    }

    // For a kernel of one additive kernel. `width` is a multiple of two vectors, and `out` may be the products.
    template <class T, class Pairs> WM_INLINE void apply(const Pairs& pairs, int width, T* out) const {
        if (nodes_.size() == 1) return leaf(nodes_[0], pairs, 0, width, out);
        apply_mixed([=](int) { return pairs; }, width, out);
    }

    // The same for an exponential kernel alone, without a call.
    template <class T> WM_INLINE void apply_exponential(const RowPairs<T> pairs, int width, T* out) const {
        exponential(nodes_[0], pairs, 0, width, out);
    }

    // The same for any kernel. `pairs_of(feature_sum)` gives a term its pairs.
    template <class T, class PairsOf> void apply_mixed(PairsOf pairs_of, int width, T* out) const {
        thread_local std::vector<T> stack;
        stack.resize(nodes_.size() * piece);
        for (int first = 0; first < width; first += piece) {
            const int count = std::min(piece, width - first);
            T* top = stack.data();
            for (const Node& node : nodes_) {
                if (!node.is_operator()) {
                    leaf(node, pairs_of(node.feature_sum()), first, count, top);
                    top += piece;
                    continue;
                }
                top -= piece;
                for (int c = 0; c < count; c += lanes<T>) {
                    const Vec<T> a = load(top - piece + c), b = load(top + c);
                    store(top - piece + c, node.kind == sum ? a + b : a * b);
                }
            }
            std::copy_n(stack.data(), count, out + first);
        }
    }

private:
    static constexpr double log2_e = 1.44269504088896340736;

    // exp(−γ distance)
    template <class T, class Pairs>
    static WM_INLINE void exponential(const Node& node, const Pairs pairs, int first, int count, T* out) {
        const T rate = T(-node.gamma * log2_e);
        const auto several = [&](auto vectors, int c) __attribute__((always_inline)) {
            constexpr int n = decltype(vectors)::value;
            Vec<T> x[n];
            WM_UNROLL for (int v = 0; v < n; ++v) x[v] = pairs.distance(first + c + v * lanes<T>) * rate;
            two_to_the<T>(x);
            WM_UNROLL for (int v = 0; v < n; ++v) store(out + c + v * lanes<T>, x[v]);
        };
        int c = 0;
        for (; c + 2 * lanes<T> < count; c += 4 * lanes<T>) several(std::integral_constant<int, 4>{}, c);
        if (c < count) several(std::integral_constant<int, 2>{}, c);
    }

    // exp(−(γ distance + coef0)^(power / 2)), in three passes, each of whose steps are independent.
    template <class T, class Pairs>
    static WM_INLINE void exponential_of_power(const Node& node, const Pairs pairs, int first, int count, T* out) {
        // `two_to_the` takes nothing positive, so the power is found as a share of 2^shift. A larger one gives zero anyway.
        constexpr int shift = 10;
        const T gamma = T(node.gamma), coef0 = T(node.coef0), half = T(node.power / 2);
        for (int c = 0; c < count; c += lanes<T>) {
            const Vec<T> square = vmin(gamma * pairs.distance(first + c), splat(std::numeric_limits<T>::max() / 2));
            store(out + c, half * log_of_base_two<T>(vmax(square, Vec<T>{}) + coef0));
        }
        const auto raise = [&](auto exponent) __attribute__((always_inline)) {
            for (int c = 0; c < count; c += 2 * lanes<T>) {
                Vec<T> x[] = {exponent(load(out + c)), exponent(load(out + c + lanes<T>))};
                two_to_the<T>(x);
                store(out + c, x[0]);
                store(out + c + lanes<T>, x[1]);
            }
        };
        raise([&](Vec<T> logarithm) { return vmin(logarithm - T(shift), Vec<T>{}); });
        raise([&](Vec<T> share) { return share * T(-log2_e * (1 << shift)); });
    }

    template <class T, class Pairs>
    static WM_NOINLINE void leaf(const Node& node, const Pairs& given, int first, int count, T* out) {
        const Pairs pairs = given;  // a copy, which no store to `out` can change
        const T gamma = T(node.gamma), coef0 = T(node.coef0);
        const auto fill = [&](auto value) __attribute__((always_inline)) {
            for (int c = 0; c < count; c += 2 * lanes<T>) {
                const Vec<T> a = value(first + c), b = value(first + c + lanes<T>);
                store(out + c, a);
                store(out + c + lanes<T>, b);
            }
        };
        // A row of zeros has zero for both parts of a ratio, and for the result.
        const auto ratio = [](Vec<T> above, Vec<T> below) { return below > T(0) ? above / below : Vec<T>{}; };
        if (node.is_exponential()) {
            exponential(node, pairs, first, count, out);
        } else if (node.kind == power_exponential) {
            exponential_of_power(node, pairs, first, count, out);
        } else if (node.kind == linear || node.kind == intersection) {
            fill([&](int c) { return pairs.product(c); });
        } else if (node.kind == tanimoto || node.kind == minmax) {
            fill([&](int c) { return ratio(pairs.product(c), pairs.distance(c) + pairs.product(c)); });
        } else if (node.kind == cosine) {
            fill([&](int c) { return ratio(pairs.product(c), pairs.lengths(c)); });
        } else if (node.kind == polynomial) {
            const auto raise = [&](auto exponent) __attribute__((always_inline)) {
                fill([&](int c) {
                    Vec<T> base = gamma * pairs.product(c) + coef0, power = splat<T>(1);
                    for (int64_t degree = exponent; degree > 0; degree /= 2, base *= base)
                        if (degree % 2) power *= base;
                    return power;
                });
            };
            // The usual degrees get loops of their own, without the inner one.
            if (node.degree == 2) raise(std::integral_constant<int, 2>{});
            else if (node.degree == 3) raise(std::integral_constant<int, 3>{});
            else raise(node.degree);
        } else if (node.kind == sigmoid) {
            fill([&](int c) {
                const Vec<T> x = gamma * pairs.product(c) + coef0;
                Vec<T> e[] = {vmin(x, -x) * T(2 * log2_e)};
                two_to_the<T>(e);
                const Vec<T> magnitude = (T(1) - e[0]) / (T(1) + e[0]);
                return x < T(0) ? -magnitude : magnitude;
            });
        } else {
            fill([&](int) { return splat(coef0); });
        }
    }

    std::vector<Node> nodes_;
};

}  // namespace WM_LEVEL
