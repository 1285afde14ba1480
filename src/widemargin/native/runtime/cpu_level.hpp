// Which instruction sets this CPU runs. The package asks when it loads, and so does a build for this CPU alone.
#pragma once

#if defined(__x86_64__)
struct CpuFeatures {
    unsigned a, b, c, d;
};

// clang's <cpuid.h> clashes with the <intrin.h> that Visual Studio's library includes, so the instruction is spelt out.
inline CpuFeatures cpu_features(unsigned leaf) {
    CpuFeatures bits;
    __asm__("cpuid" : "=a"(bits.a), "=b"(bits.b), "=c"(bits.c), "=d"(bits.d) : "a"(leaf), "c"(0));
    return bits;
}

// Ask this only of a CPU with AVX2, since an older one may lack leaf 7.
inline bool cpu_has_vnni() { return cpu_features(7).c & 1 << 11; }

// The maker's name is "AuthenticAMD", and these are its last four letters.
inline bool cpu_is_amd() { return cpu_features(0).c == 0x444D4163; }
#endif

// 0: baseline, 1: AVX2 with FMA, 2: AVX-512 (F, DQ, BW, VL). The operating system must save the registers too.
inline int cpu_level() {
#if defined(__x86_64__)
    constexpr unsigned fma = 1 << 12, osxsave = 1 << 27, avx = 1 << 28, avx2 = 1 << 5;
    constexpr unsigned avx512f = 1 << 16, avx512dq = 1 << 17, avx512bw = 1 << 30, avx512vl = 1u << 31;
    const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    const unsigned last_leaf = cpu_features(0).a;
    if (last_leaf < 7 || !has(cpu_features(1).c, osxsave | avx | fma)) return 0;
    unsigned saved, unused;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    const unsigned extended = cpu_features(7).b;
    if (!has(saved, 0x6) || !has(extended, avx2)) return 0;
    return has(saved, 0xE6) && has(extended, avx512f | avx512dq | avx512bw | avx512vl) ? 2 : 1;
#else
    return 0;
#endif
}
