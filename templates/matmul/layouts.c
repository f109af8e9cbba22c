// The layouts of layouts.h, and how each turns into quads or base 3 for the kernels that serve all of them.

#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#include "tl/digits.h"

#define FOUR (4 / WIDTH)  // vectors in four strips, or in a quad

#if WIDTH == 2
static inline bytes spread(strip table) { return _mm256_broadcastsi128_si256((__m128i) table); }

static inline bytes transpose_fours(bytes v) { return look_up(v, spread((strip){ 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15 })); }

static inline void to_quad(bytes * four) {
    const __m256i order = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
    const bytes   a = _mm256_permutevar8x32_epi32(four[0], order), b = _mm256_permutevar8x32_epi32(four[1], order);
    four[0] = transpose_fours(_mm256_unpacklo_epi64(a, b));
    four[1] = transpose_fours(_mm256_unpackhi_epi64(a, b));
}

static inline void to_strips(bytes * four) {
    const __m256i order = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
    const bytes   a = transpose_fours(four[0]), b = transpose_fours(four[1]);
    four[0] = _mm256_permutevar8x32_epi32(_mm256_unpacklo_epi64(a, b), order);
    four[1] = _mm256_permutevar8x32_epi32(_mm256_unpackhi_epi64(a, b), order);
}
#else
static inline bytes spread(strip table) { return table; }
static inline void to_quad(bytes * four) { transpose_bytes(4, four); }

static inline void to_strips(bytes * four) {
    transpose_bytes(4, four);
    transpose_bytes(4, four);
}
#endif

static inline void read_four(const uint8_t * codes, int quad, bytes * four) {
    for (int i = 0; i < FOUR; i++) four[i] = read_strips(&codes, quad * QUAD_BYTES + i * VECTOR_BYTES);
}

static inline void write_four(const bytes * four, uint8_t * to) {
    for (int i = 0; i < FOUR; i++) memcpy(to + i * VECTOR_BYTES, four + i, VECTOR_BYTES);
}

static inline bytes in_base_3(bytes codes) {
    const strip low = { 0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8 };
    return add_bytes(look_up(spread(low), low_nibbles(codes)), look_up(spread(low * 9), high_nibbles(codes)));
}

static inline const uint8_t * quads_from_quads(const uint8_t * codes, uint8_t * buffer) {
    (void) buffer;
    return codes;
}

static inline const uint8_t * quads_from_pairs(const uint8_t * codes, uint8_t * buffer) {
    for (int quad = 0; quad < 8; quad++) {
        bytes four[FOUR];
        read_four(codes, quad, four);
        to_quad(four);
        write_four(four, buffer + quad * QUAD_BYTES);
    }
    return buffer;
}

static inline const uint8_t * quads_from_bits(const uint8_t * codes, uint8_t * buffer) {
    const strip   doubled = { 0x00, 0x02, 0x08, 0x0A, 0x20, 0x22, 0x28, 0x2A, 0x80, 0x82, 0x88, 0x8A, 0xA0, 0xA2, 0xA8, 0xAA };
    const strip * strips  = (const strip *) codes;
    for (int quad = 0; quad < 8; quad++, strips += 2) {
        strip four[4] = {
            look_up_strip(doubled, strips[0] & 15), look_up_strip(doubled, strips[0] >> 4),
            look_up_strip(doubled, strips[1] & 15), look_up_strip(doubled, strips[1] >> 4),
        };
        transpose_bytes(4, four);
        memcpy(buffer + quad * QUAD_BYTES, four, QUAD_BYTES);
    }
    return buffer;
}

static inline void base_3_from_two_bits(int in_quads, const uint8_t * codes, uint8_t * to, const size_t * places) {
    for (int quad = 0; quad < 8; quad++) {
        bytes four[FOUR];
        read_four(codes, quad, four);
        if (in_quads) to_strips(four);
        for (int i = 0; i < FOUR; i++) four[i] = in_base_3(four[i]);
        write_four(four, to + places[quad]);
    }
}

