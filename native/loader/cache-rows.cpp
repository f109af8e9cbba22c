#include "cache-rows.h"

#include "ggml-cpp.h"
#include "llama-batch.h"
#include "llama-context.h"
#include "llama-kv-cache-iswa.h"
#include "llama-kv-cache.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"

#include <algorithm>
#include <numeric>
#include <typeinfo>

namespace tritforge {

namespace {

// None for a kind of memory that holds more than is known here.
std::vector<llama_kv_cache *> caches_of(llama_context * context) {
    llama_memory_i * memory = llama_get_memory(context);
    if (!memory || context->get_model().hparams.is_mla()) {
        return {};
    }
    if (typeid(*memory) == typeid(llama_kv_cache)) {
        return { static_cast<llama_kv_cache *>(memory) };
    }
    if (typeid(*memory) == typeid(llama_memory_hybrid)) {
        return { static_cast<llama_memory_hybrid *>(memory)->get_mem_attn() };
    }
    if (typeid(*memory) == typeid(llama_kv_cache_iswa)) {
        const auto * both = static_cast<llama_kv_cache_iswa *>(memory);
        if (both->get_swa()->get_size() == both->get_base()->get_size()) {  // or the window is a ring
            return { both->get_base(), both->get_swa() };
        }
    }
    return {};
}

llama_kv_cache::slot_info cells_of(const llama_kv_cache * cache, llama_seq_id sequence, int from, int to) {
    const uint32_t        stream = cache->get_stream(sequence);
    std::vector<uint32_t> cells(to - from);
    std::iota(cells.begin(), cells.end(), from);
    return { stream, stream, { (llama_seq_id) stream }, { cells } };
}

// The keys or the values of one layer and one sequence.
struct table {
    ggml_tensor * tensor;
    size_t        offset, row_bytes;
    bool          transposed;
};

std::vector<table> tables_of(llama_context * context, llama_seq_id sequence) {
    context->memory_update(false);  // a copy from one sequence to another waits for the next batch
    llama_synchronize(context);
    std::vector<table> tables;
    for (const llama_kv_cache * cache : caches_of(context)) {
        const auto             layers = cache->get_layer_ids();
        const auto             cells  = cells_of(cache, sequence, 0, 0);
        const ggml_context_ptr views(ggml_init({ (2 * layers.size() + 1) * ggml_tensor_overhead(), nullptr, true }));
        for (const uint32_t layer : layers) {
            for (const ggml_tensor * view : { cache->get_k(views.get(), layer, 1, cells), cache->get_v(views.get(), layer, 1, cells) }) {
                tables.push_back({ view->view_src, view->view_offs, view->nb[2], view->nb[1] > view->nb[2] });
            }
        }
    }
    return tables;
}

}  // namespace

cache_layout layout_of_cache(llama_context * context) {
    const llama_model &   model    = context->get_model();
    const llama_cparams & settings = context->get_cparams();
    if (!settings.flash_attn || !settings.causal_attn || (settings.kv_unified && settings.n_seq_max > 1)) {
        return {};
    }
    cache_layout layout;
    layout.has_state = llama_model_is_hybrid(&model);
    for (const table & rows : tables_of(context, 0)) {
        if (rows.transposed || (rows.tensor->type != GGML_TYPE_F16 && rows.tensor->type != GGML_TYPE_Q8_0)) {
            return {};
        }
        layout.token_bytes += rows.row_bytes;
        layout.description += std::string(ggml_type_name(rows.tensor->type)) + " " + std::to_string(rows.row_bytes) + ",";
    }
    // LongRoPE chooses its factors by the length of the context.
    if (const ggml_tensor * factors = layout.token_bytes ? model.get_rope_factors(settings, 0) : nullptr) {
        layout.description += factors->name;
    }
    return layout;
}

int count_rows(llama_context * context, llama_seq_id sequence, const position * positions, int most) {
    uint32_t fewest = std::min<uint32_t>(most, llama_n_ctx_seq(context));
    for (const llama_kv_cache * cache : caches_of(context)) {
        const llama_kv_cells & cells = cache->get_cells(sequence);
        uint32_t               count = 0;
        while (count < fewest && !cells.is_empty(count) && cells.pos_get(count) == positions[count][0]) {
            count++;
        }
        fewest = count;
    }
    return (int) fewest;
}

void cut_rows(llama_context * context, llama_seq_id sequence, llama_pos from) {
    for (llama_kv_cache * cache : caches_of(context)) {
        cache->seq_rm(sequence, from, -1);
    }
}

void copy_rows(llama_context * context, llama_seq_id sequence, int start, int end, uint8_t * rows) {
    for (const table & from : tables_of(context, sequence)) {
        ggml_backend_tensor_get(from.tensor, rows, from.offset + start * from.row_bytes, (end - start) * from.row_bytes);
        rows += (end - start) * from.row_bytes;
    }
}

void append_rows(llama_context * context, llama_seq_id sequence, const llama_token * tokens, const position * positions,
                 int from, int to, const uint8_t * rows, int start, int end) {
    const int count = to - from;
    for (const table & into : tables_of(context, sequence)) {
        ggml_backend_tensor_set(into.tensor, rows + (from - start) * into.row_bytes, into.offset + from * into.row_bytes, count * into.row_bytes);
        rows += (end - start) * into.row_bytes;
    }

    llama_batch_allocr allocator(context->get_model().hparams.n_pos_per_embd());
    const llama_ubatch batch = allocator.ubatch_reserve(count, 1);
    for (int i = 0; i < count; i++) {
        for (uint32_t axis = 0; axis < batch.n_pos; axis++) {
            batch.pos[axis * count + i] = positions[from + i][axis];
        }
        batch.token[i]    = std::max(tokens[from + i], LLAMA_TOKEN_NULL);
        batch.n_seq_id[i] = 1;
        batch.seq_id[i]   = &sequence;
    }
    for (llama_kv_cache * cache : caches_of(context)) {
        cache->apply_ubatch(cells_of(cache, sequence, from, to), batch);
    }
}

}  // namespace tritforge
