// Attention, divided among the caller's threads. A job is one tile, or where tiles are too few, some chunks of one.
//
// Chunks are merged in order into spans, and those in order into the result, whoever computes them. A job therefore
// leaves one softmax if it is a whole span, and otherwise one for each chunk.
//
//   | if split: what the jobs leave | thread 0: the result, a span, queries, bias, units, two chunks | ...

#include "tile.h"

#define SPAN     8  // chunks
#define FEW_ROWS 8  // whose softmax is small beside a chunk

#define F16_MINUS_INFINITY 0xFC00

typedef struct {
    int group, rows, tile_rows, tiles_of_head, tiles, chunks, depth;
    int split;                          // whether a tile is several jobs
    int may_split;                      // also on fewer threads, for which the work's size must be enough
    int job_chunks, part_chunks, parts; // if it is split; each part leaves a softmax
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
    d.may_split     = a->threads > 1 && d.tiles_of_head == 1 && d.tiles < (d.chunks > 2 ? 4 : 1) * a->threads;
    d.split         = d.may_split && (d.rows <= FEW_ROWS || d.tiles % a->threads != 0);
    d.job_chunks    = larger(1, smaller(SPAN, d.chunks * d.tiles / (4 * a->threads)));
    d.part_chunks   = d.job_chunks == SPAN ? SPAN : 1;
    d.parts         = steps(d.chunks, d.part_chunks);
    d.softmax       = aligned(sizeof(float) * d.tile_rows * (2 + d.depth)) / sizeof(float);
    d.chunks_at     = 2 * d.softmax + aligned(sizeof(float) * d.tile_rows * (d.depth + CHUNK + 1)) / sizeof(float);
    d.thread        = d.chunks_at + (a->packed ? 0 : (chunk_size(a->k.type, a->depth) + chunk_size(a->v.type, a->depth)) / sizeof(float));
    return d;
}

static size_t shared_floats(const division * d) { return d->may_split ? (size_t) d->tiles * d->parts * d->softmax : 0; }

size_t tf_attention_size(const tf_attention * a) {
    const division d = divide(a);
    return sizeof(float) * (shared_floats(&d) + a->threads * d.thread);
}

int tf_attention_jobs(const tf_attention * a) {
    const division d = divide(a);
    return d.split ? d.tiles * steps(d.chunks, d.job_chunks) : d.tiles;
}

int tf_attention_merges(const tf_attention * a) { return divide(a).split; }

static softmax softmax_at(const division * d, float * at) {
    return (softmax){ at + d->tile_rows * d->depth, at + d->tile_rows * (d->depth + 1), at };
}

static softmax of_part(const tf_attention * a, const division * d, int tile_number, int chunk_number) {
    return softmax_at(d, (float *) a->work + ((size_t) tile_number * d->parts + chunk_number / d->part_chunks) * d->softmax);
}

static softmax of_thread(const tf_attention * a, const division * d, int thread) {
    return softmax_at(d, (float *) a->work + shared_floats(d) + thread * d->thread);
}

static softmax of_span(const tf_attention * a, const division * d, int thread) {
    return softmax_at(d, of_thread(a, d, thread).values + d->softmax);
}

static void clear(softmax s, int from, int to, int depth) {
    memset(s.values + from * depth, 0, sizeof(float) * (to - from) * depth);
    for (int row = from; row < to; row++) s.top[row] = NO_SCORE, s.sum[row] = 0.0f;
}

static void merge(softmax s, softmax other, int from, int to, int depth) {
    for (int row = from; row < to; row++) {
        if (other.sum[row] == 0.0f) continue;
        float kept, taken;
        merge_row(s, row, other.top[row], other.sum[row], &kept, &taken);
        for (int i = row * depth; i < (row + 1) * depth; i += LANES) {
            *(floats *) (s.values + i) = fused(floats_at(s.values + i), each(kept), floats_at(other.values + i) * taken);
        }
    }
}

