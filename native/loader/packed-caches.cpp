#include "packed-caches.h"

#include "../ggml/cache-marks.h"

#include "llama-model.h"

#include <algorithm>

namespace tritforge {

namespace {

bool is_unmarked(const ggml_tensor * tensor) { return is_in_cache_buffer(tensor) && !mark_of(tensor).is_set; }

void set_mark(ggml_tensor * view, cache_mark mark) { memcpy(view->view_src->op_params, &mark, sizeof(mark)); }

bool can_be_packed(const ggml_tensor * view) {
    return view->view_src && is_unmarked(view) && views_whole_heads(view) && view->ne[0] % CACHE_DEPTH_STEP == 0 && view->view_src->ne[1] % TF_CHUNK == 0;
}

}  // namespace

void mark_caches(ggml_tensor ** first, ggml_tensor ** end, bool is_low_bit_model) {
    std::for_each(first, end, [&](ggml_tensor * op) {
        ggml_tensor *k = op->src[1], *v = op->src[2];
        if (is_low_bit_model && op->op == GGML_OP_FLASH_ATTN_EXT && can_be_packed(k) && can_be_packed(v) &&
            k->view_src != v->view_src && is_plain_attention(op)) {
            set_mark(k, { true, (int32_t) k->ne[0], false });
            set_mark(v, { true, (int32_t) v->ne[0], true });
        }
    });
    std::for_each(first, end, [](ggml_tensor * op) {
        if (op->op == GGML_OP_SET_ROWS && is_unmarked(op)) set_mark(op, { true, 0, false });
    });
}

}  // namespace tritforge

ggml_backend_buffer_type_t tritforge_cache_buffer_type(const llama_model & model, bool v_transposed, bool unified, ggml_backend_buffer_type_t usual) {
    const auto & tensors = model.tensors_by_name;
    const auto   is_ours = [](const auto & named) { return tritforge::is_low_bit(named.second->type); };
    // Attention gathers the rows of a unified cache, and a worker or a GPU may be given any layer's attention.
    if (v_transposed || unified || !model.devices.empty() || std::none_of(tensors.begin(), tensors.end(), is_ours)) {
        return usual;
    }
    const ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    const auto extra_types = (ggml_backend_dev_get_extra_bufts_t)
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t * type = extra_types(cpu);
    while (*type && strcmp(ggml_backend_buft_name(*type), tritforge::CACHE_BUFFER_NAME) != 0) type++;
    return *type ? *type : usual;
}
