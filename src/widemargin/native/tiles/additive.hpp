// The sums over features that kernels are functions of: ⟨u, v⟩ = Σ a(u_j, v_j), where a(0, ·) = 0.
//
// A layout computes one of them in place of the dot product, and gives ⟨u, u⟩ as a point's norm. Then
// ⟨u, u⟩ + ⟨v, v⟩ − 2⟨u, v⟩ is the squared Euclidean, the L1 or the χ² distance. kernels/additive.py has the table.
#pragma once

#include <limits>

#include "runtime/simd.hpp"

namespace WM_LEVEL {

enum class Additive { dot, intersection, chi2 };
constexpr int additive_count = 3;

// a(x, y), for numbers or vectors of T. Unless it is the dot product's, neither may be negative.
template <Additive additive, class T, class V> WM_INLINE V additive_term(V x, V y) {
    if constexpr (additive == Additive::dot) return x * y;
    else if constexpr (additive == Additive::chi2) return (x + x) * (y / ((x + std::numeric_limits<T>::min()) + y));
    else if constexpr (std::is_same_v<V, T>) return x < y ? x : y;
    else return vmin(x, y);
}

}  // namespace WM_LEVEL
