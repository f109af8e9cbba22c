// The three layouts of groups.h, and how each turns into quads for the kernels that serve all of them.

#include "strips.h"

static const uint8_t * own_quads(const uint8_t * block, uint8_t * buffer) {
    (void) buffer;
    return block + SCALE_BYTES;
}

static inline void write_quad(strip * four, uint8_t * quad) {
    transpose_bytes(4, four);
    memcpy(quad, four, QUAD_BYTES);
}

static const uint8_t * quads_of_bits(const uint8_t * block, uint8_t * buffer) {
    const strip   codes  = { 0x00, 0x02, 0x08, 0x0A, 0x20, 0x22, 0x28, 0x2A, 0x80, 0x82, 0x88, 0x8A, 0xA0, 0xA2, 0xA8, 0xAA };
    const strip * strips = (const strip *) (block + SCALE_BYTES);
    for (int quad = 0; quad < 8; quad++, strips += 2) {
        strip four[4] = {
            look_up_strip(codes, strips[0] & 15), look_up_strip(codes, strips[0] >> 4),
            look_up_strip(codes, strips[1] & 15), look_up_strip(codes, strips[1] >> 4),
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

static const uint8_t * quads_of_triples(const uint8_t * block, uint8_t * buffer) {
    const strip * strips = (const strip *) (block + SCALE_BYTES);
    strip fourths[33];
    _Pragma("GCC unroll 11")
    for (int j = 0; j < 11; j++) {
        const strip codes = codes_of_triple(strips, 32 + j);
        for (int place = 0; place < 3; place++) fourths[j + 11 * place] = codes << (6 - 2 * place) & 0xC0;
    }
    _Pragma("GCC unroll 8")
    for (int quad = 0; quad < 8; quad++) {
        strip four[4];
        for (int i = 0; i < 4; i++) four[i] = codes_of_triple(strips, 4 * quad + i) | fourths[4 * quad + i];
        write_quad(four, buffer + quad * QUAD_BYTES);
    }
    return buffer;
}

static size_t q2_0_row_size(int k) { return (size_t) (k / GROUP) * (Q2_0_BLOCK / PANEL_ROWS); }
static size_t q1_0_row_size(int k) { return (size_t) (k / GROUP) * (Q1_0_BLOCK / PANEL_ROWS); }
static size_t tq1_0_row_size(int k) { return (size_t) (k / GROUP) * (TQ1_0_BLOCK / PANEL_ROWS); }

const group_layout tf_q2_0_layout  = { { "q2_0", q2_0_row_size, NULL }, Q2_0_BLOCK, own_quads };
const group_layout tf_q1_0_layout  = { { "q1_0", q1_0_row_size, NULL }, Q1_0_BLOCK, quads_of_bits };
const group_layout tf_tq1_0_layout = { { "tq1_0", tq1_0_row_size, NULL }, TQ1_0_BLOCK, quads_of_triples };
