// The layouts of layouts.h, and how each turns into quads for the kernels that serve all of them.

#include "packing.h"

static inline void write_quad(strip * four, uint8_t * quad) {
    transpose_bytes(4, four);
    memcpy(quad, four, QUAD_BYTES);
}

static inline const uint8_t * from_quads(const uint8_t * codes, uint8_t * buffer) {
    (void) buffer;
    return codes;
}

static inline const uint8_t * from_pairs(const uint8_t * codes, uint8_t * buffer) {
    const strip * strips = (const strip *) codes;
    for (int quad = 0; quad < 8; quad++, strips += 4) {
        strip four[4] = { strips[0], strips[1], strips[2], strips[3] };
        write_quad(four, buffer + quad * QUAD_BYTES);
    }
    return buffer;
}

static inline const uint8_t * from_bits(const uint8_t * codes, uint8_t * buffer) {
    const strip   spread = { 0x00, 0x02, 0x08, 0x0A, 0x20, 0x22, 0x28, 0x2A, 0x80, 0x82, 0x88, 0x8A, 0xA0, 0xA2, 0xA8, 0xAA };
    const strip * strips = (const strip *) codes;
    for (int quad = 0; quad < 8; quad++, strips += 2) {
        strip four[4] = {
            look_up_strip(spread, strips[0] & 15), look_up_strip(spread, strips[0] >> 4),
            look_up_strip(spread, strips[1] & 15), look_up_strip(spread, strips[1] >> 4),
        };
        write_quad(four, buffer + quad * QUAD_BYTES);
    }
    return buffer;
}

// A triple's three codes, from the low bits up.
static inline strip codes_of_triple(const strip * strips, int triple) {
    const strip positive = { 0x15, 0x25, 0x09, 0x19, 0x29, 0x02, 0x12, 0x22, 0x06, 0x16, 0x26, 0x0A, 0x1A, 0x2A };
    const strip codes    = look_up_strip(positive, strips[triple / 2] >> triple % 2 * 4 & 15);
    const strip negative = (strip) ((strips[sign_strip(triple)] & (uint8_t) sign_bit(triple)) != 0);
    return (codes ^ negative) + (negative & 0x2B);  // 0x2A - codes
}

static const uint8_t * from_triples(const uint8_t * codes, uint8_t * buffer) {
    const strip * strips = (const strip *) codes;
    strip fourths[30];
    _Pragma("GCC unroll 10")
    for (int j = 0; j < 10; j++) {
        const strip three = codes_of_triple(strips, 30 + j);
        for (int place = 0; place < 3; place++) fourths[j + 10 * place] = three << (6 - 2 * place) & 0xC0;
    }
    _Pragma("GCC unroll 8")
    for (int quad = 0; quad < 8; quad++) {
        strip four[4];
        for (int j = 4 * quad; j < 4 * quad + 4; j++) four[j % 4] = j < 30 ? codes_of_triple(strips, j) | fourths[j] : strips[j - 10];
        write_quad(four, buffer + quad * QUAD_BYTES);
    }
    return buffer;
}

#define LAYOUT(name, scales_size, codes_size, from_codes, pack)                                                             \
    static size_t name##_row_size(int k) { return (size_t) steps(k, BLOCK) * ((scales_size + codes_size) / PANEL_ROWS); }   \
    static const uint8_t * name##_quads(const uint8_t * block, uint8_t * buffer) {                                          \
        return from_codes(block + scales_size, buffer);                                                                     \
    }                                                                                                                       \
    const block_layout tf_##name##_layout = { { #name, name##_row_size, pack }, scales_size + codes_size, name##_quads }

LAYOUT(i2_s,  0,           QUADS_SIZE,   from_quads,   tf_pack_i2_s);
LAYOUT(tl1,   0,           PAIRS_SIZE,   from_pairs,   tf_pack_tl1);
LAYOUT(tl2,   0,           TRIPLES_SIZE, from_triples, tf_pack_tl2);
LAYOUT(q2_0,  SCALES_SIZE, QUADS_SIZE,   from_quads,   NULL);
LAYOUT(tq1_0, SCALES_SIZE, TRIPLES_SIZE, from_triples, NULL);
LAYOUT(q1_0,  SCALES_SIZE, BITS_SIZE,    from_bits,    NULL);

const block_layout tf_twos_layout = { { TF_LAYOUT_WITH_TWOS, q2_0_row_size, NULL }, SCALES_SIZE + QUADS_SIZE, q2_0_quads };