// Gives the six strips that one run of eight triples covers, whose bytes are four codes in base 3 or 4.
// A code is its weight + 1, so a byte is that of four zeros plus a signed part from each of two triples.
static EXPANDED void read_six(int base, const uint8_t * codes, int run, bytes * signs, bytes * six) {
    const strip   a = (strip) (signed_strip){ FIRST_WEIGHTS }, b = (strip) (signed_strip){ SECOND_WEIGHTS }, c = { THIRD_WEIGHTS };
    const uint8_t unit = (uint8_t) base, cube = (uint8_t) (base * base * base);
    const strip   threes = a + (b + c * unit) * unit, fourths[3] = { a * cube, b * cube, c * cube };
    const strip   zeros  = (strip){ 0 } + (uint8_t) (1 + base + base * base + cube);
    for (int half = 0; half < 2; half += WIDTH) {
        if (run % 2 == 0) signs[half] = read_signs(&codes, 8 * run + half);
        const bytes first = read_strips(&codes, (4 * run + half) * PANEL_ROWS), second = read_strips(&codes, (4 * run + 2 + half) * PANEL_ROWS);
        const bytes shared = low_nibbles(first), own[3] = { high_nibbles(first), low_nibbles(second), high_nibbles(second) };
        const sign  shared_sign = next_sign(signs + half, run % 2 * 4);
        _Pragma("GCC unroll 3")
        for (int i = 0; i < 3; i++) {
            const bytes three  = with_sign(base == 3 ? own[i] : look_up(spread(threes), own[i]), next_sign(signs + half, run % 2 * 4 + 1 + i));
            const bytes fourth = with_sign(look_up(spread(fourths[i]), shared), shared_sign);
            six[(2 * i + half) / WIDTH] = add_bytes(add_bytes(three, spread(zeros)), fourth);
        }
    }
}

// In base 4 it writes quads, and in base 3 strips.
static EXPANDED void decode_triples(int base, const uint8_t * codes, uint8_t * to, const size_t * places) {
    bytes strips[32 / WIDTH], signs[2];
    int   read = 0;
    _Pragma("GCC unroll 8")
    for (int quad = 0; quad < 8; quad++) {
        if (quad % 3 < 2 && quad < 7) read_six(base, codes, read / 6, signs, strips + read / WIDTH), read += 6;
        for (int at = 0; quad == 7 && at < 2; at += WIDTH) {
            const bytes pairs = read_strips(&codes, (TRIPLES / 2 + at) * PANEL_ROWS);
            strips[(read + at) / WIDTH] = base == 3 ? in_base_3(pairs) : pairs;
        }
        if (base == 4) to_quad(strips + quad * FOUR);
        write_four(strips + quad * FOUR, to + (base == 3 ? places[quad] : (size_t) quad * QUAD_BYTES));
    }
}

static const uint8_t * quads_from_triples(const uint8_t * codes, uint8_t * buffer) {
    decode_triples(4, codes, buffer, NULL);
    return buffer;
}

static void base_3_from_quads(const uint8_t * codes, uint8_t * to, const size_t * places) { base_3_from_two_bits(1, codes, to, places); }
static void base_3_from_pairs(const uint8_t * codes, uint8_t * to, const size_t * places) { base_3_from_two_bits(0, codes, to, places); }
static void base_3_from_triples(const uint8_t * codes, uint8_t * to, const size_t * places) { decode_triples(3, codes, to, places); }

#define LAYOUT(name, scales_size, codes_size, quads, base_3, pack)                                                          \
    static size_t name##_row_size(int k) { return (size_t) steps(k, BLOCK) * ((scales_size + codes_size) / PANEL_ROWS); }   \
    static const uint8_t * name##_quads(const uint8_t * block, uint8_t * buffer) {                                          \
        return quads(block + scales_size, buffer);                                                                          \
    }                                                                                                                       \
    const block_layout tf_##name##_layout = { { #name, name##_row_size, pack }, scales_size + codes_size, name##_quads, base_3 }

LAYOUT(i2_s,  0,           QUADS_SIZE,   quads_from_quads,   base_3_from_quads,   tf_pack_i2_s);
LAYOUT(tl1,   0,           PAIRS_SIZE,   quads_from_pairs,   base_3_from_pairs,   tf_pack_tl1);
LAYOUT(tl2,   0,           TRIPLES_SIZE, quads_from_triples, base_3_from_triples, tf_pack_tl2);
LAYOUT(q2_0,  SCALES_SIZE, QUADS_SIZE,   quads_from_quads,   base_3_from_quads,   NULL);
LAYOUT(tq1_0, SCALES_SIZE, TRIPLES_SIZE, quads_from_triples, base_3_from_triples, NULL);
LAYOUT(q1_0,  SCALES_SIZE, BITS_SIZE,    quads_from_bits,    NULL,                NULL);

const block_layout tf_twos_layout = { { TF_LAYOUT_WITH_TWOS, q2_0_row_size, NULL }, SCALES_SIZE + QUADS_SIZE, q2_0_quads, NULL };
