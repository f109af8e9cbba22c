// The products of a mixture of experts. Activations are quantised once. A job is one range of an expert's bands:
// it prepares the tokens that were sent to that expert, for the kernel that suits their number.
//
//   | division | routes | int8 activations | their scales | thread 0: bands, prepared, scratch, packed bands | thread 1 ... |

#include "../jobs.h"

#define BATCH 64  // tokens that are prepared at a time

// A route is token * used + slot. Those of expert e are routes[starts[e]] to routes[starts[e + 1] - 1].
typedef struct {
    const tf_choice * few, * many;
    int x_rows;  // for each token
    int most_busy, busy_count;
    ranges ranges;
    size_t starts, busy, routes, q, scales, threads;  // offsets
    size_t prepared, scratch, packed, thread_size;    // offsets in a thread's part, and its size
} division;

static size_t larger_size(size_t a, size_t b) { return a > b ? a : b; }

static division divide(const tf_product * p) {
    const tf_routing * routing = p->routing;
    const int routes = p->n * routing->used, groups = p->k / BLOCK, batch = smaller(BATCH, routes);
    const int m = p->matrices[0].m, bands = steps(m, BAND_ROWS);
    const char * layout = p->choice->layout->name;

    // Routing is uneven, so even where the mean is low, some experts have a batch.
    const int usual = smaller(p->n, larger(8, routes / routing->experts));
    // A tile for some number of threads was timed with all of them on one matrix, so it is not asked for.
    division d = { .few = tf_choose(layout, m, p->k, 1, 0), .many = tf_choose(layout, m, p->k, usual, 0) };
    const int most = smaller(bands, larger(d.few->job_rows, d.many->job_rows) / BAND_ROWS), most_rows = most * BAND_ROWS;
    d.x_rows    = routing->x_slot_stride ? routing->used : 1;
    d.most_busy = smaller(routing->experts, routes);
    d.ranges    = divide_bands(p, bands, most, d.most_busy);

    d.starts  = aligned(sizeof(division));
    d.busy    = d.starts + sizeof(int) * (routing->experts + 2);
    d.routes  = d.busy + sizeof(int) * d.most_busy;
    d.q       = aligned(d.routes + sizeof(int) * routes);
    d.scales  = d.q + (size_t) p->n * d.x_rows * p->k;
    d.threads = aligned(d.scales + sizeof(float) * p->n * d.x_rows * groups);

    const tf_kernel * few = d.few->kernel, * many = d.many->kernel;
    d.prepared    = aligned(sizeof(band) * most);
    d.scratch     = d.prepared + aligned(larger_size(few->prepared_size(groups, batch), many->prepared_size(groups, batch)));
    d.packed      = d.scratch + aligned(larger_size(few->scratch_size(groups, batch, most_rows), many->scratch_size(groups, batch, most_rows)));
    d.thread_size = d.packed + (p->packed ? 0 : most * band_size(p));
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
    const int     groups = p->k / BLOCK;
    const int64_t pieces = (int64_t) p->n * d.x_rows * groups;
    for (int64_t piece = share_from(pieces, thread, p->threads); piece < share_from(pieces, thread + 1, p->threads); piece++) {
        const int     row = (int) (piece / groups);
        const float * x   = p->x + row / d.x_rows * p->x_stride + row % d.x_rows * p->routing->x_slot_stride;
        for (size_t line = 0; line < sizeof(float) * BLOCK; line += 64) prefetch(x + piece % groups * BLOCK, 2048 + line);
        ((float *) (work + d.scales))[piece] = quantize_group(p, x + piece % groups * BLOCK, (int8_t *) work + d.q + piece * BLOCK);
    }
    return d.most_busy * d.ranges.count;
}

static void run_job(const tf_product * p, int number, int thread) {
    uint8_t *        work = p->work;
    const division * d    = p->work;
    if (number / d->ranges.count >= d->busy_count) return;

    const int   expert = ((const int *) (work + d->busy))[number / d->ranges.count];
    const int * starts = (const int *) (work + d->starts) + expert;
    const int   first_band = first_band_of(&d->ranges, number % d->ranges.count);
    uint8_t *   own    = work + d->threads + thread * d->thread_size;
    band *      bands  = (band *) own;

    job j = {
        .product = p, .layout = (const block_layout *) p->encoding->layout, .blocks = p->k / BLOCK,
        .bands = bands, .band_count = smaller(d->ranges.bands, steps(p->matrices[0].m, BAND_ROWS) - first_band),
        .prepared = own + d->prepared, .scratch = own + d->scratch,
    };
    for (int i = 0; i < j.band_count; i++) {
        bands[i] = packed_band(p, p->matrices, expert, first_band + i, own + d->packed + (p->packed ? 0 : i * band_size(p)));
    }
    for (int first = starts[0]; first < starts[1]; first += BATCH) {
        j.n      = smaller(BATCH, starts[1] - first);
        j.routes = (const int *) (work + d->routes) + first;
        const tf_choice * choice = j.n < d->many->from_tokens ? d->few : d->many;
        for (int t = 0; t < j.n; t++) {
            const size_t piece = (size_t) (d->x_rows > 1 ? j.routes[t] : j.routes[t] / p->routing->used) * j.blocks;
            for (int block = 0; block < j.blocks; block++) {
                choice->kernel->prepare(j.blocks, j.n, t, block, (const int8_t *) work + d->q + (piece + block) * BLOCK,
                                        ((const float *) (work + d->scales))[piece + block], own + d->prepared);
            }
        }
        j.prefetch = choice->prefetch;
        choice->kernel->run(&j);
    }
}

const product_kind tf_expert_product = { work_size, prepare_share, run_job };
