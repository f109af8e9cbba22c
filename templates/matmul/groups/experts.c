// The products of a mixture of experts. Activations are quantised once. A job is one block of an expert's rows:
// it prepares the tokens that were sent to that expert, for the kernel that suits their number.
//
//   | division | routes | int8 activations | their scales | thread 0: y, prepared, scratch, packed rows | thread 1 ... |

#include "product.h"

#define BATCH 64  // tokens that are prepared at a time

// A route is token * used + slot. Those of expert e are routes[starts[e]] to routes[starts[e + 1] - 1].
typedef struct {
    const tf_choice * few, * many;
    int x_rows;  // for each token
    int most_busy, busy_count;
    row_blocks blocks;
    size_t starts, busy, routes, q, scales, threads;  // offsets
    size_t prepared, scratch, packed, thread_size;    // offsets in a thread's part, and its size
} division;

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static division divide(const tf_product * p) {
    const tf_routing * routing = p->routing;
    const int routes = p->n * routing->used, groups = p->k / GROUP, batch = smaller(BATCH, routes);
    const char * layout = p->encoding->layout->name;

    // Routing is uneven, so even where the mean is low, some experts have a batch.
    const int usual = smaller(p->n, (int) larger(8, routes / routing->experts));
    division d = { .few = tf_choose(layout, p->m, p->k, 1), .many = tf_choose(layout, p->m, p->k, usual) };
    const int most_rows = (int) larger(most_job_rows(d.few, p->m), most_job_rows(d.many, p->m));
    d.x_rows    = routing->x_slot_stride ? routing->used : 1;
    d.most_busy = smaller(routing->experts, routes);
    d.blocks    = divide_rows(p, most_rows, d.most_busy);

    d.starts  = aligned(sizeof(division));
    d.busy    = d.starts + sizeof(int) * (routing->experts + 2);
    d.routes  = d.busy + sizeof(int) * d.most_busy;
    d.q       = aligned(d.routes + sizeof(int) * routes);
    d.scales  = d.q + (size_t) p->n * d.x_rows * p->k;
    d.threads = aligned(d.scales + sizeof(float) * p->n * d.x_rows * groups);

    const group_kernel * few = kernel_of(d.few), * many = kernel_of(d.many);
    d.prepared    = aligned(sizeof(float *) * batch);
    d.scratch     = d.prepared + aligned(larger(few->prepared_size(groups, batch), many->prepared_size(groups, batch)));
    d.packed      = d.scratch + aligned(larger(few->scratch_size(batch, most_rows), many->scratch_size(batch, most_rows)));
    d.thread_size = d.packed + packing_size(p, most_rows);
    return d;
}

static size_t work_size(const tf_product * p) {
    const division d = divide(p);
    return d.threads + p->threads * d.thread_size;
}

static int expert_of(const tf_routing * routing, int route) {
    return routing->ids[route / routing->used * routing->ids_stride + route % routing->used];
}

// A counting sort. It leaves the division in the work buffer, with the list of experts that have a token.
static void sort_routes(const tf_product * p, division d) {
    uint8_t * work   = p->work;
    int *     starts = (int *) (work + d.starts), * busy = (int *) (work + d.busy), * routes = (int *) (work + d.routes);
    const int count  = p->n * p->routing->used;
    memset(starts, 0, d.busy - d.starts);
    for (int route = 0; route < count; route++) starts[expert_of(p->routing, route) + 2]++;
    for (int expert = 0; expert < p->routing->experts; expert++) {
        if (starts[expert + 2]) busy[d.busy_count++] = expert;
        starts[expert + 2] += starts[expert + 1];
    }
    for (int route = 0; route < count; route++) routes[starts[expert_of(p->routing, route) + 1]++] = route;
    *(division *) work = d;
}

static int prepare_share(const tf_product * p, int thread) {
    const division d = divide(p);
    if (thread == 0) sort_routes(p, d);

    uint8_t *     work   = p->work;
    const int     groups = p->k / GROUP;
    const int64_t pieces = (int64_t) p->n * d.x_rows * groups;
    for (int64_t piece = pieces * thread / p->threads; piece < pieces * (thread + 1) / p->threads; piece++) {
        const int     row = (int) (piece / groups);
        const float * x   = p->x + row / d.x_rows * p->x_stride + row % d.x_rows * p->routing->x_slot_stride;
        ((float *) (work + d.scales))[piece] = quantize_group(p, x + piece % groups * GROUP, (int8_t *) work + d.q + piece * GROUP);
    }
    return d.most_busy * d.blocks.count;
}

static void run_job(const tf_product * p, int number, int thread) {
    uint8_t *        work = p->work;
    const division * d    = p->work;
    const int block = number % d->blocks.count, used = p->routing->used;
    if (number / d->blocks.count >= d->busy_count) return;

    const int   expert = ((const int *) (work + d->busy))[number / d->blocks.count];
    const int * starts = (const int *) (work + d->starts) + expert;
    uint8_t *   own    = work + d->threads + thread * d->thread_size;
    float **    y      = (float **) own;

    group_job job = job_with_rows(p, expert, &d->blocks, block, own + d->packed);
    job.prepared = own + d->prepared;
    job.scratch  = own + d->scratch;
    job.y        = y;
    for (int first = starts[0]; first < starts[1]; first += BATCH) {
        job.n = smaller(BATCH, starts[1] - first);
        const group_kernel * kernel = kernel_of(job.n < d->many->from_tokens ? d->few : d->many);
        for (int t = 0; t < job.n; t++) {
            const int    route = ((const int *) (work + d->routes))[first + t], token = route / used;
            const size_t piece = (size_t) (d->x_rows > 1 ? route : token) * job.groups;
            y[t] = p->y + token * p->y_stride + route % used * p->routing->y_slot_stride + first_row_of(&d->blocks, block);
            for (int group = 0; group < job.groups; group++) {
                kernel->prepare(job.groups, job.n, t, group, (const int8_t *) work + d->q + (piece + group) * GROUP,
                                ((const float *) (work + d->scales))[piece + group], own + d->prepared);
            }
        }
        kernel->run(&job);
    }
}

const product_kind tf_expert_product = { work_size, prepare_share, run_job };
