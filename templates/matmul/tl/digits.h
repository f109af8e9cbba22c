// Looking up sums of activations by nibbles of weights. A byte shuffle returns bytes, so a sum is split into
// two digits, as BASE * high + low. Both lie within 15, and eight of them add up in a byte.
//
// A `bytes` vector holds WIDTH strips, each with tables of its own, from each of JOINED streams. `row_sums` are
// the int16 sums of those streams' panels. A kernel first defines VECTOR_BYTES.
#pragma once

#include "../../common/strips.h"
#include "../../common/unrolling.h"
#include "../kernel.h"

#define BASE 31

#if VECTOR_BYTES > 16 || defined(__aarch64__)
#define UNROLLED IN_FULL
#else
#define UNROLLED  // where a look-up is itself a loop
#endif

#if VECTOR_BYTES > 16
#include <immintrin.h>

#define WIDTH 2

static inline __m256i two_strips(const void * from) { return _mm256_loadu_si256((const __m256i *) from); }

// The high nibbles of a strip, and then its low ones in their place.
static inline __m256i two_halves(const void * from) {
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *) from));
    return _mm256_sllv_epi32(twice, _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4));
}

// `first` has rows 0 to 7 of both strips, and `second` the others.
static inline void add_strips(__m256i first, __m256i second, int doubled, int32_t * sums) {
    __m256i rows = _mm256_add_epi16(_mm256_permute2x128_si256(first, second, 0x21), _mm256_blend_epi32(first, second, 0xF0));
    if (doubled) rows = _mm256_add_epi16(rows, rows);
    __m256i * to = (__m256i *) sums;
    to[0] = _mm256_add_epi32(to[0], _mm256_cvtepi16_epi32(_mm256_castsi256_si128(rows)));
    to[1] = _mm256_add_epi32(to[1], _mm256_cvtepi16_epi32(_mm256_extracti128_si256(rows, 1)));
}
#endif

#if VECTOR_BYTES == 64
#define JOINED 2

typedef __m512i bytes;
typedef struct { __m512i first, second; } row_sums;

static inline bytes join(__m256i a, __m256i b) { return _mm512_inserti64x4(_mm512_castsi256_si512(a), b, 1); }
static inline bytes read_table(const void * from) { return _mm512_broadcast_i64x4(two_strips(from)); }
static inline bytes read_strips(const uint8_t * const * w, int at) { return join(two_strips(w[0] + at), two_strips(w[1] + at)); }

static inline bytes read_halves(const uint8_t * const * w, int at, int half) {
    (void) half;
    return join(two_halves(w[0] + at), two_halves(w[1] + at));
}

static inline bytes low_nibbles(bytes w) { return _mm512_and_si512(w, _mm512_set1_epi8(15)); }
static inline bytes high_nibbles(bytes w) { return low_nibbles(_mm512_srli_epi16(w, 4)); }
static inline bytes look_up(bytes table, bytes nibbles) { return _mm512_shuffle_epi8(table, nibbles); }
static inline bytes add_bytes(bytes a, bytes b) { return _mm512_add_epi8(a, b); }

// Takes the sign that is `place` bits from the top. The places come in turn.
typedef __mmask64 sign;
static inline sign next_sign(bytes * signs, int place) { return _mm512_test_epi8_mask(*signs, _mm512_set1_epi8((char) (0x80 >> place))); }
static inline bytes with_sign(bytes digits, sign minus) { return _mm512_mask_sub_epi8(digits, minus, _mm512_setzero_si512(), digits); }

static inline row_sums add_digits(row_sums sums, bytes low, bytes high) {
    const __m512i places = _mm512_set1_epi16(BASE << 8 | 1);
    sums.first  = _mm512_add_epi16(sums.first, _mm512_maddubs_epi16(places, _mm512_unpacklo_epi8(low, high)));
    sums.second = _mm512_add_epi16(sums.second, _mm512_maddubs_epi16(places, _mm512_unpackhi_epi8(low, high)));
    return sums;
}

static inline void widen(row_sums sums, int doubled, int32_t * const * wide) {
    add_strips(_mm512_castsi512_si256(sums.first), _mm512_castsi512_si256(sums.second), doubled, wide[0]);
    add_strips(_mm512_extracti64x4_epi64(sums.first, 1), _mm512_extracti64x4_epi64(sums.second, 1), doubled, wide[1]);
}

