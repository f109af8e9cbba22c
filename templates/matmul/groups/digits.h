// Looking up sums of activations by nibbles of weights. A byte shuffle returns bytes, so a sum is split into
// two digits, as BASE * high + low. Both lie within 15, and eight of them add up in a byte.
//
// A `bytes` vector holds one strip, or on AVX2 two, each with tables of its own. `row_sums` are a panel's.
#pragma once

#include "strips.h"

#define BASE 31

#if defined(__AVX2__) || defined(__aarch64__)
#define UNROLLED _Pragma("GCC unroll 4")
#else
#define UNROLLED  // where a look-up is itself a loop
#endif

#if defined(__AVX2__)
#include "../../common/avx2.h"

typedef __m256i bytes;
typedef struct { __m256i first, second; } row_sums;  // rows 0 to 7 and 8 to 15, of both strips

static inline bytes read_bytes(const void * from) { return in_order(load(from)); }  // or GCC loads it for each use
static inline bytes low_nibbles(bytes w) { return _mm256_and_si256(w, _mm256_set1_epi8(15)); }
static inline bytes high_nibbles(bytes w) { return low_nibbles(_mm256_srli_epi16(w, 4)); }
static inline bytes look_up(bytes table, bytes nibbles) { return _mm256_shuffle_epi8(table, nibbles); }
static inline bytes add_bytes(bytes a, bytes b) { return in_order(_mm256_add_epi8(a, b)); }

// Negates where the high bit of `signs` is set. The instruction would clear a digit whose byte of signs is zero.
static inline bytes with_sign(bytes digits, bytes signs) {
    return _mm256_sign_epi8(digits, _mm256_or_si256(signs, _mm256_set1_epi8(1)));
}

static inline row_sums add_digits(row_sums sums, bytes low, bytes high) {
    const __m256i places = _mm256_set1_epi16(BASE << 8 | 1);
    sums.first  = _mm256_add_epi16(sums.first, _mm256_maddubs_epi16(places, _mm256_unpacklo_epi8(low, high)));
    sums.second = _mm256_add_epi16(sums.second, _mm256_maddubs_epi16(places, _mm256_unpackhi_epi8(low, high)));
    return sums;
}

// Writes sums * factor + start.
static inline void write_sums(row_sums sums, int16_t factor, int16_t start, int32_t * wide) {
    const __m256i halves[2] = { sums.first, sums.second };
    for (int i = 0; i < 2; i++) {
        __m128i rows = _mm_add_epi16(_mm256_castsi256_si128(halves[i]), _mm256_extracti128_si256(halves[i], 1));
        if (factor == 2) rows = _mm_add_epi16(rows, _mm_add_epi16(rows, _mm_set1_epi16(start)));
        store(wide + 8 * i, _mm256_cvtepi16_epi32(rows));
    }
}

#else
typedef strip bytes;
typedef struct { int16_t row[PANEL_ROWS]; } row_sums;

static inline bytes read_bytes(const void * from) { return *(const strip *) from; }
static inline bytes low_nibbles(bytes w) { return w & 15; }
static inline bytes high_nibbles(bytes w) { return w >> 4; }
static inline bytes look_up(bytes table, bytes nibbles) { return look_up_strip(table, nibbles); }
static inline bytes add_bytes(bytes a, bytes b) { return a + b; }

static inline bytes with_sign(bytes digits, bytes signs) { return digits * ((bytes) ((signed_strip) signs < 0) | 1); }

static inline row_sums add_digits(row_sums sums, bytes low, bytes high) {
    int8_t lows[PANEL_ROWS], highs[PANEL_ROWS];
    memcpy(lows, &low, sizeof(lows));
    memcpy(highs, &high, sizeof(highs));
    _Pragma("GCC unroll 1")
    for (int row = 0; row < PANEL_ROWS; row++) sums.row[row] = (int16_t) (sums.row[row] + BASE * highs[row] + lows[row]);
    return sums;
}

static inline void write_sums(row_sums sums, int16_t factor, int16_t start, int32_t * wide) {
    _Pragma("GCC unroll 1")
    for (int row = 0; row < PANEL_ROWS; row++) wide[row] = (int16_t) (sums.row[row] * factor + start);
}
#endif
