// Vectors of the widest kind that this build's instruction set has. Loops are written once, over these.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define WM_INLINE inline __attribute__((always_inline))
#define WM_NOINLINE __attribute__((noinline))
#define WM_UNROLL _Pragma("GCC unroll 16")

namespace WM_LEVEL {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#define WM_X86(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#define WM_X86(name) _mm256_##name
#elif defined(__SSE2__)
constexpr int vector_bytes = 16;
#define WM_X86(name) _mm_##name
#else
constexpr int vector_bytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int vector_registers = 32;
#else
constexpr int vector_registers = 16;
#endif

template <class T, int Bytes> struct VectorOf {
    typedef T type __attribute__((vector_size(Bytes)));
};
template <class T> using Vec = typename VectorOf<T, vector_bytes>::type;
template <class T> constexpr int lanes = vector_bytes / sizeof(T);
// The integer as wide as T: what comparisons of Vec<T> give.
template <class T> using IntOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T> WM_INLINE Vec<T> load(const T* from) {
    Vec<T> v;
    std::memcpy(&v, from, sizeof v);
    return v;
}

// lanes<double> values, widened to float64 if they are float32.
template <class T> WM_INLINE Vec<double> load_wide(const T* from) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, float>) return _mm512_maskz_cvtps_pd(0xFF, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
    if constexpr (std::is_same_v<T, float>) return _mm256_cvtps_pd(_mm_loadu_ps(from));
#elif defined(__aarch64__)
    if constexpr (std::is_same_v<T, float>) return vcvt_f64_f32(vld1_f32(from));
#endif
    typename VectorOf<T, lanes<double> * sizeof(T)>::type v;
    std::memcpy(&v, from, sizeof v);
    return __builtin_convertvector(v, Vec<double>);
}

// The first or second lanes<double> lanes of a vector, as float64.
template <class T> WM_INLINE Vec<double> widen(Vec<T> v, int half) {
    if constexpr (std::is_same_v<T, double>) {
        return v;
    } else {
#if defined(__AVX2__) && !defined(__AVX512F__)
        return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v));
#elif defined(__aarch64__)
        return half ? vcvt_high_f64_f32(v) : vcvt_f64_f32(vget_low_f32(v));
#else
        float parts[lanes<float>];
        std::memcpy(parts, &v, sizeof v);
        return load_wide(parts + half * lanes<double>);
#endif
    }
}

template <class T> WM_INLINE void store(T* to, Vec<T> v) { std::memcpy(to, &v, sizeof v); }

// Stores lanes<double> values as T, and returns them as they were rounded.
template <class T> WM_INLINE Vec<double> store_narrow(T* to, Vec<double> v) {
    const auto narrow = __builtin_convertvector(v, typename VectorOf<T, lanes<double> * sizeof(T)>::type);
    std::memcpy(to, &narrow, sizeof narrow);
    return load_wide(to);
}

template <class T> WM_INLINE Vec<T> splat(T value) { return value - Vec<T>{}; }

// Both give `b` where either is NaN. (AVX-512 takes the masked forms: the plain ones trip GCC 12's warnings.)
#if defined(__AVX512F__)
WM_INLINE Vec<float> vmax(Vec<float> a, Vec<float> b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
WM_INLINE Vec<float> vmin(Vec<float> a, Vec<float> b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }
WM_INLINE Vec<double> vmax(Vec<double> a, Vec<double> b) { return _mm512_maskz_max_pd(0xFF, a, b); }
WM_INLINE Vec<double> vmin(Vec<double> a, Vec<double> b) { return _mm512_maskz_min_pd(0xFF, a, b); }
#elif defined(WM_X86)
WM_INLINE Vec<float> vmax(Vec<float> a, Vec<float> b) { return WM_X86(max_ps)(a, b); }
WM_INLINE Vec<float> vmin(Vec<float> a, Vec<float> b) { return WM_X86(min_ps)(a, b); }
WM_INLINE Vec<double> vmax(Vec<double> a, Vec<double> b) { return WM_X86(max_pd)(a, b); }
WM_INLINE Vec<double> vmin(Vec<double> a, Vec<double> b) { return WM_X86(min_pd)(a, b); }
#endif
template <class V> WM_INLINE V vmax(V a, V b) { return a > b ? a : b; }
template <class V> WM_INLINE V vmin(V a, V b) { return a < b ? a : b; }

// Some neighbouring lanes, as a shorter vector. With memcpy, g++ would keep `v` in memory all through the loop that sums it.
template <size_t First, class V, size_t... K> WM_INLINE auto lanes_from(V v, std::index_sequence<K...>) {
    using T = std::decay_t<decltype(v[0])>;
    return typename VectorOf<T, sizeof...(K) * sizeof(T)>::type{v[First + K]...};
}

// Combines the two halves of a vector until one lane is left, which takes fewer steps in turn than going lane by lane.
template <class V, class Combine> WM_INLINE auto fold(V v, Combine combine) {
    using T = std::decay_t<decltype(v[0])>;
    if constexpr (sizeof v == 2 * sizeof(T)) {
        return T(combine(v[0], v[1]));
    } else {
        constexpr size_t half = sizeof v / sizeof(T) / 2;
        return fold(
            combine(lanes_from<0>(v, std::make_index_sequence<half>()), lanes_from<half>(v, std::make_index_sequence<half>())),
            combine);
    }
}

template <class V> WM_INLINE auto sum_of(V v) {
    return fold(v, [](auto a, auto b) { return a + b; });
}
// These two are for vectors without NaN.
template <class V> WM_INLINE auto max_of(V v) {
    return fold(v, [](auto a, auto b) { return a > b ? a : b; });
}
template <class V> WM_INLINE auto min_of(V v) {
    return fold(v, [](auto a, auto b) { return a < b ? a : b; });
}

// Whether a comparison holds in any lane.
template <class Mask> WM_INLINE bool any_of(Mask mask) {
#if defined(__AVX512F__)
    return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(WM_X86)
    return WM_X86(movemask_ps)((Vec<float>)mask) != 0;
#elif defined(__aarch64__)
    return vmaxvq_u32((uint32x4_t)mask) != 0;
#else
    return sum_of(mask) != 0;
#endif
}

// The first lane in which a comparison holds, or the last if there is none.
template <class Mask> WM_INLINE int first_lane(Mask mask) {
#if defined(__AVX512F__)
    return __builtin_ctz(_mm512_movepi32_mask((__m512i)mask) | 1u << 15) / (sizeof mask[0] / 4);
#elif defined(WM_X86)
    return __builtin_ctz(WM_X86(movemask_ps)((Vec<float>)mask) | 1u << (lanes<float> - 1)) / (sizeof mask[0] / 4);
#else
    constexpr int count = sizeof mask / sizeof mask[0];
    int lane = count - 1;
    WM_UNROLL for (int k = count - 2; k >= 0; --k) lane = mask[k] ? k : lane;
    return lane;
#endif
}

}  // namespace WM_LEVEL

// The sanitisers add checks to every copy of a loop's body. Beyond the small functions above, one copy will do.
#ifdef __SANITIZE_ADDRESS__
#undef WM_INLINE
#undef WM_UNROLL
#define WM_INLINE inline
#define WM_UNROLL
#endif
