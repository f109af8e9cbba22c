// From a panel's rows, as a file has them, into the codes of layouts.h.
#pragma once

#include "../common/strips.h"
#include "layouts.h"

// The same place in each row of a panel.
typedef const uint8_t * const panel[PANEL_ROWS];

// 16 bytes of each row become four quads.
static inline void copy_quads(panel rows, int at, uint8_t * quads) {
    for (int row = 0; row < PANEL_ROWS; row += 4) {
        four_words four[4];
        for (int i = 0; i < 4; i++) four[i] = *(const four_words *) (rows[row + i] + at);
        transpose_words(four);
        for (int i = 0; i < 4; i++) *(four_words *) (quads + i * QUAD_BYTES + 4 * row) = four[i];
    }
}

// 16 bytes of each row become 16 strips.
static inline void copy_strips(panel rows, int at, strip * strips) {
    strip bytes[PANEL_ROWS];
    for (int row = 0; row < PANEL_ROWS; row++) bytes[row] = *(const strip *) (rows[row] + at);
    transpose_bytes(PANEL_ROWS, bytes);
    memcpy(strips, bytes, sizeof(bytes));
}

// Takes a strip of -1, 0 and 1 for each column.
static inline void write_triples(const signed_strip * weights, uint8_t * codes) {
    strip strips[TRIPLES_SIZE / PANEL_ROWS] = { { 0 } };
    _Pragma("GCC unroll 40")
    for (int triple = 0; triple < TRIPLES; triple++) {
        signed_strip value = { 0 };
        for (int place = 2; place >= 0; place--) value += value + value + weights[triple_column(triple, place)];
        const signed_strip negative = (signed_strip) (value < 0);
        strips[triple_strip(triple)] |= (strip) ((value ^ negative) - negative) << triple_nibble(triple) * 4;
        strips[sign_strip(triple)] |= (strip) negative & (uint8_t) sign_bit(triple);
    }
    for (int i = 0; i < 8; i++) strips[TRIPLES / 2 + i / 4] |= (strip) (weights[3 * TRIPLES + i] + 1) << i % 4 * 2;
    memcpy(codes, strips, sizeof(strips));
}
