#pragma once

#include "traits.h"
#include "tritforge_kernels.h"

namespace tritforge {

// It must come before the other types, which would take a packed cache for rows.
ggml_backend_buffer_type_t cache_buffer_type();

// Whether the tensor, which may be null, is a packed cache or a view of one.
bool is_packed(const ggml_tensor * tensor);

// Attention's view of a packed cache.
tf_rows packed_heads(const ggml_tensor * view);

// Any operation but our attention.
void compute_on_packed(const ggml_compute_params * params, ggml_tensor * op);

}  // namespace tritforge
