// A whole product of weights in groups, divided among the caller's threads. The work buffer holds:
//
//   | prepared tokens, a batch at a time | thread 0: where its tokens go, scratch, packed rows | thread 1 ... |

#include "product.h"

// Rows that a job packs for a token or two should still be in the cache when it multiplies them.
#define MOST_ROWS_PACKED_FOR_FEW 128

typedef struct {
    int batch, batches;
    row_blocks blocks;
    size_t prepared, y, scratch, packed;  // sizes
} division;

static division divide(const tf_product * p) {
    int most_rows = most_job_rows(p->choice, p->m);
    if (!p->packed && p->n < 16) most_rows = smaller(most_rows, MOST_ROWS_PACKED_FOR_FEW);
    division d;
    d.batch    = smaller(p->choice->job_tokens, p->n);
    d.batches  = steps(p->n, d.batch);
    d.blocks   = divide_rows(p, most_rows, d.batches);
    d.prepared = aligned(kernel_of(p->choice)->prepared_size(p->k / GROUP, d.batch));
    d.y        = aligned(sizeof(float *) * d.batch);
    d.scratch  = aligned(kernel_of(p->choice)->scratch_size(d.batch, most_rows));
    d.packed   = packing_size(p, most_rows);
    return d;
}

static size_t thread_at(const division * d, int thread) {
    return d->batches * d->prepared + thread * (d->y + d->scratch + d->packed);
}

static size_t work_size(const tf_product * p) {
    const division d = divide(p);
    return thread_at(&d, p->threads);
}

// Threads share out groups rather than tokens, so that one token keeps them all busy.
static int prepare_share(const tf_product * p, int thread) {
    const division d = divide(p);
    const int     groups = p->k / GROUP;
    const int64_t first = (int64_t) p->n * groups * thread / p->threads, end = (int64_t) p->n * groups * (thread + 1) / p->threads;
    for (int64_t piece = first; piece < end;) {
        const int token = (int) (piece / groups), batch = token / d.batch, in_batch = token % d.batch;
        for (int group = (int) (piece % groups); group < groups && piece < end; group++, piece++) {
            _Alignas(TF_ALIGNMENT) int8_t q[GROUP];
            const float scale = quantize_group(p, p->x + token * p->x_stride + group * GROUP, q);
            kernel_of(p->choice)->prepare(groups, smaller(d.batch, p->n - batch * d.batch), in_batch, group, q, scale,
                                          (uint8_t *) p->work + batch * d.prepared);
        }
    }
    return d.blocks.count * d.batches;
}

static void run_job(const tf_product * p, int number, int thread) {
    const division d = divide(p);
    const int batch = number % d.batches, block = number / d.batches;
    uint8_t * own = (uint8_t *) p->work + thread_at(&d, thread);
    float **  y   = (float **) own;

    group_job job = job_with_rows(p, 0, &d.blocks, block, own + d.y + d.scratch);
    job.n        = smaller(d.batch, p->n - batch * d.batch);
    job.prepared = (uint8_t *) p->work + batch * d.prepared;
    job.scratch  = own + d.y;
    job.y        = y;
    for (int t = 0; t < job.n; t++) y[t] = p->y + (batch * d.batch + t) * p->y_stride + first_row_of(&d.blocks, block);
    kernel_of(p->choice)->run(&job);
}

const product_kind tf_group_product = { work_size, prepare_share, run_job };
