// Packed weights. A panel is 16 rows, and a block is 128 columns of a panel.
//
//   band:     | columns 0 to 127: 4 blocks | columns 128 to 255: 4 blocks | ... |       64 rows
//
// A block holds its weights in one of four codes. Where each group has a scale, 16 F16 scales come first.
//
//   quads:    | quad 0 | ... | quad 7 |                            i2_s and q2_0
//   pairs:    | 32 strips |                                        tl1
//   triples:  | 20 strips | 2 strips of pairs | 5 of signs |       tl2 and tq1_0
//   bits:     | 16 strips |                                        q1_0
//
//   quad:     | row 0: 4 bytes | row 1: 4 bytes | ... |            one cache line
//   strip:    | row 0: 1 byte | row 1: 1 byte | ... |
//
// In quads and pairs, byte j of a row holds columns 4j to 4j + 3, from the low bits up, each as its weight + 1.
// In bits it holds columns 8j to 8j + 7. A nibble of triples is |a + 3b + 9c|, for the columns of triple_column.
// A file whose bytes have another order is packed as it is, and the activations move instead.
//
// Masking one of a byte's four planes out of a quad leaves four codes for each row, in one 32-bit lane. They
// meet the same four activations in every lane, so a kernel broadcasts those and never sums across lanes.
#pragma once

#include "../common/library.h"

#define BLOCK       TF_GROUP  // columns
#define PANEL_ROWS  16
#define BAND_ROWS   TF_ROW_STEP
#define BAND_PANELS (BAND_ROWS / PANEL_ROWS)
#define QUAD_BYTES  64
#define FOUR_ZEROS  0x55

#define SCALES_SIZE  (2 * PANEL_ROWS)
#define QUADS_SIZE   (8 * QUAD_BYTES)
#define PAIRS_SIZE   (32 * PANEL_ROWS)
#define TRIPLES_SIZE (27 * PANEL_ROWS)
#define BITS_SIZE    (16 * PANEL_ROWS)

#define TRIPLES 40
#define RUNS    (TRIPLES / 8)

// A triple's weights for each value of its nibble, if its sign is plus.
#define FIRST_WEIGHTS  0, 1, -1, 0, 1, -1,  0,  1, -1, 0, 1, -1, 0, 1
#define SECOND_WEIGHTS 0, 0,  1, 1, 1, -1, -1, -1,  0, 0, 0,  1, 1, 1
#define THIRD_WEIGHTS  0, 0,  0, 0, 0,  1,  1,  1,  1, 1, 1,  1, 1, 1

// A run is four strips. Its eight triples cover six fours of columns: triples 2 to 7 are the first three columns of
// each, and triples 0 and 1 share the fourths. Strips 2i and 2i + 1 fill one vector, and never need each other.
static inline int triple_strip(int triple) { return triple / 4 * 2 + triple % 2; }
static inline int triple_nibble(int triple) { return triple / 2 % 2; }
static inline int triple_column(int triple, int place) {
    const int first = triple / 8 * 24, own = triple % 8;
    return first + (own < 2 ? 4 * (own + 2 * place) + 3 : 4 * (own - 2) + place);
}

// Signs lie in neighbouring strips too, from the high bit down. The last eight lie in the two halves of one strip.
static inline int sign_strip(int triple) { return triple < 32 ? 22 + triple / 16 * 2 + triple % 2 : 26; }
static inline int sign_bit(int triple) { return 0x80 >> (triple / 2 % 8 + triple / 32 * (triple % 2) * 4); }

// Which columns byte j of a file's block holds, from the low bits up.
typedef enum {
    IN_TURN,     // 4j to 4j + 3
    PLANES_UP,   // j, j + 32, j + 64 and j + 96
    PLANES_DOWN  // j + 96, j + 64, j + 32 and j
} column_order;

typedef struct {
    tf_layout public;
    size_t block_size;
    // A block's weights as quads, which are either its own or written to `buffer`.
    const uint8_t * (*quads)(const uint8_t * block, uint8_t * buffer);
    // Writes a ternary block's codes as 32 strips, whose bytes are four codes in base 3. Strips 4i to 4i + 3 go to to + places[i].
    void (*base_3)(const uint8_t * codes, uint8_t * to, const size_t * places);
} block_layout;

extern const block_layout tf_i2_s_layout, tf_tl1_layout, tf_tl2_layout, tf_q2_0_layout, tf_tq1_0_layout, tf_q1_0_layout;
extern const block_layout tf_twos_layout;  // TF_LAYOUT_WITH_TWOS

typedef struct {
    tf_encoding public;
    int block_weights, block_bytes;  // in the file
    column_order order;
} group_encoding;

static inline size_t file_row_size(const group_encoding * encoding, int k) {
    return (size_t) (k / encoding->block_weights) * encoding->block_bytes;
}

// From the start of a matrix whose rows have so many blocks.
static inline size_t block_at(size_t block_size, int blocks, int row, int block) {
    return (((size_t) (row / BAND_ROWS) * blocks + block) * BAND_PANELS + row / PANEL_ROWS % BAND_PANELS) * block_size;
}

void tf_pack_i2_s(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed);
void tf_pack_tl1(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed);
void tf_pack_tl2(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed);
