// Attention, divided among the caller's threads. A job is one tile, or where tiles are too few, some chunks of one.
//
//   | if split: a softmax for each chunk of each tile | thread 0: a softmax, queries, units, bias, two chunks | ...

#include "tile.h"

#define MOST_SPLIT_CHUNKS 8  // in a job; each fetches the start of the next
#define FEW_ROWS          8  // whose softmax is small beside a chunk

#define F16_MINUS_INFINITY 0xFC00

typedef struct {
    int group, rows, tile_rows, tiles_of_head, tiles, chunks, depth;
    int split;                // whether a tile is several jobs
    int job_chunks;
    size_t softmax, chunks_at, thread;  // floats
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

    // A short context is not worth another barrier if every thread has a tile, nor are many rows if the tiles go round.
    const int enough = d.tiles >= (d.chunks > 2 ? 4 : 1) * a->threads || (d.rows > FEW_ROWS && d.tiles % a->threads == 0);
    d.split      = a->threads > 1 && d.tiles_of_head == 1 && !enough;
    d.job_chunks = d.split ? larger(1, smaller(MOST_SPLIT_CHUNKS, d.chunks * d.tiles / (8 * a->threads))) : d.chunks;
    d.softmax    = aligned(sizeof(float) * d.tile_rows * (2 + d.depth)) / sizeof(float);
    d.chunks_at  = d.softmax + aligned(sizeof(float) * d.tile_rows * (d.depth + CHUNK + 1)) / sizeof(float);
    d.thread     = d.chunks_at + (a->packed ? 0 : (chunk_size(a->k.type, a->depth) + chunk_size(a->v.type, a->depth)) / sizeof(float));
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

static softmax of_chunk(const tf_attention * a, const division * d, int tile_number, int chunk_number) {
    return softmax_at(d, (float *) a->work + ((size_t) tile_number * d->chunks + chunk_number) * d->softmax);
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
    t.bias      = (float *) t.queries + d->tile_rows * d->depth;
    t.units     = t.bias + d->tile_rows * CHUNK;
    return t;
}

// A token's mask for a chunk. Keys past the last are hidden, in `room`.
static const uint8_t * mask_of(const tile * t, int token, int key, uint16_t * room) {
    const int       count = smaller(CHUNK, t->a->keys - key);
    const uint8_t * mask  = t->a->mask.data ? (const uint8_t *) row_of(&t->a->mask, token, 0, t->sequence) + 2 * key : NULL;
    if (mask && count == CHUNK) return mask;
    for (int i = 0; i < CHUNK; i++) room[i] = i < count ? 0 : F16_MINUS_INFINITY;
    return mask ? memcpy(room, mask, 2 * count) : room;
}

// Finds what the tile can see of a chunk, and fills t->bias unless that is all of it. Nothing is seen if `end` is 0.
static chunk load_mask(const tile * t, int key) {
    const int first = token_of(t, 0), last = token_of(t, t->rows - 1);
    uint16_t  room[CHUNK];
    uint64_t  any[CHUNK / 4] = { 0 }, visible[CHUNK / 4] = { 0 };
    for (int token = first; token <= last; token++) {
        const uint8_t * mask = mask_of(t, token, key, room);
        for (int line = 0; line < 2 * CHUNK; line += 64) prefetch_far(mask, 2 * CHUNK + line);
        for (int i = 0; i < CHUNK / 4; i++) {
            uint64_t four;
            memcpy(&four, mask + 8 * i, sizeof(four));
            any[i] |= four;
            visible[i] |= four ^ F16_MINUS_INFINITY * 0x0001000100010001u;
        }
    }
    chunk c = { .first = CHUNK };
    for (int i = 0; i < CHUNK / 4; i++) {
        c.biased |= any[i] != 0;
        if (visible[i]) c.first = smaller(c.first, 4 * i / STRIP * STRIP), c.end = (4 * i / STRIP + 1) * STRIP;
    }
    for (int token = first; c.biased && c.end && token <= last; token++) {
        const uint8_t * mask = mask_of(t, token, key, room);
        for (int i = c.first; i < c.end; i += LANES) *(floats *) (t->bias + (token - first) * CHUNK + i) = from_f16(mask + 2 * i) * LOG2_E;
    }
    return c;
}

// A chunk of a packed cache is read in place. Rows are packed into `room` first, so that they give the same bits.
static const char * packed_chunk(const tile * t, int has_values, int key, const chunk * c, char * room) {
    const tf_attention * a    = t->a;
    const tf_rows *      rows = has_values ? &a->v : &a->k;
    if (a->packed) return row_of(rows, 0, t->kv_head, t->sequence) + key / CHUNK * chunk_size(rows->type, a->depth);

    static const char zeros[2 * TF_MOST_DEPTH];
    const tf_cache cache = { room, rows->type, a->depth, has_values };
    const int      end   = smaller(c->end, a->keys - key);
    tf_write_cache(&cache, c->first, end - c->first, row_of(rows, key + c->first, t->kv_head, t->sequence), rows->token_stride);
    tf_write_cache(&cache, end, c->end - end, zeros, 0);
    return room;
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

    const attention_kernel * kernel = tf_choose_attention(a->depth);
    char *                   room   = (char *) (of_thread(a, &d, thread).values + d.chunks_at);
    for (int number = first, loaded = 0; number < smaller(d.chunks, first + d.job_chunks); number++) {
        chunk c = load_mask(&t, number * CHUNK);
        if (d.split) clear(&d, s = of_chunk(a, &d, job % d.tiles, number), c.end != 0);
        if (!c.end) continue;
        if (!loaded++) kernel->load_queries(&t);
        c.k = packed_chunk(&t, 0, number * CHUNK, &c, room);
        c.v = packed_chunk(&t, 1, number * CHUNK, &c, a->packed ? room : room + chunk_size(a->k.type, a->depth));
        kernel->merge_chunk(&t, &c, s);
    }
    if (!d.split) write_rows(&t, d.depth, s);
}

void tf_merge_share(const tf_attention * a, int thread) {
    const division d = divide(a);
    for (int number = thread; number < d.tiles; number += a->threads) {
        const tile    t = tile_at(a, &d, number, thread);
        const softmax s = of_thread(a, &d, thread);
        clear(&d, s, 1);
        for (int at = 0; at < d.chunks; at++) {
            const softmax part = of_chunk(a, &d, number, at);
            for (int row = 0; row < t.rows; row++) {
                if (part.sum[row] == 0.0f) continue;
                float kept, taken;
                merge_row(s, row, part.top[row], part.sum[row], &kept, &taken);
                for (int i = row * d.depth; i < (row + 1) * d.depth; i += LANES) {
                    *(floats *) (s.values + i) = fused(floats_at(s.values + i), each(kept), floats_at(part.values + i) * taken);
                }
            }
        }
        write_rows(&t, d.depth, s);
    }
}
