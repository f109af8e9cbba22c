// What a kernel is given, and what it gives back.
//
// With groups, every kernel adds up a row in the same way, one group after another, and so gives the same bits:
//
//   total += (float) the group's exact sum * (the weights' scale * the activations' scale)
#pragma once

#include "layouts.h"

typedef struct {
    const uint8_t * weights;
    const tf_matrix * matrix;
    int first_row, real_rows;
    int32_t * sums;  // if the job has only some of the columns, tf_finish leaves them here: [token][BAND_ROWS]
} band;

// Some bands, which may be of several matrices, times some tokens. With a gate, the first half of the bands is
// the first matrix's, and each must be finished before its partner in the second half.
typedef struct {
    const tf_product * product;
    const block_layout * layout;
    int blocks, n, band_count, first_token;
    size_t prefetch;
    const band * bands;
    const int * routes;          // for experts: each token's, in place of first_token
    const float * token_scales;  // without groups
    const void * prepared;
    void * scratch;
    int same_tokens;  // the scratch is as this thread's last job left it, and that had the same `prepared`
} job;

struct tf_kernel {
    const char * name;
    size_t (*prepared_size)(int blocks, int n);
    // Takes one block of one token, in the order of the packed columns. With groups, it stands for q times scale.
    void (*prepare)(int blocks, int n, int token, int block, const int8_t * q, float scale, void * prepared);
    size_t (*scratch_size)(int blocks, int n, int rows);
    void (*run)(const job * j);
};

extern const tf_kernel tf_in_place;

// Fetches the lines that tf_finish will write. Each token's lie in a page of their own, so no CPU foresees them.
void tf_fetch_outputs(const job * j, int band_number, int first_token, int end);

// Stores one token's totals for a band: floats with groups, and otherwise int32 sums.
void tf_finish(const job * j, int band_number, int token, const void * totals);

static inline int32_t sum_of_block(const int8_t * q) {
    int16_t sum = 0;
    for (int i = 0; i < BLOCK; i++) sum = (int16_t) (sum + q[i]);
    return sum;
}
