// What the products of one matrix and of experts share.
#pragma once

#include "../jobs.h"
#include "groups.h"

static inline const group_kernel * kernel_of(const tf_choice * choice) { return (const group_kernel *) choice->kernel; }

// Returns the scale by which q is to be multiplied. The columns come in the order of the packed weights.
static inline float quantize_group(const tf_product * p, const float * x, int8_t * restrict q) {
    for (size_t line = 0; line < sizeof(float) * GROUP; line += 64) prefetch((const uint8_t *) x, PREFETCH_DISTANCE + line);
    if (!((const group_encoding *) p->encoding)->planar) {
        return 1.0f / tf_quantize(GROUP, x, q);
    }
    int8_t      planes[GROUP];
    const float scale = 1.0f / tf_quantize(GROUP, x, planes);
    for (int j = 0; j < 32; j++) {
        for (int field = 0; field < 4; field++) q[4 * j + field] = planes[32 * field + j];
    }
    return scale;
}

static inline size_t packing_size(const tf_product * p, int most_rows) {
    return p->packed ? 0 : aligned(p->encoding->layout->row_size(p->k) * most_rows);
}

// A job with its rows of a matrix, which are packed into `spare` unless they are packed already.
static inline group_job job_with_rows(const tf_product * p, int matrix, const row_blocks * blocks, int block, uint8_t * spare) {
    const group_encoding * encoding = (const group_encoding *) p->encoding;
    const uint8_t *        weights  = p->weights;
    const int first_row = first_row_of(blocks, block), real_rows = real_rows_of(blocks, block, p->m);
    group_job job = {
        .layout = (const group_layout *) p->encoding->layout, .groups = p->k / GROUP,
        .rows = whole_steps(real_rows), .real_rows = real_rows, .packed = spare,
    };
    if (p->packed) {
        job.packed = weights + ((size_t) matrix * whole_steps(p->m) + first_row) * p->encoding->layout->row_size(p->k);
    } else {
        p->encoding->pack(p->m, p->k, weights + (size_t) matrix * p->m * file_row_size(encoding, p->k), first_row, job.rows, spare);
    }
    return job;
}
