// The C ABI of the kernel library. It allocates nothing, starts no threads and keeps no state.
//
// Weights are packed once, at load. Then, for each product, every thread calls prepare_share; all wait at
// a barrier; and each calls run_job until no job is left. Beneath those two, a token is quantised to int8
// and prepared for a kernel, whose exact int32 sums are scaled to floats.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TF_ABI_VERSION 1
#define TF_ROW_STEP    64  // every `first_row` and `rows` is a multiple of this
#define TF_ALIGNMENT   64  // of `packed`, `prepared`, `scratch`, `sums` and `work`

// How weights lie in memory. Rows from r on start at byte r * row_size(k).
typedef struct tf_layout {
    const char * name;  // "i2_s", "tl1" or "tl2"
    size_t (*row_size)(int k);
    // Packs some rows of the whole tensor `i2s` to the start of `packed`. Rows past m become zeros.
    void (*pack)(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed);
} tf_layout;

// One way to multiply by a layout. All give the same sums for any k and n.
typedef struct tf_kernel {
    const char * name;
    size_t (*prepared_size)(int k, int n);
    void (*prepare)(int k, int n, int token, const int8_t * q, void * prepared);
    size_t (*scratch_size)(int k, int n, int rows);
    // Writes sums[token * rows + row] for the rows that start at `packed`.
    void (*run)(int k, int n, int rows, const void * packed, const void * prepared, void * scratch, int32_t * sums);
} tf_kernel;

// A row of the dispatch table.
typedef struct tf_choice {
    const tf_layout * layout;
    int m, k;         // 0 matches any
    int from_tokens;  // matches when n is at least this
    const tf_kernel * kernel;
    int job_rows, job_tokens;  // the most that a thread should take at a time
} tf_choice;

// y[n][m] = x[n][k] times the transpose of ternary weights[m][k], times scale. Strides count floats.
typedef struct tf_product {
    const tf_choice * choice;
    int m, k, n, threads;
    int packed;  // if not, `weights` are I2_S bytes, which each job reads in place or packs for itself
    float scale;
    const void * weights;
    const float * x;
    size_t x_stride;
    float * y;
    size_t y_stride;
    void * work;
} tf_product;

typedef struct tf_library {
    int abi_version;
    const char * isa;
    // Null only for an unknown layout.
    const tf_choice * (*choose)(const char * layout, int m, int k, int n);
    // Returns s, where q = round(x * s).
    float (*quantize)(int k, const float * x, int8_t * q);
    size_t (*work_size)(const tf_product * product);
    // Returns the number of jobs.
    int (*prepare_share)(const tf_product * product, int thread);
    void (*run_job)(const tf_product * product, int job, int thread);
    // For timing: does one thread's share of the product with each of these weights, meeting the other
    // threads as the engine does. They share `counters`: three zeros for each product.
    void (*repeat_share)(const tf_product * product, int thread, const void * const * weights, int count, int * counters);
} tf_library;

// The library's only symbol.
#ifndef _WIN32
__attribute__((visibility("default")))
#endif
const tf_library * tritforge_kernels(void);

#ifdef __cplusplus
}
#endif
