// The gated delta net of Qwen3.5, and the convolution before it.
//
// A head's state is a square matrix, whose rows are independent. For each token, a row r becomes
// decay * r + change * key, where change = beta * (value - decay * r . key), and gives r . query.
// The graph gathers the state from its cache, updates a copy and copies that back. Here it is read and
// written once, in the cache.

#include "delta-net.h"

#include "node-flags.h"
#include "vectors.h"

#include "ggml-impl.h"

#include <algorithm>
#include <cmath>

namespace tritforge {

namespace {

constexpr int JOB_ROWS = 32;  // of a state; they stay in the L1 cache through all tokens
constexpr int FARTHEST = 96;  // nodes between the gathering of a state and its use
constexpr int TAPS     = 4;
constexpr int SIDE     = 32;  // of the convolution's squares

const float * at(const ggml_tensor * tensor, int64_t head, int64_t token, int64_t sequence) {
    return (const float *) ((const char *) tensor->data + head % tensor->ne[1] * tensor->nb[1] + token * tensor->nb[2] + sequence * tensor->nb[3]);
}

struct step {
    const float *query, *key;
    float decay, beta, key_query;
};

// Four rows, from `before` to `after`, which may be the same. Returns their products with the query.
inline four_floats update(int size, const step & s, const float * values, const float * before, float * after) {
    floats with_key[4] = {}, with_query[4] = {};
    for (int i = 0; i < size; i += LANES) {
        // For one token, the state comes from memory.
        for (int line = 0; line < 4 * LANES; line += 16) prefetch(before + 4 * i + line, 4096);
        const floats key = load(s.key + i), query = load(s.query + i);
#pragma GCC unroll 4
        for (int row = 0; row < 4; row++) {
            const floats state = load(before + row * size + i);
            with_key[row]   += state * key;
            with_query[row] += state * query;
        }
    }
    const four_floats wanted = { values[0], values[1], values[2], values[3] };
    const four_floats change = (wanted - totals(with_key) * s.decay) * s.beta;
    const float decay = s.decay;
    const float * keys = s.key;
    for (int i = 0; i < size; i += LANES) {
        const floats key = load(keys + i);
#pragma GCC unroll 4
        for (int row = 0; row < 4; row++) store(after + row * size + i, load(before + row * size + i) * decay + key * change[row]);
    }
    return totals(with_query) * s.decay + change * s.key_query;
}

void compute(const ggml_compute_params * params, ggml_tensor * op, const float * old_states, float * new_states) {
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *gate = op->src[3], *beta = op->src[4];
    const int     size = (int) v->ne[0], parts = size / JOB_ROWS;
    const int64_t heads = v->ne[1], tokens = v->ne[2], jobs = heads * v->ne[3] * parts;
    const float   scale = 1.0f / sqrtf((float) size);

    for (int64_t job = jobs * params->ith / params->nth; job < jobs * (params->ith + 1) / params->nth; job++) {
        const int64_t head = job / parts % heads, sequence = job / parts / heads, first = job % parts * JOB_ROWS;
        const float * before = old_states + job * JOB_ROWS * size;
        float *       after  = new_states + job * JOB_ROWS * size;
        for (int64_t token = 0; token < tokens; token++, before = after) {
            step s = { at(q, head, token, sequence), at(k, head, token, sequence),
                       expf(*at(gate, head, token, sequence)), *at(beta, head, token, sequence), 0.0f };
            floats key_query[4] = {};
            for (int i = 0; i < size; i += LANES) key_query[0] += load(s.key + i) * load(s.query + i);
            s.key_query = totals(key_query)[0];

            const float * values = at(v, head, token, sequence) + first;
            float *       out    = (float *) op->data + ((sequence * tokens + token) * heads + head) * size + first;
            for (int row = 0; row < JOB_ROWS; row += 4) {
                // Tokens lie too far apart for the core to fetch the next by itself.
                if (const int line = 4 * row; line < size) {
                    prefetch(s.query + line, q->nb[2]);
                    prefetch(s.key + line, k->nb[2]);
                    prefetch(values + row, v->nb[2]);
                }
                const four_floats y = update(size, s, values + row, before + row * size, after + row * size) * scale;
                memcpy(out + row, &y, sizeof(y));
            }
        }
    }
}

const ggml_tensor * root_of(const ggml_tensor * tensor) { return tensor->view_src ? tensor->view_src : tensor; }

bool does_nothing(const ggml_tensor * node) { return ggml_op_is_empty(node->op) || ggml_is_empty(node); }

// If the node is a delta net that this computes, the index of the copy that stores its state, and otherwise 0.
int storing_copy(const ggml_cgraph * graph, int index) {
    const ggml_tensor * op = graph->nodes[index];
    if (op->op != GGML_OP_GATED_DELTA_NET || ggml_is_empty(op)) {
        return 0;
    }
    // Speculation keeps several states, and other models have a gate for each column.
    const ggml_tensor *v = op->src[2], *state = op->src[5];
    if (ggml_get_op_params_i32(op, 0) != 1 || op->src[3]->ne[0] != 1 || v->ne[0] % JOB_ROWS != 0 ||
        op->src[0]->ne[3] != v->ne[3] || op->src[1]->ne[3] != v->ne[3]) {
        return 0;
    }
    while (++index < graph->n_nodes && does_nothing(graph->nodes[index])) {}
    if (index == graph->n_nodes) {
        return 0;
    }
    const ggml_tensor * copy = graph->nodes[index];
    const bool stores = copy->op == GGML_OP_CPY && copy->type == GGML_TYPE_F32 && ggml_is_contiguous(copy) &&
                        ggml_is_contiguous(copy->src[0]) && ggml_nelements(copy) == ggml_nelements(state) &&
                        copy->src[0]->data == (float *) op->data + ggml_nelements(v) && root_of(copy) != root_of(state);
    return stores ? index : 0;
}

// Whether the node gathers one state for a delta net that can as well read it from the cache.
bool can_wait(const ggml_cgraph * graph, int index) {
    const ggml_tensor * gather = graph->nodes[index];
    if (gather->op != GGML_OP_GET_ROWS || gather->src[0]->type != GGML_TYPE_F32 || ggml_nrows(gather) != 1 ||
        index + 1 == graph->n_nodes || !does_nothing(graph->nodes[index + 1])) {  // fusion must skip a node
        return false;
    }
    const ggml_tensor * cache = root_of(gather->src[0]);
    for (int later = index + 1; later < std::min(graph->n_nodes, index + FARTHEST); later++) {
        const ggml_tensor * node = graph->nodes[later];
        if (does_nothing(node)) {
            continue;
        }
        if (const int copy = storing_copy(graph, later); copy && root_of(node->src[5]) == gather) {
            return ggml_nelements(node->src[5]) == ggml_nelements(gather) && root_of(graph->nodes[copy]) == cache;
        }
        const auto reads_it = [&](const ggml_tensor * source) { return source && root_of(source) == gather; };
        if (root_of(node) == cache || std::any_of(node->src, node->src + GGML_MAX_SRC, reads_it)) {
            return false;
        }
    }
    return false;
}

const float * old_states(const ggml_cgraph * graph, int index) {
    const ggml_tensor *state = graph->nodes[index]->src[5], *gather = root_of(state);
    for (int earlier = index - 1; earlier >= std::max(0, index - FARTHEST); earlier--) {
        if (graph->nodes[earlier] == gather && can_wait(graph, earlier)) {
            int32_t row;
            memcpy(&row, gather->data, sizeof(row));
            return (const float *) ((const char *) gather->src[0]->data + row * gather->src[0]->nb[1]);
        }
    }
    return (const float *) state->data;
}

// The input has a channel in each row, and the output a token, so a square at a time goes through the L1 cache.
struct convolution final : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor *, size_t & size) override {
        size = 0;
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        const ggml_tensor * input = op->src[0];
        const int64_t channels = op->ne[0], tokens = op->ne[1], squares = channels / SIDE, jobs = squares * op->ne[2];
        for (int64_t job = jobs * params->ith / params->nth; job < jobs * (params->ith + 1) / params->nth; job++) {
            const float * taps = (const float *) op->src[1]->data + job % squares * SIDE * TAPS;
            const float * x    = (const float *) input->data + job * SIDE * input->ne[0];
            float *       y    = (float *) op->data + job / squares * tokens * channels + job % squares * SIDE;

            float weights[TAPS][SIDE], window[SIDE + TAPS - 1][SIDE];
            for (int c = 0; c < SIDE; c++) {
                for (int tap = 0; tap < TAPS; tap++) weights[tap][c] = taps[c * TAPS + tap];
            }
            for (int64_t first = 0; first < tokens; first += SIDE) {
                const int count = (int) std::min<int64_t>(SIDE, tokens - first);
                for (int t = 0; t < count + TAPS - 1; t++) {
                    for (int c = 0; c < SIDE; c++) window[t][c] = x[c * input->ne[0] + first + t];
                }
                for (int t = 0; t < count; t++) {
                    for (int c = 0; c < SIDE; c += LANES) {
                        floats sum = {};
                        for (int tap = 0; tap < TAPS; tap++) sum += load(window[t + tap] + c) * load(weights[tap] + c);
                        store(y + (first + t) * channels + c, sum);
                    }
                }
            }
        }
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * convolution_for(const ggml_tensor * op) {
    static convolution instance;
    const auto is_plain = [](const ggml_tensor * tensor) { return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor); };
    const bool usual = op->op == GGML_OP_SSM_CONV && op->src[1]->ne[0] == TAPS && op->ne[0] % SIDE == 0;
    return usual && is_plain(op) && is_plain(op->src[0]) && is_plain(op->src[1]) ? &instance : nullptr;
}

int fuse_delta_net(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    ggml_tensor * node = graph->nodes[index];
    if (!(node->flags & OF_TERNARY_MODEL)) {
        return 0;
    }
    if (const int copy = storing_copy(graph, index)) {
        compute(params, node, old_states(graph, index), (float *) graph->nodes[copy]->data);
        return copy - index;
    }
    // The row's number is left in place of the row, as its own tensor may be gone by then.
    if (can_wait(graph, index)) {
        if (params->ith == 0) memcpy(node->data, node->src[1]->data, sizeof(int32_t));
        return 1;
    }
    return 0;
}

}  // namespace tritforge
