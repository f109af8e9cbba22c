// Adding up a band, a block at a time. A kernel first defines SCALED, which says whether blocks have scales, and
// the type `token_block`. That has a `scale`, and the `start` of its sums. Prepared activations are [block][token].
#pragma once

#include "../common/arithmetic.h"
#include "kernel.h"

static size_t prepared_size(int blocks, int n) { return sizeof(token_block) * blocks * n; }

#if SCALED
#define CODES_AT SCALES_SIZE
typedef float total;

static inline void add_starts(const job * j, int32_t * starts) { memset(starts, 0, sizeof(*starts) * j->n); }

// Returns where the exact sums of a panel are to be added.
static inline int32_t * open_sums(const token_block * x, total * totals, int32_t * spare) {
    (void) totals;
    for (int row = 0; row < PANEL_ROWS; row += LANES) *(ints *) (spare + row) = (ints){ 0 } + x->start;
    return spare;
}

static inline void close_sums(const int32_t * sums, const uint8_t * block, const token_block * x, total * totals) {
    for (int row = 0; row < PANEL_ROWS; row += LANES) {
        const floats exact = __builtin_convertvector(*(const ints *) (sums + row), floats);
        *(floats *) (totals + row) += exact * (from_f16(block + 2 * row) * x->scale);
    }
}

#else
#define CODES_AT 0
typedef int32_t total;

// Without scales, the starts of a token's blocks are added up once for a whole job.
static inline void add_starts(const job * j, int32_t * starts) {
    const token_block * x = j->prepared;
    memset(starts, 0, sizeof(*starts) * j->n);
    for (int block = 0; block < j->blocks; block++) {
        for (int token = 0; token < j->n; token++, x++) starts[token] += x->start;
    }
}

static inline int32_t * open_sums(const token_block * x, total * totals, int32_t * spare) {
    (void) x, (void) spare;
    return totals;
}

static inline void close_sums(const int32_t * sums, const uint8_t * block, const token_block * x, total * totals) {
    (void) sums, (void) block, (void) x, (void) totals;
}
#endif

static inline void start_totals(const job * j, const int32_t * starts, total * totals) {
    for (int token = 0; token < j->n; token++) {
        for (int row = 0; row < BAND_ROWS; row++) totals[token * BAND_ROWS + row] = (total) starts[token];
    }
}

static inline void finish_totals(const job * j, int band_number, const total * totals) {
    for (int token = 0; token < j->n; token++) tf_finish(j, band_number, token, totals + token * BAND_ROWS);
}