// A causal mask gives later tokens more keys, so they go first and short jobs fill the end.
static tile tile_at(const tf_attention * a, const division * d, int number, int thread) {
    tile t = { .a = a, .group = d->group };
    t.kv_head   = number % a->kv_heads;
    t.sequence  = number / a->kv_heads % a->sequences;
    t.first_row = (d->tiles_of_head - 1 - number / a->kv_heads / a->sequences) * TILE_ROWS;
    t.rows      = smaller(TILE_ROWS, d->rows - t.first_row);
    t.queries   = of_thread(a, d, thread).values + 2 * d->softmax;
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

static void write_rows(const tile * t, softmax s, int from, int to, int depth) {
    const tf_attention * a = t->a;
    for (int row = from; row < to; row++) {
        const float factor = s.sum[row] == 0.0f ? 0.0f : 1.0f / s.sum[row];
        float * restrict y = a->y + (((size_t) t->sequence * a->tokens + token_of(t, row)) * a->heads + head_of(t, row)) * a->depth;
        for (int i = 0; i < a->depth; i++) y[i] = s.values[row * depth + i] * factor;
    }
}

// Merges some chunks into s, which is cleared for the first that can be seen. Returns whether there was one.
static int attend_chunks(tile * t, const division * d, int first, int count, softmax s, char * room) {
    const tf_attention *     a      = t->a;
    const attention_kernel * kernel = tf_choose_attention(a->depth);
    int seen = 0;
    for (int key = first * CHUNK; key < smaller(a->keys, (first + count) * CHUNK); key += CHUNK) {
        chunk c = load_mask(t, key);
        if (!c.end) continue;
        if (!seen++) clear(s, 0, t->rows, d->depth);
        if (!t->has_queries) kernel->load_queries(t);
        t->has_queries = 1;
        c.k = packed_chunk(t, 0, key, &c, room);
        c.v = packed_chunk(t, 1, key, &c, a->packed ? room : room + chunk_size(a->k.type, a->depth));
        kernel->merge_chunk(t, &c, s);
    }
    return seen;
}

void tf_attend(const tf_attention * a, int job, int thread) {
    const division d      = divide(a);
    const softmax  result = of_thread(a, &d, thread), span = of_span(a, &d, thread);
    char *         room   = (char *) (result.values + d.chunks_at);
    tile           t      = tile_at(a, &d, job % d.tiles, thread);
    if (d.split) {
        const int first = job / d.tiles * d.job_chunks;
        for (int at = first; at < smaller(d.chunks, first + d.job_chunks); at += d.part_chunks) {
            const softmax part = of_part(a, &d, job % d.tiles, at);
            if (!attend_chunks(&t, &d, at, d.part_chunks, part, room)) clear(part, 0, t.rows, 0);
        }
        return;
    }
    if (!attend_chunks(&t, &d, 0, SPAN, result, room)) clear(result, 0, t.rows, d.depth);
    for (int at = SPAN; at < d.chunks; at += SPAN) {
        if (attend_chunks(&t, &d, at, SPAN, span, room)) merge(result, span, 0, t.rows, d.depth);
    }
    write_rows(&t, result, 0, t.rows, d.depth);
}

void tf_merge_share(const tf_attention * a, int thread) {
    const division d      = divide(a);
    const softmax  result = of_thread(a, &d, thread), span = of_span(a, &d, thread);
    const int      first  = (int) share_from(d.tiles * d.rows, thread, a->threads), end = (int) share_from(d.tiles * d.rows, thread + 1, a->threads);
    for (int number = first / d.rows; number * d.rows < end; number++) {
        const tile t    = tile_at(a, &d, number, thread);
        const int  from = larger(0, first - number * d.rows), to = smaller(d.rows, end - number * d.rows);
        clear(result, from, to, d.depth);
        for (int start = 0; start < d.chunks; start += SPAN) {
            clear(span, from, to, d.depth);
            for (int at = start; at < smaller(d.chunks, start + SPAN); at += d.part_chunks) merge(span, of_part(a, &d, number, at), from, to, d.depth);
            merge(result, span, from, to, d.depth);
        }
        write_rows(&t, result, from, to, d.depth);
    }
}
