// Building the tables of digits.h from one block of a token's activations, WIDTH tables at a time.
#pragma once

#include "digits.h"

// Entry i of a table is the sum, over some places, of weights[place][i] times the activation in columns[place].
typedef struct {
    int places;
    int halved;  // and rounded up
    signed_strip weights[4];
} table_kind;

#if WIDTH == 2
// The instruction multiplies unsigned bytes by signed ones, so activations are kept with 128 added.
#define RAISED_BY 128

// Two places of each table, in all the lanes of its half.
static EXPANDED __m256i two_places(const uint8_t * x, int (*columns)[4], int first, int second) {
    const int     at   = columns[0][first] / 4 * 4;
    const __m128i low  = _mm_set1_epi16((short) ((columns[0][first] - at) | (columns[0][second] - at) << 8));
    const __m128i high = _mm_set1_epi16((short) ((columns[1][first] - at) | (columns[1][second] - at) << 8));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *) (x + at))), _mm256_set_m128i(high, low));
}

static EXPANDED void write_tables(table_kind kind, const uint8_t * x, int (*columns)[4], int8_t * lows, int8_t * highs) {
    __m256i low[2], high[2];
    for (int half = 0; half < 2; half++) {
        __m256i sums = _mm256_set1_epi16((short) kind.halved);
        for (int place = 0; place < kind.places; place += 2) {
            const signed_strip a = kind.weights[place], b = kind.weights[place + 1];
            const signed_strip pairs = half ? SHUFFLE(signed_strip, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                                            : SHUFFLE(signed_strip, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            const __m256i weights = _mm256_broadcastsi128_si256((__m128i) pairs);
            const __m256i both    = two_places(x, columns, place, smaller(place + 1, kind.places - 1));
            sums = _mm256_sub_epi16(sums, _mm256_maddubs_epi16(_mm256_set1_epi8((char) RAISED_BY), weights));
            sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(both, weights));
        }
        if (kind.halved) sums = _mm256_srai_epi16(sums, 1);
        high[half] = _mm256_mulhrs_epi16(sums, _mm256_set1_epi16(32768 / BASE));
        low[half]  = _mm256_sub_epi16(sums, _mm256_mullo_epi16(high[half], _mm256_set1_epi16(BASE)));
    }
    _mm256_storeu_si256((__m256i *) lows, _mm256_packs_epi16(low[0], low[1]));
    _mm256_storeu_si256((__m256i *) highs, _mm256_packs_epi16(high[0], high[1]));
}

#else
#define RAISED_BY 0

static EXPANDED void write_tables(table_kind kind, const uint8_t * x, int (*columns)[4], int8_t * restrict lows, int8_t * restrict highs) {
    typedef int16_t table __attribute__((vector_size(32)));
    table sums = (table){ 0 } + (int16_t) kind.halved;
    for (int place = 0; place < kind.places; place++) {
        sums += __builtin_convertvector(kind.weights[place], table) * (int16_t) (int8_t) x[columns[0][place]];
    }
    sums >>= kind.halved;
    _Pragma("GCC unroll 1")
    for (int i = 0; i < 16; i++) {
        // Made positive, and divided by BASE through a multiplication, which is exact below 2000.
        const uint16_t raised = (uint16_t) (sums[i] + 16 * BASE + BASE / 2), digit = (uint16_t) (raised * 2115u >> 16);
        lows[i]  = (int8_t) ((uint16_t) (raised - BASE * digit) - BASE / 2);
        highs[i] = (int8_t) (digit - 16);
    }
}
#endif
