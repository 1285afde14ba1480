// Which instruction sets this CPU runs. The package asks when it loads, and so does a build for this CPU alone.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// 0: baseline, 1: AVX2 with FMA, 2: AVX-512 (F, DQ, BW, VL). The operating system must save the registers too.
inline int cpu_level() {
#if defined(__x86_64__)
    const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, 0x6) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2)) return 0;
    return has(saved, 0xE6) && has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) ? 2 : 1;
#else
    return 0;
#endif
}
