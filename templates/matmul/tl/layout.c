// Weights and activations into the orders that tl.h describes.

#include "tl.h"

// Three blocks are the fewest that hold whole groups.
#define SPAN_BLOCKS 3
#define SPAN_GROUPS (SPAN_BLOCKS * BLOCK / GROUP)

// A group's weights as the file codes them: [6][PANEL_ROWS] bytes.
#define SOURCE_BYTES (GROUP / 4 * PANEL_ROWS)

static void encode_tl1(const uint8_t * restrict source, uint8_t * restrict group) {
    memcpy(group, source, SOURCE_BYTES);  // a nibble of codes is a TL1 index already
}

static inline int8_t code_at(const uint8_t * source, int column, int row) {
    return source[column / 4 * PANEL_ROWS + row] >> (6 - 2 * (column % 4)) & 3;
}

static void encode_tl2(const uint8_t * restrict source, uint8_t * restrict group) {
    memset(group, 0, 5 * PANEL_ROWS);
    _Pragma("GCC unroll 8")
    for (int triple = 0; triple < 8; triple++) {
        for (int row = 0; row < PANEL_ROWS; row++) {
            const int8_t value = (int8_t) (9 * code_at(source, 3 * triple, row) + 3 * code_at(source, 3 * triple + 1, row) +
                                           code_at(source, 3 * triple + 2, row) - 13);
            const uint8_t index = (uint8_t) (value < 0 ? -value : value);
            group[triple / 2 * PANEL_ROWS + row] |= (uint8_t) (triple % 2 ? index : index << 4);
            group[4 * PANEL_ROWS + row]          |= (uint8_t) (value < 0 ? 0x80 >> triple : 0);
        }
    }
}

static inline void pack(int m, int k, const uint8_t * i2s, int first_row, int rows, uint8_t * packed,
                        void (*encode)(const uint8_t *, uint8_t *), int vectors) {
    for (int panel = 0; panel < rows; panel += PANEL_ROWS) {
        for (int span = 0; span < steps(groups_in(k), SPAN_GROUPS); span++) {
            uint8_t source[SPAN_GROUPS * SOURCE_BYTES];
            for (int row = 0; row < PANEL_ROWS; row++) {
                for (int block = 0; block < SPAN_BLOCKS; block++) {
                    uint8_t bytes[BLOCK_BYTES];
                    read_block(m, k, i2s, first_row + panel + row, span * SPAN_BLOCKS + block, bytes);
                    for (int j = 0; j < BLOCK_BYTES; j++) {
                        source[(block * BLOCK_BYTES + j) * PANEL_ROWS + row] = bytes[j];
                    }
                }
            }
            for (int group = 0; group < smaller(SPAN_GROUPS, groups_in(k) - span * SPAN_GROUPS); group++) {
                encode(source + group * SOURCE_BYTES, packed);
                packed += vectors * PANEL_ROWS;
            }
        }
    }
}

static size_t tl1_row_size(int k) { return (size_t) groups_in(k) * 6; }
static size_t tl2_row_size(int k) { return (size_t) groups_in(k) * 5; }

static void pack_tl1(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed) {
    pack(m, k, i2s, first_row, rows, packed, encode_tl1, 6);
}

static void pack_tl2(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed) {
    pack(m, k, i2s, first_row, rows, packed, encode_tl2, 5);
}

const tf_layout tf_tl1_layout = { "tl1", tl1_row_size, pack_tl1 };
const tf_layout tf_tl2_layout = { "tl2", tl2_row_size, pack_tl2 };

void tf_tl_split_digits(int k, const int8_t * q, int8_t * digits) {
    enum { SPAN = SPAN_BLOCKS * BLOCK };
    for (int span = 0; span < steps(groups_in(k), SPAN_GROUPS); span++) {
        // Four more, so that every run can be copied as 16 bytes.
        int8_t low[SPAN + 4] = { 0 }, high[SPAN + 4] = { 0 };
        for (int block = 0; block < SPAN_BLOCKS; block++) {
            int8_t values[BLOCK];
            read_activations(k, q, span * SPAN_BLOCKS + block, values);
            for (int j = 0; j < 32; j++) {
                for (int plane = 0; plane < 4; plane++) {
                    low[block * BLOCK + 4 * j + plane] = values[32 * plane + j];
                }
            }
        }
        for (int i = 0; i < SPAN; i++) {
            high[i] = (int8_t) ((low[i] + 8) >> 4);
            low[i]  = (int8_t) (low[i] - 16 * high[i]);
        }
        for (int run = 0; run < 2 * smaller(SPAN_GROUPS, groups_in(k) - span * SPAN_GROUPS); run++, digits += DIGIT_BYTES) {
            memcpy(digits, low + run * RUN, 16);
            memcpy(digits + 16, high + run * RUN, 16);
        }
    }
}
