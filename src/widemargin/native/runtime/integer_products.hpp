// Dot products of small integers within each 32-bit lane, and conversions of small integers.
//
// With AVX-512 VNNI or Arm's dot-product extension, products and their sum are one instruction. Not every such CPU has it,
// so it is written in assembly, where the compiler cannot use it elsewhere, and chosen at run time. The forms without it
// give the same integers.
#pragma once

#include "runtime/simd.hpp"

#if defined(__AVX512F__)
#include "runtime/cpu_level.hpp"
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace WM_LEVEL {

#if defined(__aarch64__)
constexpr bool dot_products_are_built = true, signed_second_bytes = false;
#else
constexpr bool dot_products_are_built = vector_bytes == 64, signed_second_bytes = true;
#endif

constexpr bool has_byte_halves = vector_bytes == 32;  // see `byte_products_in_halves`

inline bool has_dot_products() {
#if defined(__AVX512F__)
    static const bool has = cpu_has_vnni();
    return has;
#elif defined(__ARM_FEATURE_DOTPROD)
    return true;  // as on all of Apple's processors
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

// lanes<int32_t> bytes, in 32 bits.
WM_INLINE Vec<int32_t> load_bytes(const uint8_t* from) {
#if defined(__AVX512F__)
    return (Vec<int32_t>)_mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(__AVX2__)
    return (Vec<int32_t>)_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
#elif defined(__aarch64__)
    uint32_t bytes;
    std::memcpy(&bytes, from, sizeof bytes);
    return (Vec<int32_t>)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
#else
    return Vec<int32_t>{from[0], from[1], from[2], from[3]};
#endif
}

// The first or second half of a vector of 16-bit integers, in 32 bits.
WM_INLINE Vec<int32_t> widen_shorts(Vec<int16_t> v, int half) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    return (Vec<int32_t>)_mm256_cvtepi16_epi32(half ? _mm256_extracti128_si256((__m256i)v, 1)
                                                    : _mm256_castsi256_si128((__m256i)v));
#elif defined(__aarch64__)
    return half ? vmovl_high_s16(v) : vmovl_s16(vget_low_s16(v));
#else
    VectorOf<int16_t, vector_bytes / 2>::type halves[2];
    std::memcpy(halves, &v, sizeof v);
    return __builtin_convertvector(halves[half], Vec<int32_t>);
#endif
}

// Each 32-bit lane holds two 16-bit integers. Gives the dot product of the two pairs, lane by lane.
WM_INLINE Vec<int32_t> pair_products(Vec<int32_t> a, Vec<int32_t> b) {
#if defined(WM_X86)
    using Raw = VectorOf<long long, vector_bytes>::type;
    return (Vec<int32_t>)WM_X86(madd_epi16)((Raw)a, (Raw)b);
#elif defined(__aarch64__)
    const int16x8_t u = (int16x8_t)a, v = (int16x8_t)b;
    return (Vec<int32_t>)vpaddq_s32(vmull_s16(vget_low_s16(u), vget_low_s16(v)), vmull_high_s16(u, v));
#else
    const auto low = [](Vec<int32_t> v) { return (Vec<int32_t>)((Vec<uint32_t>)v << 16) >> 16; };
    return low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

template <bool Dot> WM_INLINE void add_pair_products(Vec<int32_t>& sum, Vec<int32_t> a, Vec<int32_t> b) {
#if defined(__AVX512F__)
    if constexpr (Dot) {
        Vec<int32_t> held = sum;  // with an array's element as the operand, g++ keeps the array in memory
        __asm__("vpdpwssd %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
        sum = held;
        return;
    }
#endif
    sum += pair_products(a, b);
}

// Each 32-bit lane holds four bytes: unsigned in `a`, and in `b` as `signed_second_bytes` says. Adds their dot product,
// lane by lane.
template <bool Dot> WM_INLINE void add_byte_products(Vec<int32_t>& sum, Vec<int32_t> a, Vec<int32_t> b) {
#if defined(__ARM_FEATURE_DOTPROD)
    sum = (Vec<int32_t>)vdotq_u32((uint32x4_t)sum, (uint8x16_t)a, (uint8x16_t)b);
#elif defined(__aarch64__)
    if constexpr (Dot) {
        Vec<int32_t> held = sum;
        __asm__(".arch armv8.2-a+dotprod\n\tudot %0.4s, %1.16b, %2.16b" : "+w"(held) : "w"(a), "w"(b));
        sum = held;
    } else {
        const uint8x16_t u = (uint8x16_t)a, v = (uint8x16_t)b;
        sum += (Vec<int32_t>)vpaddq_u32(vpaddlq_u16(vmull_u8(vget_low_u8(u), vget_low_u8(v))), vpaddlq_u16(vmull_high_u8(u, v)));
    }
#else
#if defined(__AVX512F__)
    if constexpr (Dot) {
        Vec<int32_t> held = sum;
        __asm__("vpdpbusd %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
        sum = held;
        return;
    }
#endif
    const Vec<uint16_t> u = (Vec<uint16_t>)a, v = (Vec<uint16_t>)b;
    sum += pair_products((Vec<int32_t>)(u & 255), (Vec<int32_t>)((Vec<int16_t>)(v << 8) >> 8));
    sum += pair_products((Vec<int32_t>)(u >> 8), (Vec<int32_t>)((Vec<int16_t>)v >> 8));
#endif
}

// The dot product of each half of a lane, which must fit 16 bits. Only where `has_byte_halves`.
WM_INLINE Vec<uint16_t> byte_products_in_halves([[maybe_unused]] Vec<int32_t> a, [[maybe_unused]] Vec<int32_t> b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    return (Vec<uint16_t>)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
#else
    __builtin_unreachable();
#endif
}

// Whether this CPU multiplies integers of 16 bits, or of 8, much sooner than float32. Arm's 16-bit products are no quicker,
// and without VNNI, AVX-512 has no unit free for their sums.
inline bool rounding_pays(int bits) {
    if (bits == 8) return has_dot_products() || has_byte_halves;
    return signed_second_bytes && (has_dot_products() || vector_bytes < 64);
}

}  // namespace WM_LEVEL
