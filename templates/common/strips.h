// Vectors of 16 bytes, for moving weights between rows, strips and quads.
#pragma once

#include "arithmetic.h"

typedef uint8_t strip        __attribute__((vector_size(16), aligned(1)));
typedef int8_t  signed_strip __attribute__((vector_size(16)));

// Transposes [count][16] bytes into [16][count], by log2(count) perfect shuffles.
static EXPANDED void transpose_bytes(int count, strip * v) {
    _Pragma("GCC unroll 4")
    for (int done = 1; done < count; done *= 2) {
        strip next[16];
        for (int i = 0; i < count / 2; i++) {
            const strip a = v[i], b = v[count / 2 + i];
            next[2 * i]     = SHUFFLE(strip, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            next[2 * i + 1] = SHUFFLE(strip, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        for (int i = 0; i < count; i++) v[i] = next[i];
    }
}

static inline void transpose_words(four_words * v) {
    for (int round = 0; round < 2; round++) {
        const four_words a = v[0], b = v[1], c = v[2], d = v[3];
        v[0] = SHUFFLE(four_words, a, c, 0, 4, 1, 5);
        v[1] = SHUFFLE(four_words, a, c, 2, 6, 3, 7);
        v[2] = SHUFFLE(four_words, b, d, 0, 4, 1, 5);
        v[3] = SHUFFLE(four_words, b, d, 2, 6, 3, 7);
    }
}

// Each nibble is replaced by that entry of the table.
static inline strip look_up_strip(strip table, strip nibbles) {
#if defined(__AVX2__)
    return (strip) _mm_shuffle_epi8((__m128i) table, (__m128i) nibbles);
#elif defined(__aarch64__)
    return (strip) vqtbl1q_u8((uint8x16_t) table, (uint8x16_t) nibbles);
#else
    strip found = { 0 };
    for (int i = 0; i < 16; i++) found[i] = table[nibbles[i] & 15];
    return found;
#endif
}
