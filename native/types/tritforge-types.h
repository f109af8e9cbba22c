// What the patched ggml calls to read PQ2_0 and PTQ1_0, which PrismML's fork of llama.cpp defines.
#pragma once

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TRITFORGE_BLOCK_WEIGHTS = 128,
    TRITFORGE_PQ2_0_BYTES   = 34,  // an F16 scale, then 2-bit codes
    TRITFORGE_PTQ1_0_BYTES  = 28,  // base-3 digits, then an F16 scale
};

void tritforge_pq2_0_to_float(const void * blocks, float * weights, int64_t count);
void tritforge_ptq1_0_to_float(const void * blocks, float * weights, int64_t count);

bool tritforge_has_finite_scales(enum ggml_type type, const void * blocks, size_t count);

#ifdef __cplusplus
}
#endif
