// Decimal text to the nearest double, whatever the locale, and without Python's lock.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>

// The powers of ten that a double holds exactly.
constexpr double powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A well-formed unsigned decimal, which is its digits as a whole number, times ten to the `exponent`.
[[gnu::noinline]] inline double round_decimal(const char* begin, const char* end, std::int64_t exponent) {
#if defined(__cpp_lib_to_chars)  // Apple's library has no from_chars for doubles
    double value;
    if (const auto [stop, fault] = std::from_chars(begin, end, value); stop == end && fault == std::errc()) return value;
#endif
    // Only the decimal mark depends on the locale, so strtod gets none.
    std::string digits;
    for (const char* p = begin; p != end && *p != 'e' && *p != 'E'; ++p)
        if (is_digit(*p)) digits += *p;
    return std::strtod((digits + 'e' + std::to_string(exponent)).c_str(), nullptr);
}

// Windows sets the x87 to round to 53 bits, even under a compiler whose `long double` has 64.
#if defined(_WIN32)
constexpr bool has_64_bit_division = false;
#else
constexpr bool has_64_bit_division = std::numeric_limits<long double>::digits == 64;
#endif

// The quotient as a double, where x87's 64 bits of precision settle it. They hold both numbers exactly, and rounding
// twice errs only if the first result falls halfway between two doubles.
inline bool divide_in_64_bits(std::uint64_t mantissa, double power, double& value) {
    if constexpr (!has_64_bit_division) return false;
    const long double quotient = static_cast<long double>(mantissa) / power;
    std::uint64_t bits;
    std::memcpy(&bits, &quotient, 8);
    value = double(quotient);
    return (bits & 0x7ff) != 0x400;
}

// Appends the eight characters at `p` to `mantissa`, if all are digits. Each step joins neighbouring groups of digits.
inline bool read_eight_digits(const char* p, std::uint64_t& mantissa) {
    std::uint64_t word;
    std::memcpy(&word, p, 8);
    word ^= 0x3030303030303030;
    if ((word | (word + 0x7676767676767676)) & 0x8080808080808080) return false;
    word = (10 * word + (word >> 8)) & 0x00ff00ff00ff00ff;
    word = (100 * word + (word >> 16)) & 0x0000ffff0000ffff;
    mantissa = 100000000 * mantissa + ((10000 * word + (word >> 32)) & 0xffffffff);
    return true;
}

// Reads a decimal number and returns its end, or null if there is none. Unless the text is `bounded` by `end`, a zero
// byte must end it.
template <bool bounded = false>
[[gnu::always_inline]] inline const char* read_number(const char* p, double& value, const char* end = nullptr) {
    const auto next = [&] { return bounded && p == end ? '\0' : *p; };
    const bool negative = next() == '-';
    p += negative | (next() == '+');
    const char* const begin = p;
    std::uint64_t mantissa = 0;
    std::int64_t exponent = 0;
    for (; is_digit(next()); ++p) mantissa = 10 * mantissa + unsigned(*p - '0');
    std::int64_t digits = p - begin;
    if (next() == '.') {
        for (++p; bounded && end - p >= 8 && read_eight_digits(p, mantissa); p += 8) exponent -= 8;
        for (; is_digit(next()); ++p, --exponent) mantissa = 10 * mantissa + unsigned(*p - '0');
        digits -= exponent;
    }
    if (digits == 0) return nullptr;
    if (next() == 'e' || next() == 'E') {
        ++p;
        const bool down = next() == '-';
        if (down || next() == '+') ++p;
        if (!is_digit(next())) return nullptr;
        std::int64_t power = 0;
        for (; is_digit(next()); ++p) power = std::min<std::int64_t>(10 * power + (*p - '0'), INT32_MAX);
        exponent += down ? -power : power;
    }
    // With an exact mantissa and an exact power of ten, one operation rounds correctly (Clinger).
    const bool is_short = digits <= 19 && -22 <= exponent && exponent <= 22;
    if (is_short && mantissa <= std::uint64_t(1) << 53) {
        value = double(std::int64_t(mantissa));
        if (exponent < 0) value /= powers_of_ten[-exponent];
        if (exponent > 0) value *= powers_of_ten[exponent];
    } else if (!is_short || exponent > 0 || !divide_in_64_bits(mantissa, powers_of_ten[-exponent], value)) {
        value = round_decimal(begin, p, exponent);
    }
    // Signs come at random, so a branch here would be mispredicted half the time.
    value *= 1 - 2 * int(negative);
    return p;
}
