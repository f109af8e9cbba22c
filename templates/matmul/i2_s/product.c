// A whole product of weights with one scale, divided among the caller's threads. The work buffer holds:
//
//   | token scales | prepared tokens, a batch at a time | thread 0: q, sums, scratch, packed rows | thread 1 ... |

#include "../jobs.h"

// Beyond this many tokens, packing a job's rows for the chosen kernel repays its cost.
#define MOST_TOKENS_IN_PLACE 3

static int in_place(const tf_product * p) { return !p->packed && p->n <= MOST_TOKENS_IN_PLACE && p->k % BLOCK == 0; }

typedef struct {
    const tf_kernel * kernel;
    int batch, batches;
    row_blocks blocks;
    size_t scales, prepared, q, sums, scratch, packed;  // sizes
} division;

static division divide(const tf_product * p) {
    const tf_choice * choice = p->choice;
    division d;
    d.kernel  = in_place(p) ? &tf_in_place : choice->kernel;
    d.batch   = smaller(choice->job_tokens, p->n);
    d.batches = steps(p->n, d.batch);

    const int most_rows = most_job_rows(choice, p->m);
    d.scales   = aligned(p->n * sizeof(float));
    d.prepared = aligned(d.kernel->prepared_size(p->k, d.batch));
    d.q        = aligned(p->k);
    d.sums     = aligned(sizeof(int32_t) * d.batch * most_rows);
    d.scratch  = aligned(d.kernel->scratch_size(p->k, d.batch, most_rows));
    d.packed   = p->packed || in_place(p) ? 0 : aligned(choice->layout->row_size(p->k) * most_rows);
    d.blocks   = divide_rows(p, most_rows, d.batches);
    return d;
}

static size_t thread_at(const division * d, int thread) {
    return d->scales + d->batches * d->prepared + thread * (d->q + d->sums + d->scratch + d->packed);
}

static size_t work_size(const tf_product * p) {
    const division d = divide(p);
    return thread_at(&d, p->threads);
}

static int prepare_share(const tf_product * p, int thread) {
    const division d = divide(p);
    uint8_t * work = p->work;
    int8_t *  q    = (int8_t *) work + thread_at(&d, thread);
    for (int token = p->n * thread / p->threads; token < p->n * (thread + 1) / p->threads; token++) {
        const int batch = token / d.batch;
        ((float *) work)[token] = tf_quantize(p->k, p->x + token * p->x_stride, q);
        d.kernel->prepare(p->k, smaller(d.batch, p->n - batch * d.batch), token % d.batch, q,
                          work + d.scales + batch * d.prepared);
    }
    return d.blocks.count * d.batches;
}

static void run_job(const tf_product * p, int job, int thread) {
    const division d = divide(p);
    const tf_layout * layout = p->choice->layout;
    uint8_t * work    = p->work;
    int32_t * sums    = (int32_t *) (work + thread_at(&d, thread) + d.q);
    uint8_t * scratch = (uint8_t *) sums + d.sums;

    const int batch = job % d.batches, first_token = batch * d.batch, tokens = smaller(d.batch, p->n - first_token);
    const int first_row = first_row_of(&d.blocks, job / d.batches), real_rows = real_rows_of(&d.blocks, job / d.batches, p->m);
    const int rows = in_place(p) ? real_rows : whole_steps(real_rows);

    const uint8_t * packed = scratch + d.scratch;
    if (p->packed) {
        packed = (const uint8_t *) p->weights + first_row * layout->row_size(p->k);
    } else if (in_place(p)) {
        packed = (const uint8_t *) p->weights + (size_t) first_row * (p->k / BLOCK) * BLOCK_BYTES;
    } else {
        layout->pack(p->m, p->k, p->weights, first_row, rows, scratch + d.scratch);
    }
    d.kernel->run(p->k, tokens, rows, packed, work + d.scales + batch * d.prepared, scratch, sums);

    for (int t = 0; t < tokens; t++) {
        const float factor = p->scale / ((const float *) work)[first_token + t];
        const int32_t * from = sums + (size_t) t * rows;
        float * y = p->y + (first_token + t) * p->y_stride + first_row;
        for (int row = 0; row < real_rows; row++) {
            y[row] = (float) from[row] * factor;
        }
    }
}

const product_kind tf_i2_s_product = { work_size, prepare_share, run_job };
