// Attention, divided among the caller's threads. A job is one tile, or where tiles are too few, some chunks of one.
//
//   | if split: a softmax for each chunk of each tile | thread 0: a softmax, queries, scores, bias, cache | ...

#include "tile.h"

#define MOST_SPLIT_CHUNKS 4  // in a job; each fetches the next one's keys

#define F16_MINUS_INFINITY 0xFC00

typedef struct {
    int group, rows, tile_rows, tiles_of_head, tiles, chunks, depth;
    int split;                // whether a tile is several jobs
    int job_chunks;
    size_t softmax, thread;  // floats
} division;

static division divide(const tf_attention * a) {
    division d;
    d.group         = a->heads / a->kv_heads;
    d.rows          = a->tokens * d.group;
    d.tile_rows     = smaller(d.rows, TILE_ROWS);
    d.tiles_of_head = steps(d.rows, TILE_ROWS);
    d.tiles         = d.tiles_of_head * a->kv_heads * a->sequences;
    d.chunks        = steps(a->keys, CHUNK);
    d.depth         = padded(a->depth);

    // A short context is not worth another barrier, if every thread has a tile.
    d.split      = a->threads > 1 && d.tiles_of_head == 1 && d.tiles < (d.chunks > 2 ? 4 : 1) * a->threads;
    d.job_chunks = d.split ? larger(1, smaller(MOST_SPLIT_CHUNKS, d.chunks * d.tiles / (8 * a->threads))) : d.chunks;
    d.softmax    = aligned(sizeof(float) * d.tile_rows * (2 + d.depth)) / sizeof(float);
    d.thread     = d.softmax + (size_t) d.tile_rows * (d.depth + 2 * CHUNK) + larger(KEY_STEP * d.depth, CHUNK * SLICE);
    return d;
}

static size_t shared_floats(const division * d) { return d->split ? (size_t) d->tiles * d->chunks * d->softmax : 0; }

size_t tf_attention_size(const tf_attention * a) {
    const division d = divide(a);
    return sizeof(float) * (shared_floats(&d) + a->threads * d.thread);
}

int tf_attention_jobs(const tf_attention * a) {
    const division d = divide(a);
    return d.tiles * steps(d.chunks, d.job_chunks);
}

int tf_attention_merges(const tf_attention * a) { return divide(a).split; }

static softmax softmax_at(const division * d, float * at) {
    return (softmax){ at + d->tile_rows * d->depth, at + d->tile_rows * (d->depth + 1), at };
}

static softmax of_chunk(const tf_attention * a, const division * d, int tile_number, int chunk) {
    return softmax_at(d, (float *) a->work + ((size_t) tile_number * d->chunks + chunk) * d->softmax);
}

static softmax of_thread(const tf_attention * a, const division * d, int thread) {
    return softmax_at(d, (float *) a->work + shared_floats(d) + thread * d->thread);
}

static void clear(const division * d, softmax s, int with_values) {
    if (with_values) memset(s.values, 0, sizeof(float) * d->tile_rows * d->depth);
    for (int row = 0; row < d->tile_rows; row++) s.top[row] = NO_SCORE, s.sum[row] = 0.0f;
}

// A causal mask gives later tokens more keys, so they go first and short jobs fill the end.
static tile tile_at(const tf_attention * a, const division * d, int number, int thread) {
    tile t = { .a = a, .group = d->group };
    t.kv_head   = number % a->kv_heads;
    t.sequence  = number / a->kv_heads % a->sequences;
    t.first_row = (d->tiles_of_head - 1 - number / a->kv_heads / a->sequences) * TILE_ROWS;
    t.rows      = smaller(TILE_ROWS, d->rows - t.first_row);
    t.queries   = of_thread(a, d, thread).values + d->softmax;
    t.scores    = t.queries + d->tile_rows * d->depth;
    t.bias      = t.scores + d->tile_rows * CHUNK;
    t.cache     = t.bias + d->tile_rows * CHUNK;
    return t;
}

