// The arithmetic of attention, the head and the delta net. It uses what the CPU has, so its last bits differ
// from one instruction set to another.
#pragma once

#include "floats.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// a * b + c
static inline floats fused(floats a, floats b, floats c) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__) && defined(__FMA__)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__) && LANES == 4
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

static inline floats highest(floats a, floats b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return where(a > b, a, b);
#endif
}

EXPONENTIAL(exponential, fused)

typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2)));

static inline words widen_halves(const void * from) {
#if defined(__AVX512F__)  // GCC would widen each half of the vector by itself
    return (words) _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *) from));
#elif defined(__AVX2__)
    return (words) _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *) from));
#else
    halves given;
    memcpy(&given, from, sizeof(given));
    return __builtin_convertvector(given, words);
#endif
}

static inline words widen_bytes(const void * from) {
#if defined(__AVX512F__)
    return (words) _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *) from));
#elif defined(__AVX2__)
    return (words) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *) from));
#else
    uint8_t __attribute__((vector_size(LANES))) given;
    memcpy(&given, from, sizeof(given));
    return __builtin_convertvector(given, words);
#endif
}

static inline floats from_bf16(const void * from) { return (floats) (widen_halves(from) << 16); }

static inline floats from_f16(const void * from) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *) from));
#elif defined(__AVX2__) && defined(__F16C__)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *) from));
#elif defined(__aarch64__) && LANES == 4
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
#else
    // In a float's places, a finite F16 is 2^112 times too small.
    const words bits = widen_halves(from), not_finite = (words) ((bits & 0x7C00) == 0x7C00) & 0x7F800000;
    return (floats) ((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | not_finite) * 0x1p112f;
#endif
}

static inline floats from_int8(const void * from) {
#if defined(__AVX512F__)
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *) from)));
#elif defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *) from)));
#else
    int8_t __attribute__((vector_size(LANES))) given;
    memcpy(&given, from, sizeof(given));
    return __builtin_convertvector(__builtin_convertvector(given, ints), floats);
#endif
}

static inline float one_f16(const void * from) {
    uint16_t half;
    memcpy(&half, from, sizeof(half));
#if defined(__AVX2__) && defined(__F16C__)
    return _cvtsh_ss(half);
#else
    const halves all = (halves){ 0 } + half;
    return from_f16(&all)[0];
#endif
}

// Within each 16 bytes, the even or the odd lanes of a, and then of b.
#if LANES == 16
static inline floats evens(floats a, floats b) { return SHUFFLE(ints, a, b, 0, 2, 16, 18, 4, 6, 20, 22, 8, 10, 24, 26, 12, 14, 28, 30); }
static inline floats odds(floats a, floats b) { return SHUFFLE(ints, a, b, 1, 3, 17, 19, 5, 7, 21, 23, 9, 11, 25, 27, 13, 15, 29, 31); }
#elif LANES == 8
static inline floats evens(floats a, floats b) { return SHUFFLE(ints, a, b, 0, 2, 8, 10, 4, 6, 12, 14); }
static inline floats odds(floats a, floats b) { return SHUFFLE(ints, a, b, 1, 3, 9, 11, 5, 7, 13, 15); }
#else
static inline floats evens(floats a, floats b) { return SHUFFLE(ints, a, b, 0, 2, 4, 6); }
static inline floats odds(floats a, floats b) { return SHUFFLE(ints, a, b, 1, 3, 5, 7); }
#endif

static inline floats add_neighbours(floats a, floats b) { return evens(a, b) + odds(a, b); }

// The sums of four vectors' lanes, each in the same order. Together they take few more shuffles than one.
static inline four_floats totals_of(floats a, floats b, floats c, floats d) {
    const floats all = add_neighbours(add_neighbours(a, b), add_neighbours(c, d));
#if LANES == 16
    const floats half = all + SHUFFLE(ints, all, all, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7);
    const floats sums = half + SHUFFLE(ints, half, half, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11);
#elif LANES == 8
    const floats sums = all + SHUFFLE(ints, all, all, 4, 5, 6, 7, 0, 1, 2, 3);
#else
    const floats sums = all;
#endif
    four_floats first;
    memcpy(&first, &sums, sizeof(first));
    return first;
}

static inline float total_of(floats a) { return totals_of(a, a, a, a)[0]; }

static inline float highest_of(floats a) {
#if LANES == 16
    a = highest(a, SHUFFLE(ints, a, a, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
    a = highest(a, SHUFFLE(ints, a, a, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11));
#elif LANES == 8
    a = highest(a, SHUFFLE(ints, a, a, 4, 5, 6, 7, 0, 1, 2, 3));
#endif
    const float low = a[0] > a[1] ? a[0] : a[1], high = a[2] > a[3] ? a[2] : a[3];
    return low > high ? low : high;
}
