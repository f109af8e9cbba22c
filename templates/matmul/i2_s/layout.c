// Weights and activations into the order that i2_s.h describes.

#include "i2_s.h"

static void pack(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed) {
    uint8_t * quads = packed;
    for (int panel = 0; panel < rows; panel += PANEL_ROWS) {
        for (int block = 0; block < steps(k, BLOCK); block++, quads += 8 * QUAD_BYTES) {
            for (int row = 0; row < PANEL_ROWS; row++) {
                uint8_t bytes[BLOCK_BYTES];
                read_block(m, k, i2s, first_row + panel + row, block, bytes);
                for (int quad = 0; quad < 8; quad++) {
                    memcpy(quads + quad * QUAD_BYTES + 4 * row, bytes + 4 * quad, 4);
                }
            }
        }
    }
}

const tf_layout tf_i2_s_layout = { "i2_s", row_size, pack };

size_t tf_i2_s_prepared_size(int k, int n) {
    return activations_at(n, steps(k, DEPTH) * DEPTH, 0);
}

void tf_i2_s_prepare(int k, int n, int token, const int8_t * q, void * prepared) {
    for (int block = 0; block < steps(k, BLOCK); block++) {
        int8_t values[BLOCK];
        read_activations(k, q, block, values);
        int8_t * ordered = (int8_t *) prepared + activations_at(n, block * BLOCK, token);
        for (int quad = 0; quad < 8; quad++) {
            for (int plane = 0; plane < 4; plane++) {
                memcpy(ordered + 16 * quad + 4 * plane, values + 32 * plane + 4 * quad, 4);
            }
        }
    }
    ((int32_t *) prepared)[token] = total_of(k, q);
}
