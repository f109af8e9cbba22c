// The product of some whole matrices with the same tokens, divided among the caller's threads. The matrices'
// bands follow each other in one list of jobs. The work buffer holds:
//
//   | token scales | prepared tokens [batch][part] | thread 0: normed token, bands, scratch, packed bands | ... | sums |
//
// The sums are [part][band][token][BAND_ROWS], and are there only if the columns are cut into parts.

#include "cuts.h"

// Beyond this many tokens, packing a job's rows for the chosen kernel repays its cost.
#define MOST_TOKENS_IN_PLACE 3

// Bands that a job packs for a few tokens should still be in the cache when it multiplies them.
#define MOST_BANDS_PACKED_FOR_FEW 2

#define MERGED_AHEAD 4  // tokens whose results are fetched early

static int in_place(const tf_product * p) {
    return !p->packed && !p->encoding && p->n <= MOST_TOKENS_IN_PLACE && p->k % BLOCK == 0;
}

typedef struct {
    cut cut;
    const tf_kernel * kernel;
    int batches, part_blocks;
    size_t scales, prepared, normed, bands, scratch, packed;  // sizes
} division;

static int most_bands(const tf_product * p, const tf_choice * choice) {
    return !p->packed && !in_place(p) && p->n < 16 ? MOST_BANDS_PACKED_FOR_FEW : choice->job_rows / BAND_ROWS;
}

// Sizes do not follow the ranges, so that a buffer serves other matrices and fewer threads.
static division lay_out(const tf_product * p, cut c) {
    const int most = larger(2, most_bands(p, c.choice));
    division d    = { .cut = c, .kernel = in_place(p) ? &tf_in_place : c.choice->kernel };
    d.batches     = batches_of(p, &c);
    d.part_blocks = blocks_in_part(&c);
    d.scales      = aligned(sizeof(float) * p->n);
    d.prepared    = aligned(d.kernel->prepared_size(d.part_blocks, c.batch));
    d.normed      = aligned(sizeof(float) * p->k);
    d.bands       = aligned(sizeof(band) * most);
    d.scratch     = aligned(d.kernel->scratch_size(d.part_blocks, c.batch, most * BAND_ROWS));
    d.packed      = p->packed || in_place(p) ? 0 : most * band_size(p);
    return d;
}

static division divide(const tf_product * p) {
    const tf_choice * other = p->choice->for_few_rows;
    const cut         c     = quickest_cut(p, p->choice, most_bands(p, p->choice));
    return lay_out(p, other && has_too_few_rows(&c) ? quickest_cut(p, other, most_bands(p, other)) : c);
}

static size_t prepared_at(const division * d, int batch, int part) { return d->scales + (batch * d->cut.parts + part) * d->prepared; }

static size_t thread_at(const division * d, int thread) {
    return prepared_at(d, d->batches, 0) + thread * (d->normed + d->bands + d->scratch + d->packed);
}

static int blocks_of(const division * d, int part) { return smaller(d->part_blocks, d->cut.blocks - part * d->part_blocks); }
static int tokens_of(const tf_product * p, const division * d, int batch) { return smaller(d->cut.batch, p->n - batch * d->cut.batch); }

// The most that any cut needs.
static size_t work_size(const tf_product * p) {
    size_t most = 0;
    for (const tf_choice * choice = p->choice; choice; choice = choice->for_few_rows) {
        const int most_parts = may_cut_columns(p, choice) ? MOST_PARTS : 1;
        for (cut c = cut_by_rows(p, choice, 1); c.batch; c.batch = narrower(choice, c.batch)) {
            for (c.parts = 1; c.parts <= most_parts; c.parts++) {
                const division d    = lay_out(p, c);
                const size_t   size = thread_at(&d, p->threads) + (c.parts > 1 ? (size_t) p->threads * SUMS_PER_THREAD : 0);
                if (size > most) most = size;
            }
        }
    }
    return most;
}

static void prepare_token(const tf_product * p, const division * d, int token, int first_block, int end, float * normed) {
    const float * x = p->x + token * p->x_stride;
    if (p->norm) {
        tf_normalize(p->k, x, p->norm, p->epsilon, normed);
        x = normed;
    }
    float scale = p->encoding ? 0.0f : tf_scale_for(p->k, x);
    if (first_block == 0) ((float *) p->work)[token] = scale;

    const int batch = token / d->cut.batch, n = tokens_of(p, d, batch);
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
        const int part = block / d->part_blocks;
        d->kernel->prepare(blocks_of(d, part), n, token % d->cut.batch, block % d->part_blocks, q, scale, (uint8_t *) p->work + prepared_at(d, batch, part));
    }
}

// The prepared tokens of the thread's last job. They are noted where its normed token was.
static const void ** last_tokens(const tf_product * p, const division * d, int thread) {
    return (const void **) ((uint8_t *) p->work + thread_at(d, thread));
}