static void load_queries(const tile * t, int depth) {
    for (int row = 0; row < t->rows; row++) {
        const float * restrict from = (const float *) row_of(&t->a->q, token_of(t, row), head_of(t, row), t->sequence);
        float * restrict       to   = t->queries + row * depth;
        for (int i = 0; i < t->a->depth; i++) to[i] = from[i] * t->a->scale;
        for (int i = t->a->depth; i < depth; i++) to[i] = 0.0f;
    }
}

// Fills t->bias, and returns a bit for each step of the chunk's keys that some row can see.
static unsigned load_mask(const tile * t, int key) {
    const int count = smaller(CHUNK, t->a->keys - key);
    unsigned  seen  = 0;
    for (int token = token_of(t, 0); token <= token_of(t, t->rows - 1); token++) {
        uint16_t        last[CHUNK];
        const uint8_t * mask = (const uint8_t *) row_of(&t->a->mask, token, 0, t->sequence) + 2 * key;
        if (count < CHUNK) {
            for (int i = count; i < CHUNK; i++) last[i] = F16_MINUS_INFINITY;
            mask = memcpy(last, mask, 2 * count);
        }
        prefetch(mask, 2 * CHUNK);
        for (int step = 0; step < CHUNK / KEY_STEP; step++) {
            uint64_t fours[KEY_STEP / 4], visible = 0;
            memcpy(fours, mask + 2 * step * KEY_STEP, sizeof(fours));
            for (int i = 0; i < KEY_STEP / 4; i++) visible |= fours[i] ^ F16_MINUS_INFINITY * 0x0001000100010001u;
            seen |= (unsigned) (visible != 0) << step;
        }
        float * bias = t->bias + (token - token_of(t, 0)) * CHUNK;
        for (int i = 0; i < CHUNK; i += LANES) *(floats *) (bias + i) = from_f16(mask + 2 * i);
    }
    return seen;
}

static void write_rows(const tile * t, int depth, softmax s) {
    const tf_attention * a = t->a;
    for (int row = 0; row < t->rows; row++) {
        const float factor = s.sum[row] == 0.0f ? 0.0f : 1.0f / s.sum[row];
        float * restrict y = a->y + (((size_t) t->sequence * a->tokens + token_of(t, row)) * a->heads + head_of(t, row)) * a->depth;
        for (int i = 0; i < a->depth; i++) y[i] = s.values[row * depth + i] * factor;
    }
}

void tf_attend(const tf_attention * a, int job, int thread) {
    const division d = divide(a);
    const tile     t = tile_at(a, &d, job % d.tiles, thread);
    const int  first = job / d.tiles * d.job_chunks;
    softmax s = of_thread(a, &d, thread);
    if (!d.split) clear(&d, s, 1);

    for (int chunk = first, loaded = 0; chunk < smaller(d.chunks, first + d.job_chunks); chunk++) {
        const unsigned seen = load_mask(&t, chunk * CHUNK);
        if (d.split) clear(&d, s = of_chunk(a, &d, job % d.tiles, chunk), seen != 0);
        if (!seen) continue;
        if (!loaded++) load_queries(&t, d.depth);
        tf_choose_attention(a->depth)(&t, chunk * CHUNK, __builtin_ctz(seen) * KEY_STEP, (32 - __builtin_clz(seen)) * KEY_STEP, s);
    }
    if (!d.split) write_rows(&t, d.depth, s);
}

void tf_merge_share(const tf_attention * a, int thread) {
    const division d = divide(a);
    for (int number = thread; number < d.tiles; number += a->threads) {
        const tile    t = tile_at(a, &d, number, thread);
        const softmax s = of_thread(a, &d, thread);
        clear(&d, s, 1);
        for (int chunk = 0; chunk < d.chunks; chunk++) {
            const softmax part = of_chunk(a, &d, number, chunk);
            for (int row = 0; row < t.rows; row++) {
                if (part.sum[row] == 0.0f) continue;
                float kept, taken;
                merge_row(s, row, part.top[row], part.sum[row], &kept, &taken);
                for (int i = row * d.depth; i < (row + 1) * d.depth; i += LANES) {
                    *(floats *) (s.values + i) = fused(floats_at(part.values + i), each(taken), floats_at(s.values + i) * kept);
                }
            }
        }
        write_rows(&t, d.depth, s);
    }
}
