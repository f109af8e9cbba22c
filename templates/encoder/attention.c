// Attention for the encoder of pictures, where each of thousands of patches sees all the others.
//
// Each lane of a vector is a query. The softmax then needs no sum across lanes, a head's depth need not be whole vectors,
// and one loop serves both products: it multiplies vectors of queries or of their weights by single keys or values.

#include "../common/arithmetic.h"
#include "../common/library.h"

#define VECTORS      3
#define TILE_QUERIES (VECTORS * LANES)
#define TILE_ROWS    4    // keys, or columns of the values
#define JOB_QUERIES  192  // that share the widening of the keys and values
#define CHUNK        64   // keys

typedef floats queries[VECTORS];

typedef struct {
    queries q[TF_MOST_DEPTH], y[TF_MOST_DEPTH];
    queries most, total;  // of the scores so far, and of their exponentials
} tile;

typedef struct {
    tile    tiles[JOB_QUERIES / TILE_QUERIES];
    queries scores[CHUNK];
    float   k[CHUNK * TF_MOST_DEPTH], v[CHUNK * TF_MOST_DEPTH];
} scratch;

size_t tf_full_attention_size(const tf_full_attention * a) { return a->threads * sizeof(scratch); }

int tf_full_attention_jobs(const tf_full_attention * a) { return a->heads * steps(a->tokens, JOB_QUERIES); }

// sums[r] += vectors[i] * singles[r * row_stride + i * step], for each i below `count`.
static EXPANDED void multiply(int count, queries * vectors, const float * singles, int row_stride, int step, queries * sums) {
    for (int i = 0; i < count; i++, singles += step) {
        queries given;
        _Pragma("GCC unroll 3")
        for (int v = 0; v < VECTORS; v++) {
            given[v] = vectors[i][v];
            IN_ORDER(given[v]);
        }
        _Pragma("GCC unroll 4")
        for (int r = 0; r < TILE_ROWS; r++) {
            const floats single = each(singles[r * row_stride]);
            _Pragma("GCC unroll 3")
            for (int v = 0; v < VECTORS; v++) sums[r][v] = fused(given[v], single, sums[r][v]);
        }
    }
}

// The rows are padded with zeros to whole tiles.
static void widen(const tf_rows * rows, int head, int first, int count, int depth, float * to) {
    for (int key = 0; key < count; key++, to += depth) {
        const char * row = row_of(rows, first + key, head, 0);
        int          i   = 0;
        prefetch_far(row, CHUNK * rows->token_stride);
        prefetch_far(row, CHUNK * rows->token_stride + 64);
        for (; i + LANES <= depth; i += LANES) *(floats *) (to + i) = from_f16(row + 2 * i);
        for (; i < depth; i++) to[i] = one_f16(row + 2 * i);
    }
    memset(to, 0, (steps(count, TILE_ROWS) * TILE_ROWS - count) * depth * sizeof(float));
}

#define FOR_TILE(r, v) _Pragma("GCC unroll 4") for (int r = 0; r < TILE_ROWS; r++) _Pragma("GCC unroll 3") for (int v = 0; v < VECTORS; v++)

static void attend_to_chunk(tile * t, scratch * s, int keys, int depth) {
    for (int key = 0; key < keys; key += TILE_ROWS) {
        queries sums[TILE_ROWS] = { 0 };
        multiply(depth, t->q, s->k + key * depth, depth, 1, sums);
        FOR_TILE(r, v) s->scores[key + r][v] = sums[r][v];
    }
    queries most, shrink;
    for (int v = 0; v < VECTORS; v++) most[v] = t->most[v];
    for (int key = 0; key < keys; key++) {
        for (int v = 0; v < VECTORS; v++) most[v] = highest(most[v], s->scores[key][v]);
    }
    for (int v = 0; v < VECTORS; v++) {
        floats total = { 0 };
        // Weights are kept above 1e-26, since their products would otherwise be denormal, and slow.
        for (int key = 0; key < keys; key++) total += s->scores[key][v] = exponential(highest(s->scores[key][v] - most[v], each(-60.0f)));
        shrink[v]   = exponential(t->most[v] - most[v]);
        t->total[v] = fused(t->total[v], shrink[v], total);
        t->most[v]  = most[v];
    }
    for (int column = 0; column < depth; column += TILE_ROWS) {
        queries sums[TILE_ROWS] = { 0 };
        multiply(keys, s->scores, s->v + column, 1, depth, sums);
        FOR_TILE(r, v) t->y[column + r][v] = fused(t->y[column + r][v], shrink[v], sums[r][v]);
    }
}

void tf_attend_fully(const tf_full_attention * a, int job, int thread) {
    scratch * s      = (scratch *) a->work + thread;
    const int blocks = steps(a->tokens, JOB_QUERIES), head = job / blocks, first = job % blocks * JOB_QUERIES;
    const int count  = smaller(JOB_QUERIES, a->tokens - first), tiles = steps(count, TILE_QUERIES);
    for (int i = 0; i < tiles * TILE_QUERIES; i++) {
        tile *        t = &s->tiles[i / TILE_QUERIES];
        const int     v = i % TILE_QUERIES / LANES, lane = i % LANES;
        const float * q = (const float *) row_of(&a->q, first + smaller(i, count - 1), head, 0);
        for (int d = 0; d < a->depth; d++) {
            t->q[d][v][lane] = q[d] * a->scale;
            t->y[d][v][lane] = 0;
        }
        t->most[v][lane]  = -__builtin_inff();
        t->total[v][lane] = 0;
    }
    for (int key = 0; key < a->tokens; key += CHUNK) {
        const int keys = smaller(CHUNK, a->tokens - key);
        widen(&a->k, head, key, keys, a->depth, s->k);
        widen(&a->v, head, key, keys, a->depth, s->v);
        for (int t = 0; t < tiles; t++) attend_to_chunk(&s->tiles[t], s, keys, a->depth);
    }
    for (int i = 0; i < count; i++) {
        const tile * t = &s->tiles[i / TILE_QUERIES];
        const int    v = i % TILE_QUERIES / LANES, lane = i % LANES;
        const float  share = 1.0f / t->total[v][lane];
        float *      y     = a->y + ((size_t) (first + i) * a->heads + head) * a->depth;
        for (int d = 0; d < a->depth; d++) y[d] = t->y[d][v][lane] * share;
    }
}
