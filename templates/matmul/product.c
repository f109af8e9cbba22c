// A whole product, divided among the caller's threads. The work buffer holds:
//
//   | token scales | prepared tokens, a batch at a time | thread 0: q, sums, scratch, packed rows | thread 1 ... |
//
// A job is one block of rows times one batch of tokens.

#include "../common/library.h"

#include <sched.h>

static size_t aligned(size_t size) { return (size + TF_ALIGNMENT - 1) / TF_ALIGNMENT * TF_ALIGNMENT; }
static int whole_steps(int rows) { return steps(rows, TF_ROW_STEP) * TF_ROW_STEP; }

// Beyond this many tokens, packing a job's rows for the chosen kernel repays its cost.
#define MOST_TOKENS_IN_PLACE 3

static int in_place(const tf_product * p) { return !p->packed && p->n <= MOST_TOKENS_IN_PLACE && p->k % BLOCK == 0; }

typedef struct {
    const tf_kernel * kernel;
    int batch, batches, job_rows, blocks;
    int full_blocks, last_rows;  // the blocks after these have fewer rows
    size_t scales, prepared, q, sums, scratch, packed;  // sizes
} division;

static division divide(const tf_product * p) {
    const tf_choice * choice = p->choice;
    division d;
    d.kernel  = in_place(p) ? &tf_in_place : choice->kernel;
    d.batch   = smaller(choice->job_tokens, p->n);
    d.batches = steps(p->n, d.batch);

    // Sizes follow the tile alone, so that a buffer planned for some threads serves fewer.
    const int most_rows = smaller(choice->job_rows, whole_steps(p->m));
    d.scales   = aligned(p->n * sizeof(float));
    d.prepared = aligned(d.kernel->prepared_size(p->k, d.batch));
    d.q        = aligned(p->k);
    d.sums     = aligned(sizeof(int32_t) * d.batch * most_rows);
    d.scratch  = aligned(d.kernel->scratch_size(p->k, d.batch, most_rows));
    d.packed   = p->packed || in_place(p) ? 0 : aligned(choice->layout->row_size(p->k) * most_rows);

    // Equal blocks, and where jobs are few, as many for each thread: none should idle through another's last.
    int blocks = steps(p->m, most_rows);
    while (blocks * d.batches < 4 * p->threads && blocks * d.batches % p->threads) {
        blocks++;
    }
    d.job_rows = whole_steps(steps(p->m, blocks));
    d.blocks   = steps(p->m, d.job_rows);

    // A token's product is short, and cores are never equally fast. Small last jobs let them end together.
    const int tapered = p->n == 1 && p->threads > 1 ? smaller(d.blocks, p->threads) : 0;
    d.full_blocks = d.blocks - tapered;
    d.last_rows   = whole_steps(d.job_rows / 4);
    if (tapered) {
        d.blocks = d.full_blocks + steps(p->m - d.full_blocks * d.job_rows, d.last_rows);
    }
    return d;
}

static size_t thread_at(const division * d, int thread) {
    return d->scales + d->batches * d->prepared + thread * (d->q + d->sums + d->scratch + d->packed);
}

size_t tf_work_size(const tf_product * p) {
    const division d = divide(p);
    return thread_at(&d, p->threads);
}

int tf_prepare_share(const tf_product * p, int thread) {
    const division d = divide(p);
    uint8_t * work = p->work;
    int8_t *  q    = (int8_t *) work + thread_at(&d, thread);
    for (int token = p->n * thread / p->threads; token < p->n * (thread + 1) / p->threads; token++) {
        const int batch = token / d.batch;
        ((float *) work)[token] = tf_quantize(p->k, p->x + token * p->x_stride, q);
        d.kernel->prepare(p->k, smaller(d.batch, p->n - batch * d.batch), token % d.batch, q,
                          work + d.scales + batch * d.prepared);
    }
    return d.blocks * d.batches;
}

void tf_run_job(const tf_product * p, int job, int thread) {
    const division d = divide(p);
    const tf_layout * layout = p->choice->layout;
    uint8_t * work    = p->work;
    int32_t * sums    = (int32_t *) (work + thread_at(&d, thread) + d.q);
    uint8_t * scratch = (uint8_t *) sums + d.sums;

    const int batch = job % d.batches, first_token = batch * d.batch, tokens = smaller(d.batch, p->n - first_token);
    const int block = job / d.batches, full = smaller(block, d.full_blocks);
    const int first_row = full * d.job_rows + (block - full) * d.last_rows;
    const int real_rows = smaller(block < d.full_blocks ? d.job_rows : d.last_rows, p->m - first_row);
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

static void meet(int * arrived, int threads) {
    __atomic_add_fetch(arrived, 1, __ATOMIC_ACQ_REL);
    for (int spins = 0; __atomic_load_n(arrived, __ATOMIC_ACQUIRE) < threads; spins++) {
        if (spins > 100000) sched_yield();  // the thread that we wait for may have no core
    }
}

void tf_repeat_share(const tf_product * product, int thread, const void * const * weights, int count, int * counters) {
    tf_product p = *product;
    for (int i = 0; i < count; i++, counters += 3) {
        p.weights = weights[i];
        const int jobs = tf_prepare_share(&p, thread);
        meet(&counters[0], p.threads);
        for (int job = thread; job < jobs; job = p.threads + __atomic_fetch_add(&counters[1], 1, __ATOMIC_RELAXED)) {
            tf_run_job(&p, job, thread);
        }
        meet(&counters[2], p.threads);
    }
}
