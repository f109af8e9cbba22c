#include "block.h"

#include "../ggml/cache-marks.h"
#include "../loader/packed-caches.h"
#include "average.h"
#include "llama-context.h"
#include "llama-ext.h"
#include "llama-graph.h"
#include "llama-impl.h"
#include "llama-model.h"
#include "rewinding.h"
#include "vocabulary.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

namespace tritforge {

namespace {

constexpr int    CELLS       = 2048;                     // a token's keys and values are in cell `position % CELLS`
constexpr int    WINDOW      = CELLS - 2 * MOST_DRAFTS;  // so that no draft takes the cell of a token in it
constexpr int    MOST_TOKENS = 128;                      // in one graph
constexpr int    MOST_NODES  = 256;
constexpr double MOST_MISSED = 0.2;  // of an answer's tokens; past that, the whole vocabulary is scored

struct input {
    llama_pos     position;
    llama_token   token;
    const float * hidden;  // of the token before
};

struct cache {
    ggml_tensor *keys, *values;
};

// llama.cpp's graph for the block, in two parts: most tokens need only their keys and values.
struct block_graph final : llm_graph_context {
    const llama_layer & layer = model.layers[n_layer];

    ggml_tensor * tokens         = new_input(GGML_TYPE_I32, n_tokens);
    ggml_tensor * hidden         = new_input(GGML_TYPE_F32, n_embd, n_tokens);
    ggml_tensor * cells          = new_input(GGML_TYPE_I64, n_tokens);
    ggml_tensor * positions      = new_input(GGML_TYPE_I32, n_tokens * hparams.n_pos_per_embd());
    ggml_tensor * last_positions = new_input(GGML_TYPE_I32, hparams.n_pos_per_embd());
    ggml_tensor * mask           = nullptr;
    ggml_tensor * joined, * normed;

    block_graph(const llm_graph_params & params, const cache & into) : llm_graph_context(params) {
        ggml_tensor * both = ggml_concat(ctx0, norm(embed(), layer.nextn.enorm), norm(hidden, layer.nextn.hnorm), 0);
        joined = build_lora_mm(layer.nextn.eh_proj, both);
        normed = norm(joined, layer.attn_norm);

        ggml_tensor * keys = ggml_reshape_3d(ctx0, build_lora_mm(layer.wk, normed), n_embd_head_k, n_head_kv, n_tokens);
        keys = ggml_reshape_2d(ctx0, build_rope(norm(keys, layer.attn_k_norm), positions, n_layer), n_embd_k_gqa, n_tokens);
        ggml_build_forward_expand(gf, ggml_set_rows(ctx0, into.keys, keys, cells));
        ggml_build_forward_expand(gf, ggml_set_rows(ctx0, into.values, build_lora_mm(layer.wv, normed), cells));
    }

    // The hidden state of the last token, which attends to the first `used` cells.
    ggml_tensor * finish(const cache & from, int used) {
        const int64_t depth = n_embd_head_k;
        const auto    last  = [&](ggml_tensor * rows) { return ggml_view_1d(ctx0, rows, n_embd, (n_tokens - 1) * rows->nb[1]); };
        const auto    heads = [&](ggml_tensor * rows) {
            return ggml_view_4d(ctx0, rows, depth, used, n_head_kv, 1, rows->nb[1], ggml_row_size(rows->type, depth), rows->nb[2], 0);
        };
        // Each head has its query, and then its gate.
        ggml_tensor * pairs = build_lora_mm(layer.wq, last(normed));
        const auto    half  = [&](int which) { return ggml_view_2d(ctx0, pairs, depth, n_head, 2 * depth * sizeof(float), which * depth * sizeof(float)); };
        ggml_tensor * query = ggml_permute(ctx0, build_rope(norm(half(0), layer.attn_q_norm), last_positions, n_layer), 0, 2, 1, 3);

        mask = new_input(GGML_TYPE_F16, used);
        const float   scale = hparams.f_attention_scale != 0.0f ? hparams.f_attention_scale : 1.0f / std::sqrt((float) depth);
        ggml_tensor * x     = ggml_flash_attn_ext(ctx0, query, heads(from.keys), heads(from.values), mask, scale, 0.0f, 0.0f);
        x = ggml_mul(ctx0, x, ggml_sigmoid(ctx0, ggml_cont(ctx0, half(1))));
        x = ggml_add(ctx0, build_lora_mm(layer.wo, ggml_reshape_1d(ctx0, x, depth * n_head)), last(joined));

        ggml_tensor * fed = build_ffn(norm(x, layer.attn_post_norm), layer.ffn_up, nullptr, nullptr, layer.ffn_gate, nullptr, nullptr,
                                      layer.ffn_down, nullptr, nullptr, nullptr, LLM_FFN_SILU, LLM_FFN_PAR, n_layer);
        x = norm(ggml_add(ctx0, fed, x), layer.nextn.shared_head_norm ? layer.nextn.shared_head_norm : model.output_norm);
        ggml_set_output(x);
        return x;
    }

