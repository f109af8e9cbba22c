// The C ABI of the kernel library. It allocates nothing, starts no threads and keeps no state.
//
// Weights are packed once, at load. Then, for each product, every thread calls prepare_share; all wait at
// a barrier; and each calls run_job until no job is left. Beneath those two, a token is quantised to int8
// and prepared for a kernel, whose exact int32 sums are scaled to floats.
//
// I2_S has one scale for a matrix, and a token gets one too. The other types have a scale for each group of
// TF_GROUP weights in a row, and a token gets one for each group.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TF_ABI_VERSION 2
#define TF_ROW_STEP    64  // every `first_row` and `rows` is a multiple of this
#define TF_ALIGNMENT   64  // of `packed`, `prepared`, `scratch`, `sums` and `work`
#define TF_GROUP       128

// How weights lie in memory. Rows from r on start at byte r * row_size(k).
typedef struct tf_layout {
    const char * name;  // "i2_s", "tl1" or "tl2"; with groups, "q2_0", "tq1_0" or "q1_0"
    size_t (*row_size)(int k);
    // Packs some rows of the whole tensor `i2s` to the start of `packed`. Rows past m become zeros.
    // Null with groups, where each tf_encoding has its own.
    void (*pack)(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed);
} tf_layout;

// How a file stores weights in groups. k is a multiple of TF_GROUP, and of the type's own block.
typedef struct tf_encoding {
    const char * name;  // "q2_0", "pq2_0", "tq2_0", "ptq1_0", "tq1_0" or "q1_0"
    const tf_layout * layout;
    // Whether these whole rows are -1, 0 or 1 times one scale for a group. Only such rows may be packed.
    // Files may also hold the code for 2, and Q2_0 two scales in a group.
    int (*is_regular)(size_t weights, const uint8_t * file);
    void (*pack)(int m, int k, const uint8_t * file, int first_row, int rows, void * packed);
    // Looks up an embedding: the k weights of one row of a packed matrix.
    void (*read_row)(int k, const void * packed, int row, float * weights);
} tf_encoding;

// One way to multiply by a layout. All give the same sums for any k and n.
// A kernel for groups has only the name in common with this, and is run through products alone.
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

// Sends each token to `used` of a product's matrices, which follow each other. Packed, each has its rows
// padded to a multiple of TF_ROW_STEP. Strides count elements.
typedef struct tf_routing {
    int experts, used;
    const int32_t * ids;  // [n][used]; each below `experts`. work_size does not read them.
    size_t ids_stride;
    size_t x_slot_stride, y_slot_stride;  // between a token's `used` rows; for x, 0 if they share one
} tf_routing;

// y[n][m] = x[n][k] times the transpose of weights[m][k], times their scales. Strides count floats.
typedef struct tf_product {
    const tf_choice * choice;
    int m, k, n, threads;
    int packed;  // if not, `weights` are the file's bytes, which each job reads in place or packs for itself
    float scale;  // of I2_S
    const void * weights;
    const float * x;
    size_t x_stride;
    float * y;
    size_t y_stride;
    void * work;
    const tf_encoding * encoding;  // null for I2_S
    const tf_routing * routing;    // null but for experts, which need an encoding, and any choice of its layout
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
    // Null only for an unknown name.
    const tf_encoding * (*encoding)(const char * name);
    // The normalised Hadamard transform of x times signs, for each `block` of `count` values. A block is a
    // power of two. `signs` may be null, and y may be x.
    void (*rotate)(int block, size_t count, const float * x, const float * signs, float * y);
} tf_library;

// The library's only symbol.
#ifndef _WIN32
__attribute__((visibility("default")))
#endif
const tf_library * tritforge_kernels(void);

#ifdef __cplusplus
}
#endif
