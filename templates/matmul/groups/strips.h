// Vectors of 16 bytes, for moving weights between rows, strips and quads, and a block's scales.
#pragma once

#include "groups.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

typedef uint8_t  strip        __attribute__((vector_size(16), aligned(1)));
typedef int8_t   signed_strip __attribute__((vector_size(16)));
typedef uint32_t four_words   __attribute__((vector_size(16), aligned(1)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, (type){ __VA_ARGS__ })
#endif

// Transposes [count][16] bytes into [16][count], by log2(count) perfect shuffles.
static inline __attribute__((always_inline)) void transpose_bytes(int count, strip * v) {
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

static inline void read_scales(const uint8_t * restrict block, float * restrict scales) {
#if defined(__F16C__)
    for (int row = 0; row < PANEL_ROWS; row += 8) {
        _mm256_storeu_ps(scales + row, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *) (block + 2 * row))));
    }
#elif defined(__aarch64__)
    __fp16 halves[PANEL_ROWS];
    memcpy(halves, block, sizeof(halves));
    for (int row = 0; row < PANEL_ROWS; row++) scales[row] = halves[row];
#else
    // A finite F16 in a float's places is 2^112 times too small.
    uint16_t halves[PANEL_ROWS];
    uint32_t bits[PANEL_ROWS];
    memcpy(halves, block, sizeof(halves));
    for (int row = 0; row < PANEL_ROWS; row++) bits[row] = (halves[row] & 0x8000u) << 16 | (halves[row] & 0x7FFFu) << 13;
    memcpy(scales, bits, sizeof(bits));
    for (int row = 0; row < PANEL_ROWS; row++) scales[row] *= 0x1p112f;
#endif
}