    void set_inputs(const std::vector<input> & inputs) const {
        for (int64_t i = 0; i < n_tokens; i++) {
            ((int32_t *) tokens->data)[i] = inputs[i].token;
            ((int64_t *) cells->data)[i]  = inputs[i].position % CELLS;
            memcpy((float *) hidden->data + i * n_embd, inputs[i].hidden, hidden->nb[1]);
            for (uint32_t axis = 0; axis < hparams.n_pos_per_embd(); axis++) {  // text has no fourth
                ((int32_t *) positions->data)[axis * n_tokens + i] = axis < 3 ? inputs[i].position : 0;
                if (mask) ((int32_t *) last_positions->data)[axis] = axis < 3 ? inputs[i].position : 0;
            }
        }
    }

    ggml_tensor * new_input(ggml_type type, int64_t columns, int64_t rows = 1) const {
        ggml_tensor * tensor = ggml_new_tensor_2d(ctx0, type, columns, rows);
        ggml_set_input(tensor);
        return tensor;
    }

    ggml_tensor * norm(ggml_tensor * x, ggml_tensor * weights) const { return build_norm(x, weights, nullptr, LLM_NORM_RMS, -1); }

    ggml_tensor * embed() const {
        ggml_tensor * table = layer.nextn.embed_tokens ? layer.nextn.embed_tokens : model.tok_embd;
        ggml_tensor * rows  = ggml_get_rows(ctx0, table, tokens);
        if (const auto rotated = model.hdmd.inv.find(table); rotated != model.hdmd.inv.end()) {
            rows = llama_mul_mat_hadamard(ctx0, rows, rotated->second.rot);
            return rotated->second.signs ? ggml_mul(ctx0, rows, rotated->second.signs) : rows;
        }
        return rows;
    }
};

class block final : public draft_block {
  public:
    explicit block(llama_context * context) :
        context(context), model(context->get_model()), width(model.hparams.n_embd), zeros(width),
        head(own_head() ? own_head() : model.output), vocabulary(head), histories(llama_n_seq_max(context)),
        tensors(ggml_init({ 2 * histories.size() * ggml_tensor_overhead(), nullptr, true })),
        allocator(ggml_gallocr_new(ggml_backend_cpu_buffer_type())) {
        for (history & each : histories) {
            each.cells = { new_cells(false), new_cells(true) };
        }
        const auto type = tritforge_cache_buffer_type(model, false, false, ggml_backend_cpu_buffer_type());
        buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(tensors.get(), type));
        if (!buffer) {
            throw std::bad_alloc();
        }
        ggml_backend_buffer_clear(buffer.get(), 0);
        llama_set_embeddings_nextn(context, true, false);
    }

    void observe(llama_seq_id sequence, llama_pos position, llama_token token, int row) override {
        history & own = histories[sequence];
        own.cut(position);
        const float * hidden = llama_get_embeddings_nextn_ith(context, row);
        own.entries.push_back({ position, token, { hidden, hidden + width } });
        while (own.entries.front().position <= position - WINDOW) own.entries.pop_front();
    }

