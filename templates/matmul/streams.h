// The loops around a kernel that takes one token at a time.
//
// Memory sets the pace. It delivers more to a core that reads in two places, so a tile of two panels takes them
// from the two halves of the job. Four streams are slower than two. The kernel first defines STREAMS, CODES_SIZE,
// and add_blocks, which adds one block from each stream to its sums.
#pragma once

#include "totals.h"

#define BLOCK_SIZE (CODES_AT + CODES_SIZE)

static size_t scratch_size(int n, int rows) {
    (void) rows;
    return sizeof(total) * STREAMS * n * BAND_ROWS;
}

// Each stream has so many panels, and totals [token][BAND_ROWS].
static void add_streams(const job * j, const uint8_t * first, const uint8_t * second, int panels, total * firsts, total * seconds) {
    const token_block * x = j->prepared;
    const size_t ahead = j->prefetch / STREAMS, size = (size_t) j->blocks * BAND_PANELS * BLOCK_SIZE;
    const int    rows  = j->n * BAND_ROWS;
    for (size_t at = 0; at < size; at += BAND_PANELS * BLOCK_SIZE) {
        for (int row = 0; row < rows; row += BAND_ROWS, x++) {
            _Pragma("GCC unroll 1")
            for (int panel = 0; panel < panels; panel++) {
                _Alignas(TF_ALIGNMENT) int32_t spare[STREAMS][PANEL_ROWS];
                const uint8_t * blocks[2] = { first + at + panel * BLOCK_SIZE, second + at + panel * BLOCK_SIZE }, * codes[STREAMS];
                total *         totals[2] = { firsts + row + panel * PANEL_ROWS, seconds + row + panel * PANEL_ROWS };
                int32_t *       sums[STREAMS];
                for (int s = 0; s < STREAMS; s++) {
                    if (SCALED) prefetch(blocks[s], ahead);
                    codes[s] = blocks[s] + CODES_AT;
                    sums[s]  = open_sums(x, totals[s], spare[s]);
                }
                add_blocks(codes, ahead, x, sums);
                for (int s = 0; s < STREAMS; s++) close_sums(sums[s], blocks[s], x, totals[s]);
            }
        }
    }
}

static void run(const job * j) {
    const int apart = j->band_count / STREAMS;
    total * firsts = j->scratch, * seconds = firsts + (STREAMS - 1) * j->n * BAND_ROWS;
    int32_t starts[j->n];
    add_starts(j, starts);
    for (int number = 0; number < apart; number++) {
        const int other = number + (STREAMS - 1) * apart;
        start_totals(j, starts, firsts);
        if (STREAMS == 2) memcpy(seconds, firsts, sizeof(total) * j->n * BAND_ROWS);
        for (int s = 0; s < STREAMS; s++) tf_fetch_outputs(j, number + s * apart, 0, j->n);
        add_streams(j, j->bands[number].weights, j->bands[other].weights, BAND_PANELS, firsts, seconds);
        finish_totals(j, number, firsts);
        if (STREAMS == 2) finish_totals(j, other, seconds);
    }
    // An odd last band is left over, and its two halves become the streams.
    if (j->band_count % STREAMS) {
        const uint8_t * weights = j->bands[j->band_count - 1].weights;
        start_totals(j, starts, firsts);
        add_streams(j, weights, weights + BAND_PANELS / 2 * BLOCK_SIZE, BAND_PANELS / 2, firsts, firsts + BAND_ROWS / 2);
        finish_totals(j, j->band_count - 1, firsts);
    }
}
