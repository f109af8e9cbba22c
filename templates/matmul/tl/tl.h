// The TL1 and TL2 layouts in memory. Weights are indices into tables of the activations' signed sums.
//
//   panel:      | group 0 | group 1 | ... |            32 rows; a group is 24 columns
//   TL1 group:  | v0 | v1 | v2 | v3 | v4 | v5 |        vectors of one byte a row: 2 bits a weight
//   TL2 group:  | v0 | v1 | v2 | v3 | signs |          1.67 bits a weight
//   byte of v:  | index | next index |                 high nibble first
//
// A TL1 index is 4 * (w0 + 1) + (w1 + 1). A TL2 index is |9 * w0 + 3 * w1 + w2|, and the signs of a
// group's eight sums fill one byte from the high bit down. Columns come in the order of the file's bytes.
//
// A byte shuffle looks up bytes only, so each activation is split as 16 * high + low, with both digits
// within 8, and each table has two halves. Sums of digits stay in int8 for a run of 12 columns.
#pragma once

#include "../../common/common.h"

#define PANEL_ROWS   32
#define GROUP        24  // columns
#define RUN          12  // columns
#define DEPTH_GROUPS 10  // 240 columns fit int16: 255 would
#define DIGIT_BYTES  32  // for a run: 16 bytes of low digits, then 16 of high ones
#define TABLE_BYTES  32  // 16 low entries, then 16 high ones

static inline int groups_in(int k) { return steps(steps(k, BLOCK) * BLOCK, GROUP); }

// Writes DIGIT_BYTES for each run of one token.
void tf_tl_split_digits(int k, const int8_t * q, int8_t * digits);