    void begin(llama_seq_id sequence, const std::vector<llama_token> & prompt) override {
        history & own = histories[sequence];
        // What comes before the part that was computed may be another conversation's.
        const auto same  = [](const entry & held, llama_token token) { return held.token == token; };
        const auto other = std::mismatch(own.entries.rbegin(), own.entries.rend(), prompt.rbegin(), prompt.rend(), same).first;
        own.entries.erase(own.entries.begin(), other.base());
        own.missed = {};
        for (const llama_token token : prompt) vocabulary.admit(token);
    }

    void answered(llama_seq_id sequence, llama_token token) override {
        histories[sequence].missed.fade();
        histories[sequence].missed.add(!vocabulary.admit(token));
    }

    bool can_draft(llama_seq_id sequence, llama_pos position) override {
        history & own = histories[sequence];
        own.cut(position);
        return !own.entries.empty() && hidden_before(own, own.entries.size(), position);
    }

    void catch_up(llama_seq_id sequence) override {
        history & own = histories[sequence];
        for (size_t first; (first = own.first_unread()) + MOST_DRAFTS + 1 < own.entries.size();) {
            const std::vector<input> inputs = read(own, first, std::min(own.entries.size(), first + MOST_TOKENS));
            if (!inputs.empty()) compute(own, inputs, nullptr);
            own.free_hidden_states();
        }
    }

    std::vector<llama_token> draft(llama_seq_id sequence, llama_token token, int depth, const picker & pick) override {
        history &          own      = histories[sequence];
        llama_pos          position = own.entries.back().position + 1;
        std::vector<input> inputs   = read(own, own.first_unread(), own.entries.size());
        inputs.push_back({ position, token, own.entries.back().hidden.data() });

        std::vector<llama_token> drafted;
        std::vector<float>       hidden(width);
        while ((int) drafted.size() < depth) {
            compute(own, inputs, hidden.data());
            std::vector<llama_token_data> candidates = vocabulary.likeliest();
            if (candidates.empty() || (token = pick(candidates)) == LLAMA_TOKEN_NULL) {
                break;
            }
            drafted.push_back(token);
            inputs = { { ++position, token, hidden.data() } };
        }
        own.free_hidden_states();
        return drafted;
    }

  private:
    struct entry {
        llama_pos          position;
        llama_token        token;
        std::vector<float> hidden;  // the model's, until the next token has been read
        bool               is_read = false, has_cell = false;
    };

    struct history {
        std::deque<entry> entries;
        cache             cells;
        fading_average    missed;

        void cut(llama_pos position) {
            while (!entries.empty() && entries.back().position >= position) entries.pop_back();
        }

        size_t first_unread() const {
            return entries.rend() - std::find_if(entries.rbegin(), entries.rend(), [](const entry & each) { return each.is_read; });
        }

        void free_hidden_states() {
            for (size_t at = first_unread(); at > 1 && !entries[at - 2].hidden.empty(); at--) {
                entries[at - 2].hidden = std::vector<float>();
            }
        }
    };

    ggml_tensor * own_head() const { return model.layers[model.hparams.n_layer()].nextn.shared_head_head; }

    // They are packed for our attention, as the model's own are. The first graph may have no attention to tell that by.
    ggml_tensor * new_cells(bool has_values) const {
        ggml_tensor *    cells = ggml_new_tensor_2d(tensors.get(), GGML_TYPE_F16, model.hparams.n_embd_k_gqa(), CELLS);
        const int32_t    depth = model.hparams.n_embd_head_k();
        const cache_mark mark  = { true, depth % CACHE_DEPTH_STEP == 0 && depth <= TF_MOST_DEPTH ? depth : 0, has_values };
        memcpy(cells->op_params, &mark, sizeof(mark));
        return cells;
    }

