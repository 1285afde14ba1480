// A bundle is 16 functions of the same rows, with the weights of one feature side by side. A stored value then meets all 16
// in one or two cache lines, and a sparse row is multiplied in whole vectors, with nothing to gather.
#pragma once

#include "linear/rows.hpp"

namespace WM_LEVEL::linear {

constexpr int bundle_size = 16;

// A value for each function.
template <class T> struct Bundle {
    static constexpr int parts = bundle_size / lanes<T>;
    Vec<T> part[parts];

    T get(int lane) const { return part[lane / lanes<T>][lane % lanes<T>]; }
    void set(int lane, T value) { part[lane / lanes<T>][lane % lanes<T>] = value; }

    WM_INLINE void add(T factor, const Bundle& other) {
        WM_UNROLL
        for (int p = 0; p < parts; ++p) part[p] += factor * other.part[p];
    }

    WM_INLINE bool any() const {
        auto found = part[0] != Vec<T>{};
        WM_UNROLL
        for (int p = 1; p < parts; ++p) found |= part[p] != Vec<T>{};
        return any_of(found);
    }
};

// By halves, which compilers keep in registers.
template <int Bytes = vector_bytes> WM_INLINE float largest_of(typename VectorOf<float, Bytes>::type v) {
    if constexpr (Bytes == 16) {
        return std::max(std::max(v[0], v[1]), std::max(v[2], v[3]));
    } else {
        typename VectorOf<float, Bytes / 2>::type halves[2];
        std::memcpy(halves, &v, Bytes);
        return largest_of<Bytes / 2>(halves[0] > halves[1] ? halves[0] : halves[1]);
    }
}

template <class T> Bundle<T>* zero_bundles(Buffer& buffer, int64_t count) {
    Bundle<T>* bundles = buffer.resize<Bundle<T>>(count);
    std::fill_n(bundles, count, Bundle<T>{});
    return bundles;
}

// The scores of row i.
template <class T, class Layout> WM_INLINE Bundle<T> bundle_dot(const Layout& X, int64_t i, const Bundle<T>* W) {
    constexpr int chains = std::max(4 / Bundle<T>::parts, 1);  // independent sums hide the latency of each
    const auto [x, length] = X.stored(i);
    const auto columns = X.columns_of(i);
    Bundle<T> sums[chains] = {};
    int64_t k = 0;
    for (; k + chains <= length; k += chains) {
        WM_UNROLL
        for (int u = 0; u < chains; ++u) sums[u].add(T(x[k + u]), W[columns[k + u]]);
    }
    for (; k < length; ++k) sums[0].add(T(x[k]), W[columns[k]]);
    sums[chains - 1].add(T(X.constant), W[X.columns]);
    WM_UNROLL
    for (int u = 1; u < chains; ++u) sums[0].add(1, sums[u]);
    return sums[0];
}

// W += factors · (row i), whose constant feature counts for `share` of its value.
template <class T, class Layout>
WM_INLINE void bundle_add(const Layout& X, int64_t i, const Bundle<T> factors, Bundle<T>* W, double share = 1) {
    const auto [x, length] = X.stored(i);
    const auto columns = X.columns_of(i);
    for (int64_t k = 0; k < length; ++k) W[columns[k]].add(T(x[k]), factors);
    W[X.columns].add(T(share * X.constant), factors);
}

// Calls visit(lane, j) for `count` lanes and each j below `width`, in an order that suits both a bundle and rows of weights.
template <class Visit> WM_INLINE void each_weight(int64_t count, int64_t width, Visit visit) {
    constexpr int64_t stretch = 128;
    for (int64_t first = 0; first < width; first += stretch)
        for (int lane = 0; lane < std::min<int64_t>(count, bundle_size); ++lane)
            for (int64_t j = first; j < std::min(first + stretch, width); ++j) visit(lane, j);
}

}  // namespace WM_LEVEL::linear
