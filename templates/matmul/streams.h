// The loops around a kernel that takes one token at a time, or a few.
//
// Memory sets the pace. It delivers more to a core that reads in two places, so a tile of two panels takes them
// from the two halves of the job. Four streams are slower than two. The kernel first defines STREAMS, CODES_SIZE,
// and add_blocks, which adds one block from each stream to one token's sums. If SHARING is more than 1, add_shared
// adds one block from each of JOINED streams to the sums of up to so many tokens, which are [token][stream].
#pragma once

#include "../common/unrolling.h"
#include "totals.h"

#define BLOCK_SIZE (CODES_AT + CODES_SIZE)

static size_t scratch_size(int blocks, int n, int rows) {
    (void) blocks, (void) rows;
    return sizeof(total) * STREAMS * n * BAND_ROWS;
}

// Adds a panel's block from each of some streams to its totals, for some tokens.
static EXPANDED void add_panels(int tokens, int streams, const uint8_t * const * blocks, size_t ahead, const token_block * x, total * const * totals) {
    _Alignas(TF_ALIGNMENT) int32_t spare[SHARING * STREAMS][PANEL_ROWS];
    const uint8_t * codes[STREAMS];
    int32_t *       sums[SHARING * STREAMS];
    for (int s = 0; s < streams; s++) {
        if (SCALED) prefetch(blocks[s], ahead);
        codes[s] = blocks[s] + CODES_AT;
        for (int t = 0; t < tokens; t++) sums[t * streams + s] = open_sums(x + t, totals[s] + t * BAND_ROWS, spare[t * streams + s]);
    }
#if SHARING > 1
    if (tokens > 1) add_shared(tokens, codes, ahead, x, sums);
#endif
    if (tokens == 1) add_blocks(codes, ahead, x, sums);
    for (int s = 0; s < streams; s++) {
        IN_FULL
        for (int t = 0; t < tokens; t++) close_sums(sums[t * streams + s], blocks[s], x + t, totals[s] + t * BAND_ROWS);
    }
}

// Each stream has so many panels, and totals [token][BAND_ROWS].
static EXPANDED void add_column(int tokens, const uint8_t * first, const uint8_t * second, int panels, size_t ahead,
                                const token_block * x, total * firsts, total * seconds) {
    const int together = tokens == 1 ? STREAMS : JOINED;
    _Pragma("GCC unroll 1")
    for (int step = 0; step < panels * STREAMS; step += together) {
        const int panel = step / STREAMS, is_second = together == 1 && step % STREAMS;
        const uint8_t * blocks[2] = { (is_second ? second : first) + panel * BLOCK_SIZE, second + panel * BLOCK_SIZE };
        total *         totals[2] = { (is_second ? seconds : firsts) + panel * PANEL_ROWS, seconds + panel * PANEL_ROWS };
        // Where tokens have tables, those of several outgrow the L1 cache, so each step fetches a piece of the next ones.
        const size_t piece = aligned(sizeof(*x) * tokens / (BAND_PANELS * STREAMS / together));
        IN_FULL
        for (size_t line = 0; tokens > 1 && sizeof(*x) > 1024 && line < piece; line += 64) prefetch(x + tokens, step / together * piece + line);
        add_panels(tokens, together, blocks, ahead, x, totals);
    }
}

static void add_streams(const job * j, const uint8_t * first, const uint8_t * second, int panels, total * firsts, total * seconds) {
    const token_block * x = j->prepared;
    const size_t ahead = j->prefetch / STREAMS, size = (size_t) j->blocks * BAND_PANELS * BLOCK_SIZE;
    const int    n = j->n, tiles = steps(n, SHARING), width = n / tiles, wider = n % tiles;
    for (size_t at = 0; at < size; at += BAND_PANELS * BLOCK_SIZE, x += n) {
        for (int tile = 0, token = 0; tile < tiles; token += width + (tile < wider), tile++) {
#define ADD(tokens) add_column(tokens, first + at, second + at, panels, ahead, x + token, firsts + token * BAND_ROWS, seconds + token * BAND_ROWS)
            switch (width + (tile < wider)) {
#if SHARING > 1
                case 4: ADD(4); break;
                case 3: ADD(3); break;
                case 2: ADD(2); break;
#endif
                default: ADD(1);
            }
        }
    }
}

static void run(const job * j) {
    const int apart = j->band_count / STREAMS;
    total * firsts = j->scratch, * seconds = firsts + (STREAMS - 1) * j->n * BAND_ROWS;
    int32_t starts[j->n];
    add_starts(j, starts);
    for (int pair = 0; pair < steps(j->band_count, STREAMS); pair++) {
        // An odd last band is left over, and its two halves become the streams.
        const int is_odd = pair == apart, panels = is_odd ? BAND_PANELS / 2 : BAND_PANELS;
        const int first  = is_odd ? j->band_count - 1 : pair, second = is_odd ? first : pair + (STREAMS - 1) * apart;
        start_totals(j, starts, firsts);
        tf_fetch_outputs(j, first, 0, j->n);
        if (second != first) {
            start_totals(j, starts, seconds);
            tf_fetch_outputs(j, second, 0, j->n);
        }
        add_streams(j, j->bands[first].weights, j->bands[second].weights + is_odd * panels * BLOCK_SIZE, panels,
                    firsts, is_odd ? firsts + panels * PANEL_ROWS : seconds);
        finish_totals(j, first, firsts);
        if (second != first) finish_totals(j, second, seconds);
    }
}
