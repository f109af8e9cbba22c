// What the AVX2 kernels share.
#pragma once

#include <immintrin.h>

static inline __m256i load(const void * from) { return _mm256_load_si256((const __m256i *) from); }
static inline void store(void * to, __m256i value) { _mm256_store_si256((__m256i *) to, value); }

// Has a sum computed here and now. Left alone, GCC does all of a tile's products before any of its
// additions, runs out of registers, and loses 40% of the speed.
static inline __m256i in_order(__m256i sum) {
    __asm__ volatile("" : "+x"(sum));
    return sum;
}
