// Which caches of keys and values are packed for our attention.
#pragma once

#include "ggml-backend.h"

struct llama_model;

// For the patched cache: our buffer type where it may pack, and otherwise `usual`.
ggml_backend_buffer_type_t tritforge_cache_buffer_type(const llama_model & model, bool v_transposed, bool unified, ggml_backend_buffer_type_t usual);

namespace tritforge {

// Settles the layout of each cache that no earlier graph has used, and which is therefore empty.
void mark_caches(ggml_tensor ** first, ggml_tensor ** end, bool is_low_bit_model);

}  // namespace tritforge
