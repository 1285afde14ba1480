// A bundle is 16 functions of the same rows, with the weights of one feature side by side. A stored value then meets all 16
// in one or two cache lines, and a sparse row is multiplied in whole vectors, with nothing to gather.
#pragma once

#include "linear/rows.hpp"

namespace WM_LEVEL::linear {

// A narrow bundle serves a few classes. Its weights stay in the cache, so its pass takes little longer than one function's.
constexpr int bundle_size = 16, narrow_bundle_size = 4;

// A value for each function.
template <class T, int Size = bundle_size> struct Bundle {
    static constexpr int step = std::min(Size, lanes<T>), parts = Size / step;
    using Part = typename VectorOf<T, step * sizeof(T)>::type;
    Part part[parts];

    template <class Stored> static WM_INLINE Bundle read(const Stored* from) {
        Bundle bundle;
        WM_UNROLL
        for (int p = 0; p < parts; ++p) {
            typename VectorOf<Stored, step * sizeof(Stored)>::type values;
            std::memcpy(&values, from + p * step, sizeof values);
            bundle.part[p] = __builtin_convertvector(values, Part);
        }
        return bundle;
    }

    WM_INLINE void write(T* to) const {
        WM_UNROLL
        for (int p = 0; p < parts; ++p) std::memcpy(to + p * step, &part[p], sizeof(Part));
    }

    T get(int lane) const { return part[lane / step][lane % step]; }
    void set(int lane, T value) { part[lane / step][lane % step] = value; }

    WM_INLINE void add(T factor, const Bundle& other) {
        WM_UNROLL
        for (int p = 0; p < parts; ++p) part[p] += factor * other.part[p];
    }

    WM_INLINE bool any() const {
        auto found = part[0] != Part{};
        WM_UNROLL
        for (int p = 1; p < parts; ++p) found |= part[p] != Part{};
        if constexpr (step == 1) return found[0] != 0;
        else if constexpr (step < lanes<T>) return sum_of(found) != 0;
        else return any_of(found);
    }
};

template <class T, int Size = bundle_size> Bundle<T, Size>* zero_bundles(Buffer& buffer, int64_t count) {
    auto* bundles = buffer.resize<Bundle<T, Size>>(count);
    std::fill_n(bundles, count, Bundle<T, Size>{});
    return bundles;
}

// The scores of row i.
template <class T, int Size, class Layout>
WM_INLINE Bundle<T, Size> bundle_dot(const Layout& X, int64_t i, const Bundle<T, Size>* W) {
    constexpr int chains = std::max(4 / Bundle<T, Size>::parts, 1);  // independent sums hide the latency of each
    const auto [x, length] = X.stored(i);
    const auto columns = X.columns_of(i);
    Bundle<T, Size> sums[chains] = {};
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

// W += factors · (row i)
template <bool WithConstant = true, class T, int Size, class Layout>
WM_INLINE void bundle_add(const Layout& X, int64_t i, const Bundle<T, Size> factors, Bundle<T, Size>* W) {
    const auto [x, length] = X.stored(i);
    const auto columns = X.columns_of(i);
    int64_t k = 0;
    for (; k + 4 <= length; k += 4) WM_UNROLL for (int u = 0; u < 4; ++u) W[columns[k + u]].add(T(x[k + u]), factors);
    for (; k < length; ++k) W[columns[k]].add(T(x[k]), factors);
    if (WithConstant) W[X.columns].add(T(X.constant), factors);
}

// Calls visit(lane, j) for `count` lanes and each j below `width`, in an order that suits both a bundle and rows of weights.
template <class Visit> WM_INLINE void each_weight(int64_t count, int64_t width, Visit visit) {
    constexpr int64_t stretch = 128;
    for (int64_t first = 0; first < width; first += stretch)
        for (int lane = 0; lane < std::min<int64_t>(count, bundle_size); ++lane)
            for (int64_t j = first; j < std::min(first + stretch, width); ++j) visit(lane, j);
}

}  // namespace WM_LEVEL::linear
