// What the patched CPU backend calls: low-bit weights and their products, on the generated kernels.
#pragma once

#include "ggml-backend.h"

struct ggml_compute_params;
struct tf_library;

#ifdef __cplusplus
#include <vector>

// Adds a buffer type for each layout of I2_S, named TRITFORGE_<layout>, of which the first is the default;
// and one for weights in groups.
void tritforge_add_buffer_types(std::vector<ggml_backend_buffer_type_t> & types);

// For the loader, which finds it by this name. Throws if the library cannot be loaded.
const tf_library & tritforge_kernel_library();

extern "C" {
#endif

// Each is a ggml_vec_dot_t, for F32 activations.
void tritforge_dot_pq2_0(int count, float * sum, size_t sum_step, const void * blocks, size_t row_step, const void * x, size_t x_step, int rows);
void tritforge_dot_ptq1_0(int count, float * sum, size_t sum_step, const void * blocks, size_t row_step, const void * x, size_t x_step, int rows);

// Computes the node at `index` together with some after it, and returns how many those are. If 0, it did nothing.
int tritforge_fuse(const struct ggml_cgraph * graph, int index, const struct ggml_compute_params * params);

#ifdef __cplusplus
}
#endif
