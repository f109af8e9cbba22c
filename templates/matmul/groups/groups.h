// Weights with a scale for each group of 128, in memory. A block is one group of a panel's 16 rows.
//
//   band:         | group 0: 4 blocks | group 1: 4 blocks | ... |         64 rows
//   q2_0 block:   | 16 F16 scales | 8 quads |                             quads as i2_s.h draws them
//   q1_0 block:   | 16 F16 scales | 16 strips |                           a strip has one byte of each row
//   tq1_0 block:  | 16 F16 scales | 22 strips | 6 strips of signs |
//
// In q2_0, byte j of a row holds columns 4j to 4j + 3, and in q1_0 columns 8j to 8j + 7, from the low bits up.
// In tq1_0 a nibble is |9a + 3b + c| for a triple of weights, whose columns triple_column gives.
//
// Every kernel adds up a row in the same way, one group after another, and so gives the same bits:
//
//   y += (float) the group's exact sum * (the weights' scale * the activations' scale)
#pragma once

#include "../../common/library.h"

#define GROUP       TF_GROUP
#define PANEL_ROWS  16
#define BAND_PANELS (TF_ROW_STEP / PANEL_ROWS)
#define QUAD_BYTES  64
#define SCALE_BYTES (2 * PANEL_ROWS)

#define Q2_0_BLOCK  (SCALE_BYTES + 8 * QUAD_BYTES)
#define Q1_0_BLOCK  (SCALE_BYTES + 16 * PANEL_ROWS)
#define TQ1_0_BLOCK (SCALE_BYTES + (TRIPLE_STRIPS + 6) * PANEL_ROWS)

#define TRIPLE_STRIPS 22
#define TRIPLES       43

// Triple j < 32 is the first three of every four columns, and the others share the fourths. GROUP means none.
static inline int triple_column(int triple, int place) {
    return triple < 32 ? 4 * triple + place : smaller(GROUP, 4 * (triple - 32 + 11 * place) + 3);
}

// Strips 2i and 2i + 1 fill one vector, so their signs lie in neighbouring strips, from the high bit down.
static inline int sign_strip(int triple) { return TRIPLE_STRIPS + triple / 16 * 2 + triple / 2 % 2; }
static inline int sign_bit(int triple) { return 0x80 >> (triple / 4 % 4 * 2 + triple % 2); }

typedef struct {
    tf_layout public;
    size_t block_size;
    // A block's weights as q2_0's quads, which are either its own or written to `buffer`.
    const uint8_t * (*quads)(const uint8_t * block, uint8_t * buffer);
} group_layout;

typedef struct {
    tf_encoding public;
    int block_weights, block_bytes;  // in the file
    // Byte j holds columns j, j + 32, j + 64 and j + 96. It is packed as it is, and the activations move instead.
    int planar;
} group_encoding;

// Some whole bands times some tokens. Only the first `real_rows` are written to each token's y.
typedef struct {
    const group_layout * layout;
    int groups, n, rows, real_rows;
    const uint8_t * packed;
    const void * prepared;
    void * scratch;
    float * const * y;
} group_job;

typedef struct {
    const char * name;
    size_t (*prepared_size)(int groups, int n);
    // Takes one group of one token, which is q times scale.
    void (*prepare)(int groups, int n, int token, int group, const int8_t * q, float scale, void * prepared);
    size_t (*scratch_size)(int n, int rows);
    void (*run)(const group_job * job);
} group_kernel;

extern const group_layout tf_q2_0_layout, tf_q1_0_layout, tf_tq1_0_layout;

static inline size_t file_row_size(const group_encoding * encoding, int k) {
    return (size_t) (k / encoding->block_weights) * encoding->block_bytes;
}

static inline size_t block_at(const group_job * job, int row, int group) {
    const size_t band = (size_t) (row / TF_ROW_STEP) * job->groups + group;
    return (band * BAND_PANELS + row / PANEL_ROWS % BAND_PANELS) * job->layout->block_size;
}

// The widest vectors that the compiler was given, whichever kernel this is.
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float   floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t ints   __attribute__((vector_size(4 * LANES), aligned(4)));

// Adds one group of a panel to y.
static inline void add_scaled(const int32_t * sums, const float * scales, float token_scale, float * y) {
    for (int row = 0; row < PANEL_ROWS; row += LANES) {
        const floats exact = __builtin_convertvector(*(const ints *) (sums + row), floats);
        *(floats *) (y + row) += exact * (*(const floats *) (scales + row) * token_scale);
    }
}

static inline void write_band(const group_job * job, int token, int first_row, const float * band) {
    if (first_row + TF_ROW_STEP <= job->real_rows) {
        memcpy(job->y[token] + first_row, band, sizeof(float) * TF_ROW_STEP);
    } else {
        memcpy(job->y[token] + first_row, band, sizeof(float) * (job->real_rows - first_row));
    }
}
