// The product of some whole matrices with the same tokens, divided among the caller's threads. The matrices'
// bands follow each other in one list of jobs. The work buffer holds:
//
//   | token scales | prepared tokens, a batch at a time | thread 0: normed token, bands, scratch, packed bands | ...

#include "jobs.h"

// Beyond this many tokens, packing a job's rows for the chosen kernel repays its cost.
#define MOST_TOKENS_IN_PLACE 3

// Bands that a job packs for a few tokens should still be in the cache when it multiplies them.
#define MOST_BANDS_PACKED_FOR_FEW 2

static int in_place(const tf_product * p) {
    return !p->packed && !p->encoding && p->n <= MOST_TOKENS_IN_PLACE && p->k % BLOCK == 0;
}

typedef struct {
    const tf_kernel * kernel;
    int blocks, batch, batches;
    int together;  // bands that go as one: two with a gate
    int all_bands;
    ranges ranges;
    size_t scales, prepared, normed, bands, scratch, packed;  // sizes
} division;

static division divide(const tf_product * p) {
    int most = p->choice->job_rows / BAND_ROWS;
    if (!p->packed && !in_place(p) && p->n < 16) most = MOST_BANDS_PACKED_FOR_FEW;

    division d;
    d.kernel    = in_place(p) ? &tf_in_place : p->choice->kernel;
    d.blocks    = steps(p->k, BLOCK);
    d.batch     = smaller(p->choice->job_tokens, p->n);
    d.batches   = steps(p->n, d.batch);
    d.together  = p->gate ? 2 : 1;
    d.all_bands = 0;
    for (int i = 0; i < p->count / d.together; i++) d.all_bands += steps(p->matrices[i].m, BAND_ROWS);
    d.ranges = divide_bands(p, d.all_bands, larger(1, most / d.together), d.batches);

    // Sizes follow the tile alone, so that a buffer serves other matrices and fewer threads.
    most       = larger(2, most);
    d.scales   = aligned(sizeof(float) * p->n);
    d.prepared = aligned(d.kernel->prepared_size(d.blocks, d.batch));
    d.normed   = aligned(sizeof(float) * p->k);
    d.bands    = aligned(sizeof(band) * most);
    d.scratch  = aligned(d.kernel->scratch_size(d.batch, most * BAND_ROWS));
    d.packed   = p->packed || in_place(p) ? 0 : most * band_size(p);
    return d;
}

static size_t thread_at(const division * d, int thread) {
    return d->scales + d->batches * d->prepared + thread * (d->normed + d->bands + d->scratch + d->packed);
}

static size_t work_size(const tf_product * p) {
    const division d = divide(p);
    return thread_at(&d, p->threads);
}

static void prepare_token(const tf_product * p, const division * d, int token, int first_block, int end, float * normed) {
    const float * x = p->x + token * p->x_stride;
    if (p->norm) {
        tf_normalize(p->k, x, p->norm, p->epsilon, normed);
        x = normed;
    }
    float scale = p->encoding ? 0.0f : tf_scale_for(p->k, x);
    if (first_block == 0) ((float *) p->work)[token] = scale;

    const int batch = token / d->batch, n = smaller(d->batch, p->n - batch * d->batch);
    for (int block = first_block; block < end; block++) {
        _Alignas(TF_ALIGNMENT) int8_t q[BLOCK];
        for (size_t line = 0; p->n > 1 && line < sizeof(float) * BLOCK; line += 64) {
            prefetch_far(p->x, sizeof(float) * ((token + 1) * p->x_stride + block * BLOCK) + line);
        }
        if (p->encoding) {
            scale = quantize_group(p, x + block * BLOCK, q);
        } else {
            round_block(in_place(p) ? IN_TURN : PLANES_DOWN, smaller(BLOCK, p->k - block * BLOCK), x + block * BLOCK, scale, q);
        }
        d->kernel->prepare(d->blocks, n, token % d->batch, block, q, scale, (uint8_t *) p->work + d->scales + batch * d->prepared);
    }
}

// Threads share out blocks rather than tokens, so that one token keeps them all busy.
static int prepare_share(const tf_product * p, int thread) {
    const division d = divide(p);
    const int64_t pieces = (int64_t) p->n * d.blocks, end = share_from(pieces, thread + 1, p->threads);
    for (int64_t piece = share_from(pieces, thread, p->threads); piece < end;) {
        const int first = (int) (piece % d.blocks), count = end - piece < d.blocks - first ? (int) (end - piece) : d.blocks - first;
        prepare_token(p, &d, (int) (piece / d.blocks), first, first + count, (float *) ((uint8_t *) p->work + thread_at(&d, thread)));
        piece += count;
    }
    return d.ranges.count * d.batches;
}

// Counts through the bands of all the matrices.
static band band_of(const tf_product * p, int number, uint8_t * spare) {
    const tf_matrix * matrix = p->matrices;
    for (; number >= steps(matrix->m, BAND_ROWS); matrix++) number -= steps(matrix->m, BAND_ROWS);
    if (!in_place(p)) {
        return packed_band(p, matrix, 0, number, spare);
    }
    const int row = number * BAND_ROWS;
    return (band){ (const uint8_t *) matrix->weights + (size_t) row * (p->k / 4), matrix, row, smaller(BAND_ROWS, matrix->m - row) };
}

static void run_job(const tf_product * p, int number, int thread) {
    const division d = divide(p);
    const int batch = number % d.batches, first = first_band_of(&d.ranges, number / d.batches);
    const int count = smaller(d.all_bands, first_band_of(&d.ranges, number / d.batches + 1)) - first;
    uint8_t * work = p->work, * scratch = work + thread_at(&d, thread) + d.normed + d.bands;
    band *    bands = (band *) (scratch - d.bands);
    for (int i = 0; i < count * d.together; i++) {
        bands[i] = band_of(p, i / count * d.all_bands + first + i % count, scratch + d.scratch + (d.packed ? i * band_size(p) : 0));
    }
    const job j = {
        .product = p, .layout = (const block_layout *) p->choice->layout, .blocks = d.blocks,
        .n = smaller(d.batch, p->n - batch * d.batch), .first_token = batch * d.batch,
        .bands = bands, .band_count = count * d.together, .prefetch = p->choice->prefetch,
        .token_scales = p->encoding ? NULL : (const float *) work + batch * d.batch,
        .prepared = work + d.scales + batch * d.prepared, .scratch = scratch,
    };
    d.kernel->run(&j);
}

const product_kind tf_dense_product = { work_size, prepare_share, run_job };
