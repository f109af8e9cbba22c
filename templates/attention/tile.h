// Attention in float32. A row is one query head of one token, and a tile is some rows that share a key-value head.
//
// Keys come in chunks, each with a softmax of its own, and the chunks are merged in order. Sums over the depth run
// across the vector lanes. So a row gets the same bits alone as in a batch, and however its chunks are shared out.
#pragma once

#include "../common/arithmetic.h"
#include "../common/library.h"

#define CHUNK     128          // keys
#define KEY_STEP  16           // keys that are scored, or skipped, together
#define TILE_ROWS 96
#define SLICE     (4 * LANES)  // columns of the values that are weighed together
#define NO_SCORE  (-1e30f)     // finite, so that a row that sees nothing gives no NaN

static inline int padded(int depth) { return steps(depth, SLICE) * SLICE; }

// Of each row: the largest score so far, the sum of the weights, and the sum of the weighted values.
typedef struct {
    float * top, * sum, * values;
} softmax;

typedef struct {
    const tf_attention * a;
    int sequence, kv_head, group, first_row, rows;
    float * queries;  // [rows][padded depth], times the scale
    float * scores;   // [rows][CHUNK]
    float * bias;     // [tokens][CHUNK]
    float * cache;    // [KEY_STEP][padded depth], or [CHUNK][SLICE]
} tile;

static inline int token_of(const tile * t, int row) { return (t->first_row + row) / t->group; }
static inline int head_of(const tile * t, int row) { return t->kv_head * t->group + (t->first_row + row) % t->group; }

// Merges a row's top and sum with another's. Its values are then fused(theirs, taken, its own * kept).
static inline void merge_row(softmax s, int row, float top, float sum, float * kept, float * taken) {
    const int   rises  = top > s.top[row];
    const float shrink = exponential(each(rises ? s.top[row] - top : top - s.top[row]))[0];
    *kept  = rises ? shrink : 1.0f;
    *taken = rises ? 1.0f : shrink;
    s.sum[row] = s.sum[row] * *kept + sum * *taken;
    if (rises) s.top[row] = top;
}

// Merges the chunk that starts at `key` into s. Only its keys from `first` to `end` can be seen, and t->bias has their mask.
typedef void attention_kernel(const tile * t, int key, int first, int end, softmax s);

attention_kernel * tf_choose_attention(int depth);
