// Floats in the widest vectors that the compiler was given.
#pragma once

#include "common.h"

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

typedef float    floats      __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t  ints        __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t words       __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float    four_floats __attribute__((vector_size(16), aligned(4)));
typedef uint32_t four_words  __attribute__((vector_size(16), aligned(1)));

static inline floats floats_at(const float * from) { return *(const floats *) from; }
static inline floats each(float value) { return value - (floats){ 0 }; }
static inline floats where(ints chosen, floats a, floats b) { return (floats) (((ints) a & chosen) | ((ints) b & ~chosen)); }

// e^x is 2^n * e^r. Adding this to x / ln 2 leaves n in the low bits, and ln 2 has two parts to keep r exact.
#define ROUNDER  12582912.0f
#define LOG2_E   1.44269504f
#define LN2_HIGH 0.693359375f
#define LN2_LOW  (-2.12194440e-4f)

// Defines e^x for x < 88, within 3e-7 relative. Below -87, and at minus infinity, it is exactly 0.
#define EXPONENTIAL(name, multiply_add)                                                                  \
    static inline floats name(floats x) {                                                                \
        const floats shifted = multiply_add(x, each(LOG2_E), each(ROUNDER)), n = shifted - ROUNDER;      \
        const floats r = multiply_add(n, each(-LN2_LOW), multiply_add(n, each(-LN2_HIGH), x));           \
        floats series = multiply_add(each(1.0f / 720), r, each(1.0f / 120));                             \
        series = multiply_add(multiply_add(series, r, each(1.0f / 24)), r, each(1.0f / 6));              \
        series = multiply_add(multiply_add(series, r, each(0.5f)), r, each(1.0f));                       \
        series = multiply_add(series, r, each(1.0f));                                                    \
        return (floats) ((ints) ((words) series + ((words) shifted << 23)) & ~(x < -87.0f));             \
    }
