// From I2_S, as a file has it, into the three layouts without scales.

#include "../packing.h"

#define BLOCK_BYTES (BLOCK / 4)

// Copies weights 128 * block onwards of a row, as if the row began a block and ended in zeros.
// Byte j holds weights j, j + 32, j + 64 and j + 96, from the high bits down.
static inline void read_block(int m, int k, const uint8_t * i2s, int row, int block, uint8_t * bytes) {
    const int count = row < m ? smaller(BLOCK, k - block * BLOCK) : 0;
    if (count <= 0) {
        memset(bytes, FOUR_ZEROS, BLOCK_BYTES);
        return;
    }
    const size_t first = (size_t) row * k + block * BLOCK;
    const uint8_t * source = i2s + first / BLOCK * BLOCK_BYTES;
    const int skip = first % BLOCK;
    if (skip == 0 && count == BLOCK) {
        memcpy(bytes, source, BLOCK_BYTES);
        return;
    }

    // The file's blocks run over the flattened tensor, so these weights may lie in two of them.
    uint8_t codes[2 * BLOCK];
    for (int b = 0; b < steps(skip + count, BLOCK); b++) {
        for (int plane = 0; plane < 4; plane++) {
            for (int j = 0; j < 32; j++) {
                codes[b * BLOCK + 32 * plane + j] = source[b * BLOCK_BYTES + j] >> (6 - 2 * plane) & 3;
            }
        }
    }
    uint8_t * own = codes + skip;
    memset(own + count, 1, BLOCK - count);
    for (int j = 0; j < 32; j++) {
        bytes[j] = (uint8_t) (own[j] << 6 | own[j + 32] << 4 | own[j + 64] << 2 | own[j + 96]);
    }
}

static void to_quads(panel rows, uint8_t * block) {
    copy_quads(rows, 0, block);
    copy_quads(rows, 16, block + 4 * QUAD_BYTES);
}

static void to_pairs(panel rows, uint8_t * block) {
    for (int at = 0; at < BLOCK_BYTES; at += 16) copy_strips(rows, at, (strip *) block + at);
}

static void to_triples(panel rows, uint8_t * block) {
    strip        bytes[BLOCK_BYTES];
    signed_strip weights[BLOCK];
    to_pairs(rows, (uint8_t *) bytes);
    for (int j = 0; j < BLOCK_BYTES; j++) {
        for (int field = 0; field < 4; field++) weights[4 * j + field] = (signed_strip) (bytes[j] >> 2 * field & 3) - 1;
    }
    write_triples(weights, block);
}

static void pack(void (*encode)(panel, uint8_t *), size_t block_size, int m, int k, const uint8_t * i2s,
                 int first_row, int count, uint8_t * packed) {
    const int blocks = steps(k, BLOCK);
    for (int first = 0; first < count; first += PANEL_ROWS) {
        for (int block = 0; block < blocks; block++) {
            uint8_t         bytes[PANEL_ROWS][BLOCK_BYTES];
            const uint8_t * rows[PANEL_ROWS];
            for (int row = 0; row < PANEL_ROWS; row++) {
                read_block(m, k, i2s, first_row + first + row, block, bytes[row]);
                rows[row] = bytes[row];
            }
            encode(rows, packed + block_at(block_size, blocks, first, block));
        }
    }
}

void tf_pack_i2_s(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed) {
    pack(to_quads, QUADS_SIZE, m, k, i2s, first_row, rows, packed);
}

void tf_pack_tl1(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed) {
    pack(to_pairs, PAIRS_SIZE, m, k, i2s, first_row, rows, packed);
}

void tf_pack_tl2(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed) {
    pack(to_triples, TRIPLES_SIZE, m, k, i2s, first_row, rows, packed);
}
