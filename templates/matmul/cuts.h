// How a product of whole matrices is cut into jobs, by rows, tokens and columns.
//
// A job builds its tables once for all its rows, and decodes its weights once for all its tokens. A cut by rows
// therefore repeats the first, and a cut by tokens the second. A cut by columns repeats neither, but leaves sums to be
// added afterwards. That gives the same bits only for integers, and so is not done for groups.
//
// With enough jobs for every thread, the tile's sizes stand. Otherwise we take the cut that is estimated to end first.
#pragma once

#include "jobs.h"

#define ENOUGH_JOBS     16           // for a thread, so that a last round with idle threads costs little
#define MOST_PARTS      8            // of the columns
#define SUMS_PER_THREAD (512 << 10)  // the bytes that parts may leave

// Times are estimated in units of one row times one token times one block.
#define MERGE_COST   1.0f      // of storing, fetching and adding one part's sum
#define BARRIER_COST 4000.0f   // about 3 microseconds
#define LEAST_GAIN   1.04f     // below which the estimate is not trusted

typedef struct {
    const tf_choice * choice;
    int all_bands, together;  // with a gate, two bands go as one
    int blocks, most_bands;
    int batch, parts;
    ranges ranges;
} cut;

static inline int batches_of(const tf_product * p, const cut * c) { return steps(p->n, c->batch); }
static inline int blocks_in_part(const cut * c) { return steps(c->blocks, c->parts); }

static inline size_t sums_size(const tf_product * p, const cut * c) {
    return sizeof(int32_t) * c->parts * c->all_bands * c->together * BAND_ROWS * p->n;
}

// Weights that are not packed would be packed again for each part.
static inline int may_cut_columns(const tf_product * p, const tf_choice * choice) {
    return !p->encoding && p->packed && p->threads > 1 && (choice->extra_rows || choice->job_columns);
}

static inline int is_possible(const tf_product * p, const cut * c) {
    const int no_part_is_empty = (c->parts - 1) * blocks_in_part(c) < c->blocks;
    return c->parts == 1 || (may_cut_columns(p, c->choice) && no_part_is_empty && sums_size(p, c) <= (size_t) p->threads * SUMS_PER_THREAD);
}

// The next narrower batch that is worth trying, or 0.
static inline int narrower(const tf_choice * choice, int batch) {
    const int step = choice->token_step;
    return batch > step ? steps(steps(batch, 2), step) * step : 0;
}

static inline float time_of_job(const cut * c, int tokens) {
    const tf_choice * choice = c->choice;
    if (choice->extra_rows) tokens = steps(tokens, choice->token_step) * choice->token_step;  // tables have whole vectors of them
    const int rows = c->ranges.bands * c->together * BAND_ROWS;
    return (float) blocks_in_part(c) * (float) (tokens * (rows + choice->extra_rows) + choice->extra_tokens * rows);
}

// The jobs of whole batches go first. Those of a narrower last batch then fill the threads that the last round left idle.
static inline float time_of(const tf_product * p, const cut * c) {
    const int each = c->ranges.count * c->parts, whole = p->n / c->batch * each, rounds = steps(whole, p->threads);
    float     time = (float) rounds * time_of_job(c, c->batch);
    if (p->n % c->batch) {
        const float last = time_of_job(c, p->n % c->batch);
        const int   room = (rounds * p->threads - whole) * (int) (time_of_job(c, c->batch) / last);
        time += (float) steps(larger(0, each - room), p->threads) * last;
    }
    if (c->parts > 1) time += BARRIER_COST + MERGE_COST * (float) (sums_size(p, c) / sizeof(int32_t)) / (float) p->threads;
    return time;
}

// The tile's own sizes, with only the rows cut further.
static inline cut cut_by_rows(const tf_product * p, const tf_choice * choice, int most_bands) {
    cut c = { .choice = choice, .together = p->gate ? 2 : 1, .blocks = steps(p->k, BLOCK), .batch = smaller(choice->job_tokens, p->n) };
    for (int i = 0; i < p->count / c.together; i++) c.all_bands += steps(p->matrices[i].m, BAND_ROWS);
    c.most_bands = larger(1, most_bands / c.together);
    c.parts      = choice->job_columns ? smaller(MOST_PARTS, steps(p->k, choice->job_columns)) : 1;
    while (!is_possible(p, &c)) c.parts--;
    c.ranges = divide_bands(p, c.all_bands, c.most_bands, batches_of(p, &c) * c.parts);
    return c;
}

static inline cut quickest_cut(const tf_product * p, const tf_choice * choice, int most_bands) {
    const cut plain        = cut_by_rows(p, choice, most_bands);
    const int least_ranges = steps(plain.all_bands, plain.most_bands);
    if (p->n == 1 || p->threads == 1 || least_ranges * batches_of(p, &plain) >= ENOUGH_JOBS * p->threads) return plain;

    cut   best  = plain;
    float least = time_of(p, &plain) / LEAST_GAIN;
    for (cut c = plain; c.batch; c.batch = narrower(choice, c.batch)) {
        for (c.parts = plain.parts; c.parts <= MOST_PARTS && is_possible(p, &c); c.parts *= 2) {
            // As many ranges as fill a whole number of rounds.
            const int each = batches_of(p, &c) * c.parts, least_rounds = steps(least_ranges * each, p->threads);
            for (int rounds = least_rounds; rounds < least_rounds + 3; rounds++) {
                c.ranges = equal_ranges(c.all_bands, rounds * p->threads / each);
                const float time = time_of(p, &c);
                if (time < least) best = c, least = time / 1.01f;  // of nearly equal cuts, the simpler came first
            }
        }
    }
    return best;
}

// Whether the product has rows enough to repay tables, but its jobs have not.
static inline int has_too_few_rows(const cut * c) {
    const int least = 3 * c->choice->extra_rows / 2, rows = c->together * BAND_ROWS;
    return c->ranges.bands * rows < least && c->all_bands * rows >= 2 * least;
}
