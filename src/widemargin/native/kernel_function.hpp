// From dot products and norms to kernel values, a vector at a time.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "simd.hpp"

namespace WM_LEVEL {

// 2^x for x ≤ 0, to the last bit or two. Results stop short of the subnormal range, where arithmetic is slow on
// some CPUs. NaN, which comes of overflowed norms, gives that smallest result too.
template <class T>
WM_INLINE Vec<T> two_to_the(Vec<T> x) {
    constexpr bool single = std::is_same_v<T, float>;
    using Bits = Vec<std::make_unsigned_t<IntOf<T>>>;
    x = vmin(vmax(x, splat<T>(single ? -80 : -900)), Vec<T>{});
    // Adding this leaves round(x) in the lowest bits.
    const T rounder = single ? 12582912.0 : 6755399441055744.0;
    const Vec<T> shifted = x + rounder, r = x - (shifted - rounder);
    Vec<T> p;
    if constexpr (single) {
        // Interpolates (2^r − 1) / r at Chebyshev's points of [−½, ½].
        constexpr float c[] = {1.54531629e-04f, 1.33908634e-03f, 9.61808256e-03f, 5.55035711e-02f, 2.40226508e-01f, 6.93147188e-01f};
        p = splat(c[0]);
        WM_UNROLL for (int k = 1; k < 6; ++k) p = p * r + c[k];
    } else {
        constexpr auto taylor = [] {
            std::array<double, 14> c{1};
            for (int k = 1; k < 14; ++k) c[k] = c[k - 1] * 0.693147180559945309417 / k;
            return c;
        }();
        p = splat(taylor[13]);
        WM_UNROLL for (int k = 12; k > 0; --k) p = p * r + taylor[k];
    }
    return (Vec<T>)((Bits)(p * r + T(1)) + ((Bits)shifted << (single ? 23 : 52)));
}

// A kernel, as an expression in postfix order.
class KernelFunction {
public:
    enum Kind { constant, linear, polynomial, gaussian, sigmoid, sum, product };
    struct Node {
        int kind;
        double gamma, coef0;
        int64_t degree;
    };
    static constexpr int piece = 64;  // values that a sum or product of kernels works on at once

    explicit KernelFunction(std::vector<Node> nodes) : nodes_(std::move(nodes)) {}

    bool is_linear() const { return nodes_.size() == 1 && nodes_[0].kind == linear; }

    // `width` is a multiple of two vectors. `distance(c)` gives the squared distances from column c on.
    template <class T, class Distance>
    WM_INLINE void apply(const T* dots, Distance distance, int width, T* out) const {
        if (nodes_.size() == 1) return leaf(nodes_[0], dots, distance, 0, width, out);
        thread_local std::vector<T> stack;
        stack.resize(nodes_.size() * piece);
        for (int first = 0; first < width; first += piece) {
            const int count = std::min(piece, width - first);
            T* top = stack.data();
            for (const Node& node : nodes_) {
                if (node.kind < sum) {
                    leaf(node, dots, distance, first, count, top);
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
    template <class T, class Distance>
    static WM_INLINE void leaf(const Node& node, const T* dots, Distance distance, int first, int count, T* out) {
        constexpr double log2_e = 1.44269504088896340736;
        const T gamma = T(node.gamma), coef0 = T(node.coef0);
        const auto fill = [&](auto value) __attribute__((always_inline)) {
            for (int c = 0; c < count; c += 2 * lanes<T>) {
                const Vec<T> a = value(first + c), b = value(first + c + lanes<T>);
                store(out + c, a), store(out + c + lanes<T>, b);
            }
        };
        if (node.kind == gaussian) {
            const T rate = T(-node.gamma * log2_e);
            fill([&](int c) __attribute__((always_inline)) { return two_to_the<T>(distance(c) * rate); });
        } else if (node.kind == linear) {
            fill([&](int c) { return load(dots + c); });
        } else if (node.kind == polynomial) {
            fill([&](int c) {
                Vec<T> base = gamma * load(dots + c) + coef0, power = splat<T>(1);
                for (int64_t degree = node.degree; degree > 0; degree /= 2, base *= base)
                    if (degree % 2) power *= base;
                return power;
            });
        } else if (node.kind == sigmoid) {
            fill([&](int c) {
                const Vec<T> x = gamma * load(dots + c) + coef0, e = two_to_the<T>(vmin(x, -x) * T(2 * log2_e));
                const Vec<T> magnitude = (T(1) - e) / (T(1) + e);
                return x < T(0) ? -magnitude : magnitude;
            });
        } else {
            fill([&](int) { return splat(coef0); });
        }
    }

    std::vector<Node> nodes_;
};

}  // namespace WM_LEVEL
