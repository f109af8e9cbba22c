// The I2_S layout in memory: the file's bytes, with 16 rows interleaved four bytes at a time.
//
//   panel:  | quad 0 | quad 1 | ... |                      16 rows; 8 quads for each block of 128 columns
//   quad:   | row 0: 4 bytes | row 1: 4 bytes | ... |      one cache line; 16 columns
//   byte:   | plane 0 | plane 1 | plane 2 | plane 3 |      two bits each, from the high bits down
//
// Masking one plane out of a vector leaves four codes for each row, in one 32-bit lane. They meet the
// same four activations in every lane, so a kernel broadcasts those and never sums across lanes.
// A code is the weight + 1: sums start at minus the total of the token's activations.
#pragma once

#include "../../common/common.h"

#define PANEL_ROWS 16
#define QUAD_BYTES 64
#define DEPTH      256  // columns whose products fit int16 lanes: 128 to a lane, each at least -256

static inline size_t row_size(int k) { return (size_t) steps(k, BLOCK) * BLOCK_BYTES; }

// Prepared activations: each token's total, then [k / DEPTH][token][DEPTH] in the order of quads and planes.
static inline size_t activations_at(int n, int column, int token) {
    const size_t totals = (size_t) steps(n * (int) sizeof(int32_t), TF_ALIGNMENT) * TF_ALIGNMENT;
    return totals + ((size_t) (column / DEPTH) * n + token) * DEPTH + column % DEPTH;
}

size_t tf_i2_s_prepared_size(int k, int n);
void tf_i2_s_prepare(int k, int n, int token, const int8_t * q, void * prepared);
