// What the loader tells the CPU backend about a cache of keys or values.
#pragma once

#include "node-flags.h"

#include "../../templates/tritforge_kernels.h"

#include <cstring>

namespace tritforge {

constexpr const char * CACHE_BUFFER_NAME = "CPU_PACKED_CACHE";
constexpr int          CACHE_DEPTH_STEP  = 32;  // other heads would be padded, and take more memory packed

// It lies in the parameters of the cache's tensor, which is no operation. The first graph with the cache sets it.
struct cache_mark {
    int32_t is_set;
    int32_t depth;  // of a head if the cache is packed, and 0 if it has llama.cpp's rows
    int32_t has_values;
};

inline bool is_in_cache_buffer(const ggml_tensor * tensor) {
    const ggml_backend_buffer_t buffer = root_of(tensor)->buffer;
    return buffer && strcmp(ggml_backend_buffer_name(buffer), CACHE_BUFFER_NAME) == 0;
}

inline cache_mark mark_of(const ggml_tensor * tensor) {
    cache_mark mark;
    memcpy(&mark, root_of(tensor)->op_params, sizeof(mark));
    return mark;
}

// Whether our kernels can compute this FLASH_ATTN_EXT.
inline bool is_plain_attention(const ggml_tensor * op) {
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3];
    const auto is_our_type = [](const ggml_tensor * cache) { return cache->type == GGML_TYPE_F16 || cache->type == GGML_TYPE_Q8_0; };
    const bool no_extras   = !op->src[4] && !op->src[5] && !op->op_params[1] && !op->op_params[2];  // sinks, gathered rows, ALiBi, a cap
    const bool plain_mask  = !mask || (mask->type == GGML_TYPE_F16 && mask->ne[2] == 1 && (mask->ne[3] == 1 || mask->ne[3] == q->ne[3]));
    return no_extras && plain_mask && q->type == GGML_TYPE_F32 && is_our_type(k) && is_our_type(v) && ggml_are_same_shape(k, v) &&
           k->ne[3] == q->ne[3] && q->ne[0] <= TF_MOST_DEPTH;
}

// Whether attention's keys or values are all heads of the first cells of some sequences.
inline bool views_whole_heads(const ggml_tensor * view) {
    const ggml_tensor * cache = root_of(view);
    return view->ne[0] * view->ne[2] == cache->ne[0] && view->nb[2] == ggml_row_size(view->type, view->ne[0]) &&
           view->nb[1] == cache->nb[1] && view->nb[3] == cache->nb[2] && view->view_offs % cache->nb[2] == 0;
}

}  // namespace tritforge
