// What the products of whole matrices and of experts share: their division into jobs, and their inputs.
// A job is one range of bands times one batch of tokens. cuts.h says when it has only a part of the columns.
#pragma once

#include "kernel.h"

typedef struct {
    int count, bands;
    int full_count, last_bands;  // the ranges after these have fewer bands
} ranges;

static inline ranges equal_ranges(int bands, int most_count) {
    const int each = steps(bands, most_count), count = steps(bands, each);
    return (ranges){ .count = count, .bands = each, .full_count = count, .last_bands = each };
}

static inline ranges divide_bands(const tf_product * p, int bands, int most, int batches) {
    // Equal ranges, and where jobs are few, as many for each thread: none should idle through another's last.
    int count = steps(bands, most);
    while (count * batches < 4 * p->threads && count * batches % p->threads) {
        count++;
    }
    ranges r = equal_ranges(bands, count);

    // A short product has few jobs, and cores are never equally fast. Small last jobs let them end together.
    const int tapered = p->n == 1 && p->threads > 1 && !p->routing ? smaller(r.count, p->threads) : 0;
    r.full_count = r.count - tapered;
    r.last_bands = steps(r.bands, 4);
    if (tapered) {
        r.count = r.full_count + steps(bands - r.full_count * r.bands, r.last_bands);
    }
    return r;
}

static inline int first_band_of(const ranges * r, int range) {
    const int full = smaller(range, r->full_count);
    return full * r->bands + (range - full) * r->last_bands;
}

static inline size_t band_size(const tf_product * p) { return BAND_ROWS * p->choice->layout->row_size(p->k); }

// A band of a matrix, or of one of its experts. Unless it is packed already, it is packed into `spare`.
static inline band packed_band(const tf_product * p, const tf_matrix * matrix, int expert, int number, uint8_t * spare) {
    const uint8_t * weights = matrix->weights;
    band b = { spare, matrix, number * BAND_ROWS, smaller(BAND_ROWS, matrix->m - number * BAND_ROWS), NULL };
    if (p->packed) {
        b.weights = weights + ((size_t) expert * steps(matrix->m, BAND_ROWS) + number) * band_size(p);
    } else if (p->encoding) {
        weights += (size_t) expert * matrix->m * file_row_size((const group_encoding *) p->encoding, p->k);
        p->encoding->pack(matrix->m, p->k, weights, b.first_row, BAND_ROWS, spare);
    } else {
        p->choice->layout->pack(matrix->m, p->k, weights, b.first_row, BAND_ROWS, spare);
    }
    return b;
}

// Rounds a block of activations, of which `count` exist, and puts them in the order of the packed columns.
static inline void round_block(column_order order, int count, const float * x, float scale, int8_t * restrict q) {
    _Alignas(TF_ALIGNMENT) int8_t planes[BLOCK];
    int8_t * rounded = order == IN_TURN ? q : planes;
    if (count < BLOCK) memset(rounded, 0, BLOCK);
    tf_round(count, x, scale, rounded);
    if (order == IN_TURN) return;

    const int8_t * first = planes + (order == PLANES_UP ? 0 : 96);
    const int      step  = order == PLANES_UP ? 32 : -32;
    for (int j = 0; j < 32; j++) {
        for (int field = 0; field < 4; field++) q[4 * j + field] = first[step * field + j];
    }
}

// Returns the scale by which q is to be multiplied.
static inline float quantize_group(const tf_product * p, const float * x, int8_t * q) {
    const float scale = tf_scale_for(BLOCK, x);
    round_block(((const group_encoding *) p->encoding)->order, BLOCK, x, scale, q);
    return 1.0f / scale;
}

// The three steps of tf_library, for one kind of product.
typedef struct {
    size_t (*work_size)(const tf_product * product);
    int (*prepare_share)(const tf_product * product, int thread);
    void (*run_job)(const tf_product * product, int number, int thread);
} product_kind;

extern const product_kind tf_dense_product, tf_expert_product;
