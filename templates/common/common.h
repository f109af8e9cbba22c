// What every kernel shares.
#pragma once

#include "../tritforge_kernels.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "GGUF files and these kernels are little-endian"
#endif

// For a function whose constant arguments must become loops of their own.
#define EXPANDED inline __attribute__((always_inline))

static inline int smaller(int a, int b) { return a < b ? a : b; }
static inline int larger(int a, int b) { return a > b ? a : b; }
static inline int steps(int count, int step) { return (count + step - 1) / step; }
static inline size_t aligned(size_t size) { return (size + TF_ALIGNMENT - 1) / TF_ALIGNMENT * TF_ALIGNMENT; }

// Where a thread's equal share of some pieces begins, and so where the share before it ends.
static inline int64_t share_from(int64_t pieces, int thread, int threads) { return pieces * thread / threads; }

// The address may lie past the data, which a pointer may not but a prefetch may.
static inline void prefetch(const void * from, size_t ahead) {
    __builtin_prefetch((const void *) ((uintptr_t) from + ahead));
}

// For data that is needed later, and should leave the L1 cache alone until then.
static inline void prefetch_far(const void * from, size_t ahead) {
    __builtin_prefetch((const void *) ((uintptr_t) from + ahead), 0, 2);
}

static inline void prefetch_to_write(const void * from, size_t ahead) {
    __builtin_prefetch((const void *) ((uintptr_t) from + ahead), 1, 2);
}

static inline const char * row_of(const tf_rows * rows, int token, int head, int sequence) {
    return (const char *) rows->data + token * rows->token_stride + head * rows->head_stride + sequence * rows->sequence_stride;
}

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, (type){ __VA_ARGS__ })
#endif

// Has a sum computed here and now. Left alone, GCC does all of a tile's products before any of its
// additions, runs out of registers, and loses 40% of the speed.
#ifdef __AVX2__
#define IN_ORDER(sum) __asm__ volatile("" : "+v"(sum))
#else
#define IN_ORDER(sum) (void) 0
#endif