    // Null after a picture, and after tokens that were restored and not computed.
    const float * hidden_before(const history & own, size_t at, llama_pos position) const {
        if (position == 0) {
            return zeros.data();
        }
        const entry * before = at ? &own.entries[at - 1] : nullptr;
        return before && before->position + 1 == position && !before->hidden.empty() ? before->hidden.data() : nullptr;
    }

    std::vector<input> read(history & own, size_t first, size_t end) const {
        std::vector<input> inputs;
        for (size_t at = first; at < end; at++) {
            entry &       each   = own.entries[at];
            const float * hidden = hidden_before(own, at, each.position);
            each.is_read         = true;
            each.has_cell        = hidden != nullptr;
            if (hidden) inputs.push_back({ each.position, each.token, hidden });
        }
        return inputs;
    }

    static void set_mask(const history & own, llama_pos last, ggml_tensor * mask) {
        auto * const values = (ggml_fp16_t *) mask->data;
        std::fill_n(values, mask->ne[0], ggml_fp32_to_fp16(-INFINITY));
        for (const entry & each : own.entries) {
            if (each.has_cell) values[each.position % CELLS] = 0;
        }
        for (llama_pos position = own.entries.back().position + 1; position <= last; position++) values[position % CELLS] = 0;
    }

    // Stores the keys and values of the inputs. With `hidden`, the last also gets its hidden state and its scores.
    void compute(const history & own, const std::vector<input> & inputs, float * hidden) {
        nodes.reset();
        llm_graph_params params = {};
        params.model           = &model;
        params.cparams         = context->get_cparams();
        params.ubatch.n_tokens = (uint32_t) inputs.size();
        params.loras           = &no_adapters;
        params.res             = &nodes;

        block_graph     graph(params, own.cells);
        const llama_pos last   = inputs.back().position;
        ggml_tensor *   result = hidden ? graph.finish(own.cells, std::min(CELLS, GGML_PAD(last + 1, 256))) : nullptr;
        if (result) {
            vocabulary.build(graph.ctx0, graph.gf, graph.build_hadamard_input(head, result), own.missed.mean(0, 16) > MOST_MISSED);
        }
        std::for_each_n(ggml_graph_nodes(graph.gf), ggml_graph_n_nodes(graph.gf), [](ggml_tensor * node) { node->flags |= OF_TERNARY_MODEL; });
        if (!ggml_gallocr_alloc_graph(allocator.get(), graph.gf)) {
            throw std::bad_alloc();
        }

        graph.set_inputs(inputs);
        if (result) {
            set_mask(own, last, graph.mask);
            vocabulary.set_inputs();
        }
        // The model's own back end, which has its threads.
        if (ggml_backend_graph_compute(ggml_backend_sched_get_backend(context->get_sched(), 0), graph.gf) != GGML_STATUS_SUCCESS) {
            throw std::bad_alloc();
        }
        if (result) {
            memcpy(hidden, result->data, ggml_nbytes(result));
        }
    }

    llama_context * const     context;
    const llama_model &       model;
    const size_t              width;
    const std::vector<float>  zeros;
    const llama_adapter_loras no_adapters;
    ggml_tensor * const       head;
    short_vocabulary          vocabulary;
    std::vector<history>      histories;  // by sequence
    ggml_context_ptr          tensors;
    ggml_backend_buffer_ptr   buffer;
    ggml_gallocr_ptr          allocator;
    llm_graph_result          nodes{ MOST_NODES };
};

}  // namespace

std::unique_ptr<draft_block> draft_block_of(llama_context * context) {
    const llama_model & model = context->get_model();
    if (model.arch != LLM_ARCH_QWEN35 || model.hparams.n_layer_nextn != 1 || ggml_backend_sched_get_n_backends(context->get_sched()) != 1) {
        return nullptr;
    }
    const llama_layer & layer = model.layers[model.hparams.n_layer()];
    return layer.nextn.eh_proj && layer.wq ? std::make_unique<block>(context) : nullptr;
}

}  // namespace tritforge
