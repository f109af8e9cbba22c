// ggml's dot product for the types that it lacks. Only weights that our kernels cannot take come here.

#include "../types/tritforge-types.h"
#include "tritforge-ggml.h"

#include <numeric>

template <ggml_type TYPE>
static float dot(int count, const char * blocks, const float * x) {
    const ggml_type_traits & type = *ggml_get_type_traits(TYPE);
    float sum = 0.0f, weights[TRITFORGE_BLOCK_WEIGHTS];
    for (int at = 0; at < count; at += TRITFORGE_BLOCK_WEIGHTS, blocks += type.type_size) {
        type.to_float(blocks, weights, TRITFORGE_BLOCK_WEIGHTS);
        sum += std::inner_product(weights, weights + TRITFORGE_BLOCK_WEIGHTS, x + at, 0.0f);
    }
    return sum;
}

void tritforge_dot_pq2_0(int count, float * sum, size_t, const void * blocks, size_t, const void * x, size_t, int) {
    *sum = dot<GGML_TYPE_PQ2_0>(count, (const char *) blocks, (const float *) x);
}

void tritforge_dot_ptq1_0(int count, float * sum, size_t, const void * blocks, size_t, const void * x, size_t, int) {
    *sum = dot<GGML_TYPE_PTQ1_0>(count, (const char *) blocks, (const float *) x);
}