#elif VECTOR_BYTES == 32
#define JOINED 1

typedef __m256i bytes;
typedef struct { __m256i first, second; } row_sums;

static inline bytes in_order(bytes value) {
    IN_ORDER(value);
    return value;
}

static inline bytes read_table(const void * from) { return in_order(two_strips(from)); }  // or GCC loads it for each use
static inline bytes read_strips(const uint8_t * const * w, int at) { return read_table(*w + at); }

static inline bytes read_halves(const uint8_t * const * w, int at, int half) {
    (void) half;
    return two_halves(*w + at);
}

static inline bytes low_nibbles(bytes w) { return _mm256_and_si256(w, _mm256_set1_epi8(15)); }
static inline bytes high_nibbles(bytes w) { return low_nibbles(_mm256_srli_epi16(w, 4)); }
static inline bytes look_up(bytes table, bytes nibbles) { return _mm256_shuffle_epi8(table, nibbles); }
static inline bytes add_bytes(bytes a, bytes b) { return in_order(_mm256_add_epi8(a, b)); }

// The instruction would clear a digit whose byte of signs is zero, so a set bit follows the signs as they move up.
typedef __m256i sign;
static inline sign next_sign(bytes * signs, int place) {
    if (place == 0) return _mm256_or_si256(*signs, _mm256_set1_epi8(1));
    *signs = add_bytes(*signs, *signs);
    if (place == 1) *signs = _mm256_or_si256(*signs, _mm256_set1_epi8(1));
    return *signs;
}
static inline bytes with_sign(bytes digits, sign signs) { return _mm256_sign_epi8(digits, signs); }

static inline row_sums add_digits(row_sums sums, bytes low, bytes high) {
    const __m256i places = _mm256_set1_epi16(BASE << 8 | 1);
    sums.first  = in_order(_mm256_add_epi16(sums.first, _mm256_maddubs_epi16(places, _mm256_unpacklo_epi8(low, high))));
    sums.second = in_order(_mm256_add_epi16(sums.second, _mm256_maddubs_epi16(places, _mm256_unpackhi_epi8(low, high))));
    return sums;
}

static inline void widen(row_sums sums, int doubled, int32_t * const * wide) { add_strips(sums.first, sums.second, doubled, *wide); }

#else
#define WIDTH  1
#define JOINED 1

typedef strip bytes;
typedef struct { int16_t row[PANEL_ROWS]; } row_sums;

static inline bytes read_table(const void * from) { return *(const strip *) from; }
static inline bytes read_strips(const uint8_t * const * w, int at) { return read_table(*w + at); }
static inline bytes read_halves(const uint8_t * const * w, int at, int half) { return read_strips(w, at) << 4 * half; }
static inline bytes low_nibbles(bytes w) { return w & 15; }
static inline bytes high_nibbles(bytes w) { return w >> 4; }
static inline bytes look_up(bytes table, bytes nibbles) { return look_up_strip(table, nibbles); }
static inline bytes add_bytes(bytes a, bytes b) { return a + b; }

typedef strip sign;  // 1 or -1
static inline sign next_sign(bytes * signs, int place) { return (sign) ((*signs & (uint8_t) (0x80 >> place)) != 0) | 1; }
static inline bytes with_sign(bytes digits, sign signs) { return digits * signs; }

static inline row_sums add_digits(row_sums sums, bytes low, bytes high) {
    int8_t lows[PANEL_ROWS], highs[PANEL_ROWS];
    memcpy(lows, &low, sizeof(lows));
    memcpy(highs, &high, sizeof(highs));
    _Pragma("GCC unroll 1")
    for (int row = 0; row < PANEL_ROWS; row++) sums.row[row] = (int16_t) (sums.row[row] + BASE * highs[row] + lows[row]);
    return sums;
}

static inline void widen(row_sums sums, int doubled, int32_t * const * wide) {
    int32_t * to = *wide;
    _Pragma("GCC unroll 1")
    for (int row = 0; row < PANEL_ROWS; row++) to[row] += sums.row[row] * (1 + doubled);
}
#endif

// The signs of this triple and of those that follow it in its strips, for next_sign.
static inline bytes read_signs(const uint8_t * const * w, int triple) {
    const int at = sign_strip(triple) * PANEL_ROWS;
    return triple < 32 ? read_strips(w, at) : read_halves(w, at, triple % 2);
}