// Threads share out blocks rather than tokens, so that one token keeps them all busy.
static int prepare_share(const tf_product * p, int thread) {
    const division d = divide(p);
    const int     blocks = d.cut.blocks;
    const int64_t pieces = (int64_t) p->n * blocks, end = share_from(pieces, thread + 1, p->threads);
    for (int64_t piece = share_from(pieces, thread, p->threads); piece < end;) {
        const int first = (int) (piece % blocks), count = end - piece < blocks - first ? (int) (end - piece) : blocks - first;
        prepare_token(p, &d, (int) (piece / blocks), first, first + count, (float *) ((uint8_t *) p->work + thread_at(&d, thread)));
        piece += count;
    }
    memset(last_tokens(p, &d, thread), 0, sizeof(void *));
    return d.cut.ranges.count * d.batches * d.cut.parts;
}

// Counts through the bands of all the matrices.
static band band_of(const tf_product * p, int number, uint8_t * spare) {
    const tf_matrix * matrix = p->matrices;
    for (; number >= steps(matrix->m, BAND_ROWS); matrix++) number -= steps(matrix->m, BAND_ROWS);
    if (!in_place(p)) {
        return packed_band(p, matrix, 0, number, spare);
    }
    const int row = number * BAND_ROWS;
    return (band){ (const uint8_t *) matrix->weights + (size_t) row * (p->k / 4), matrix, row, smaller(BAND_ROWS, matrix->m - row), NULL };
}

static int32_t * sums_of(const tf_product * p, const division * d, int part, int band_number, int token) {
    const size_t bands = (size_t) part * d->cut.all_bands * d->cut.together + band_number;
    return (int32_t *) ((uint8_t *) p->work + thread_at(d, p->threads)) + (bands * p->n + token) * BAND_ROWS;
}

// Jobs with the same weights follow each other, but those of a narrower last batch come last.
static void run_job(const tf_product * p, int number, int thread) {
    const division d     = divide(p);
    const cut *    c     = &d.cut;
    const int      whole = p->n / c->batch, late = number - whole * c->ranges.count * c->parts;
    const int      batch = late < 0 ? number % whole : whole, rest = late < 0 ? number / whole : late;
    const int      part  = rest % c->parts, first = first_band_of(&c->ranges, rest / c->parts);
    const int      count = smaller(c->all_bands, first_band_of(&c->ranges, rest / c->parts + 1)) - first;

    const block_layout * layout = (const block_layout *) p->choice->layout;
    uint8_t * work  = p->work, * scratch = work + thread_at(&d, thread) + d.normed + d.bands;
    band *    bands = (band *) (scratch - d.bands);
    for (int i = 0; i < count * c->together; i++) {
        const int band_number = i / count * c->all_bands + first + i % count;
        bands[i] = band_of(p, band_number, scratch + d.scratch + (d.packed ? i * band_size(p) : 0));
        if (c->parts > 1) {
            bands[i].weights += block_at(layout->block_size, c->blocks, 0, part * d.part_blocks);
            bands[i].sums = sums_of(p, &d, part, band_number, batch * c->batch);
        }
    }
    const void * prepared = work + prepared_at(&d, batch, part), ** last = last_tokens(p, &d, thread);
    const job j = {
        .product = p, .layout = layout, .blocks = blocks_of(&d, part),
        .n = tokens_of(p, &d, batch), .first_token = batch * c->batch,
        .bands = bands, .band_count = count * c->together, .prefetch = c->choice->prefetch,
        .token_scales = p->encoding ? NULL : (const float *) work + batch * c->batch,
        .prepared = prepared, .scratch = scratch, .same_tokens = *last == prepared,
    };
    *last = prepared;
    d.kernel->run(&j);
}

int tf_product_merges(const tf_product * p) { return !p->routing && may_cut_columns(p, p->choice) && divide(p).cut.parts > 1; }

static void merge_band(const tf_product * p, const division * d, int band_number, int first_token, int end) {
    const band b = band_of(p, band_number, NULL);
    const job  j = { .product = p, .n = p->n, .bands = &b, .band_count = 1, .token_scales = p->work };
    const int32_t * first = sums_of(p, d, 0, band_number, 0);
    const size_t    apart = sums_of(p, d, 1, band_number, 0) - first;
    for (int token = first_token; token < end; token++) {
        tf_fetch_outputs(&j, 0, token + MERGED_AHEAD, smaller(token + MERGED_AHEAD + 1, end));
        _Alignas(TF_ALIGNMENT) int32_t sums[BAND_ROWS] = { 0 };
        for (int part = 0; part < d->cut.parts; part++) {
            for (int row = 0; row < BAND_ROWS; row++) sums[row] += first[part * apart + token * BAND_ROWS + row];
        }
        tf_finish(&j, 0, token, sums);
    }
}

// A piece is one token of one band, or with a gate of both.
void tf_merge_product(const tf_product * p, int thread) {
    const division d      = divide(p);
    const int64_t  pieces = (int64_t) d.cut.all_bands * p->n, end = share_from(pieces, thread + 1, p->threads);
    for (int64_t piece = share_from(pieces, thread, p->threads); piece < end;) {
        const int first = (int) (piece % p->n), count = end - piece < p->n - first ? (int) (end - piece) : p->n - first;
        for (int i = 0; i < d.cut.together; i++) merge_band(p, &d, i * d.cut.all_bands + (int) (piece / p->n), first, first + count);
        piece += count;
    }
}

const product_kind tf_dense_product = { work_size, prepare_share, run_job };
