"""The C includes and inline functions that kernels list in their `support`.

Each is a tuple of texts that starts with whatever it needs itself. `SDK_CODE` keeps a function with
the model's other code where the compiler does not inline it.
"""

import math

import numpy as np

from sdk.c.syntax import c_literal

_FLT_MAX = float(np.finfo(np.float32).max)

MATH_H = ("#include <math.h>",)
STRING_H = ("#include <string.h>",)

CLAMP = (
    """\
SDK_CODE(clamp)
static inline int32_t clamp(int32_t x, int32_t low, int32_t high)
{
    return x < low ? low : x > high ? high : x;
}""",
)

HIGH_MULTIPLY = (
    """\
/* a * b / 2^31, with ties rounded up. The two must not both be INT32_MIN. */
SDK_CODE(high_multiply)
static inline int32_t high_multiply(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}""",
)

ROUNDING_SHIFT = (
    """\
/* x / 2^bits, with ties rounded away from zero, for bits up to 31. */
SDK_CODE(rounding_shift)
static inline int32_t rounding_shift(int32_t x, int32_t bits)
{
    const int32_t mask = (int32_t)((1u << bits) - 1u);
    return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0));
}""",
)

RESCALE = (
    *HIGH_MULTIPLY,
    *ROUNDING_SHIFT,
    """\
/* x * multiplier * 2^(shift - 31), rounded twice as TensorFlow Lite does. */
SDK_CODE(rescale)
static inline int32_t rescale(int32_t x, int32_t multiplier, int32_t shift)
{
    if (shift > 0) {
        return high_multiply((int32_t)((uint32_t)x << shift), multiplier);
    }
    return rounding_shift(high_multiply(x, multiplier), -shift);
}""",
)

RESCALE_WIDE = (
    """\
/* x * multiplier * 2^(shift - 15), for a 15-bit multiplier, rounded once. */
SDK_CODE(rescale_wide)
static inline int32_t rescale_wide(int64_t x, int32_t multiplier, int32_t shift)
{
    const uint64_t product = (uint64_t)x * (uint64_t)multiplier + ((uint64_t)1 << (14 - shift));
    return (int32_t)((int64_t)product >> (15 - shift));
}""",
)

QUANTIZE = (
    """\
/* Rounds x with ties away from zero, and clamps it. NaN becomes `low`. */
SDK_CODE(round_within)
static inline int32_t round_within(float x, int32_t low, int32_t high)
{
    if (!(x > (float)low)) {
        return low;
    }
    if (x >= (float)high) {
        return high;
    }
    const int32_t whole = (int32_t)x;
    return whole + (int32_t)(2.0f * (x - (float)whole));
}""",
)

RECIPROCAL = (
    *HIGH_MULTIPLY,
    """\
/* 1 / (1 + x) for a fraction x, both with 31 fraction bits: three Newton steps from a straight line. */
SDK_CODE(one_over_one_plus)
static inline int32_t one_over_one_plus(int32_t x)
{
    const int32_t half_denominator = (int32_t)(((uint32_t)x | 0x80000000u) >> 1);
    int32_t estimate = 1515870810 + high_multiply(half_denominator, -1010580540);
    for (int32_t step = 0; step < 3; step++) {
        estimate += 4 * high_multiply(estimate, (1 << 29) - high_multiply(half_denominator, estimate));
    }
    return estimate >= (1 << 30) ? INT32_MAX : 2 * estimate;
}""",
)

LEADING_ZEROS = (
    """\
SDK_CODE(leading_zeros)
static inline int32_t leading_zeros(uint32_t x)
{
#ifdef SDK_LEADING_ZEROS
    return x ? SDK_LEADING_ZEROS(x) : 32;
#else
    int32_t zeros = 32;
    for (; x; x >>= 1) {
        zeros--;
    }
    return zeros;
#endif
}""",
)

INTEGER_POWER = (
    """\
/* Raises base to a power. The result wraps, and a negative exponent counts as 0. */
SDK_CODE(integer_power)
static inline int32_t integer_power(int32_t base, int32_t exponent)
{
    uint32_t power = 1;
    for (uint32_t factor = (uint32_t)base; exponent > 0; exponent >>= 1, factor *= factor) {
        power *= exponent & 1 ? factor : 1u;
    }
    return (int32_t)power;
}""",
)

ROUNDED = (
    """\
/* Keeps the compiler from merging a product with the sum that follows, which would round differently. */
SDK_CODE(rounded)
static inline float rounded(float x)
{
    volatile float stored = x;
    return stored;
}""",
)

SATURATED = (
    """\
/* Turns an infinity into the largest finite float of its sign, whose bits are one less. NaN stays. */
SDK_CODE(saturated)
static inline float saturated(float x)
{
    union { float real; uint32_t bits; } number;
    number.real = x;
    if (number.bits << 1 == 0xFF000000u) {
        number.bits--;
    }
    return number.real;
}""",
)

ROUNDED_SQUARE_ROOT = (
    *LEADING_ZEROS,
    """\
/* The nearest integer to the root. That of a 32-bit number stays within 16 bits. */
SDK_CODE(rounded_square_root)
static inline uint32_t rounded_square_root(uint64_t x)
{
    const uint32_t upper = (uint32_t)(x >> 32), largest = upper ? UINT32_MAX : UINT16_MAX;
    const int32_t shift = (leading_zeros(upper ? upper : (uint32_t)x | 1u) + (upper ? 0 : 32)) >> 1;
    const uint64_t scaled = (x ? x : 1u) << 2 * shift;
    const uint32_t top = (uint32_t)(scaled >> 32);
    /* A tangent and two of Newton's steps give the root of the top word, or one more. */
    uint32_t high = 23170u + top / 92682u;
    high = (high + top / high) >> 1;
    high = (high + top / high) >> 1;
    high -= high > top / high;
    /* One division gives the lower 16 bits, or one more. */
    const uint32_t low = ((top - high * high) << 15 | (uint32_t)scaled >> 17) / high;
    uint32_t root = ((high << 16) + low - (low >> 16)) >> shift;
    root -= (uint64_t)root * root > x;
    return root + (root < largest && x - (uint64_t)root * root > root);
}""",
)

RESCALE_DOWN = (
    """\
/* rescale(x, multiplier, -bits) for a positive multiplier and bits: one sum does both roundings. */
SDK_CODE(rescale_down)
static inline int32_t rescale_down(int32_t x, int32_t multiplier, int32_t bits)
{
    const int64_t halves = ((int64_t)1 << (30 + bits)) + (x < 0 ? -(1 << 30) : 1 << 30);
    return (int32_t)(((int64_t)x * multiplier + halves) >> 32) >> (bits - 1);
}""",
)


def is_saturation(low: float, high: float, dtype: str) -> bool:
    """Return whether the limits end at FLT_MAX, so that `clamped` needs SATURATED for them."""
    return dtype == "float32" and high == _FLT_MAX and math.isfinite(low)


def clamped(name: str, low: float, high: float, dtype: str) -> str:
    """Return C for the variable `name`, of type `dtype`, within the limits that are finite."""
    result = name
    if is_saturation(low, high, dtype):  # One test of the bits is quicker than comparing floats.
        result, low, high = f"saturated({name})", -math.inf if low == -_FLT_MAX else low, math.inf
    for limit, beyond in ((high, ">"), (low, "<")):
        if math.isfinite(limit):
            result = f"{name} {beyond} {c_literal(limit, dtype)} ? {c_literal(limit, dtype)} : {result}"
    return result
