// Attention. A row is one query head of one token, and a tile is some rows that share a key-value head.
//
// Keys come in chunks, each with a softmax of its own, and the chunks are merged in order. A row is rounded and summed
// by itself, so it gets the same bits alone as in a batch, and however its chunks are shared out. Scores are exponents
// of two, and a softmax's top is a whole number, so that merging scales exactly.
#pragma once

#include "cache.h"

#define TILE_ROWS  96
#define NO_SCORE   (-1e30f)  // finite, so that a row that sees nothing gives no NaN
#define NEGLIGIBLE (-40.0f)  // a score this far below the top weighs nothing, which keeps subnormal numbers away

// Of each row: the largest score so far, the sum of the weights, and the sum of the weighted values.
typedef struct {
    float * top, * sum, * values;
} softmax;

typedef struct {
    const tf_attention * a;
    int sequence, kv_head, group, first_row, rows, has_queries;
    void *  queries;  // with room for [rows][padded depth] floats
    float * units;    // [rows]: what 1 is worth in a query
    float * bias;     // [tokens][CHUNK]
} tile;

// The part of a chunk that some row of a tile can see, in whole strips.
typedef struct {
    const char * k, * v;
    int first, end;
    int biased;  // if not, the mask is all zeros and t->bias is not set
} chunk;

static inline int token_of(const tile * t, int row) { return (t->first_row + row) / t->group; }
static inline int head_of(const tile * t, int row) { return t->kv_head * t->group + (t->first_row + row) % t->group; }

static inline float shrunk(float by) { return by >= NEGLIGIBLE ? power_of_two((int) by) : 0.0f; }

// Merges a row's top and sum with another's. Its values are then fused(its own, kept, theirs * taken).
static inline void merge_row(softmax s, int row, float top, float sum, float * kept, float * taken) {
    const float higher = top > s.top[row] ? top : s.top[row];
    *kept      = shrunk(s.top[row] - higher);
    *taken     = shrunk(top - higher);
    s.sum[row] = s.sum[row] * *kept + sum * *taken;
    s.top[row] = higher;
}

struct attention_kernel {
    void (*load_queries)(const tile * t);
    void (*merge_chunk)(const tile * t, const chunk * c, softmax s);
};
