// The gated delta net of Qwen3.5 on our kernels.
//
// The graph gathers the state from its cache, updates a copy and copies that back. Here it is read and
// written once, in the cache.

#include "delta-net.h"

#include "draft-log.h"
#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tritforge {

namespace {

constexpr int FARTHEST = 96;  // nodes between the gathering of a state and its use

// Speculation keeps the states after the last few tokens, in case it must take those tokens back.
int kept_states(const ggml_tensor * op) { return (int) std::min<int64_t>(ggml_get_op_params_i32(op, 0), op->src[2]->ne[2]); }

// Each sequence has its own number of tokens to replay and to store.
void compute_with_log(const ggml_compute_params * params, tf_delta_net net, draft_log & log, float * spare) {
    const int    sequences = std::exchange(net.sequences, 1);
    const size_t rows      = (size_t) net.heads * net.size;
    for (int sequence = 0; sequence < sequences; sequence++) {
        tf_delta_log own = log.plan(sequence, net.tokens).net;
        own.spare        = spare;
        net.log          = &own;
        kernels().delta_net(&net, params->ith, params->nth);
        for (tf_rows * input : { &net.q, &net.k, &net.v, &net.gate, &net.beta }) {
            input->data = (const char *) input->data + input->sequence_stride;
        }
        net.before += rows * net.size;
        net.after += rows * net.size;
        net.y += rows * net.tokens;
    }
    ggml_barrier(params->threadpool);
    for (int sequence = 0; sequence < sequences && params->ith == 0; sequence++) log.advance(sequence, net.tokens);
}

void compute(const ggml_compute_params * params, ggml_tensor * op, const float * before, const ggml_tensor * after) {
    const auto rows = [&](int source) {
        const ggml_tensor * tensor = op->src[source];
        return tf_rows{ tensor->data, TF_F32, tensor->nb[2], tensor->nb[1], tensor->nb[3] };
    };
    const ggml_tensor * v = op->src[2];
    const tf_delta_net net = {
        (int) v->ne[0], (int) v->ne[1], (int) op->src[1]->ne[1], (int) v->ne[2], (int) v->ne[3], rows(0), rows(1), rows(2), rows(3), rows(4),
        before, (float *) after->data, kept_states(op), after->nb[2] / sizeof(float), (float *) op->data, nullptr,
    };
    if (draft_log * log = log_of(after); log && log->is_in_use(net.sequences)) {
        compute_with_log(params, net, *log, net.y + ggml_nelements(v));  // where ggml would put the new state
    } else {
        kernels().delta_net(&net, params->ith, params->nth);
    }
}

// If the node is a delta net that this computes, the index of the copy that stores its state, and otherwise 0.
int storing_copy(const ggml_cgraph * graph, int index) {
    const ggml_tensor * op = graph->nodes[index];
    if (op->op != GGML_OP_GATED_DELTA_NET || ggml_is_empty(op)) {
        return 0;
    }
    // Other models have a gate for each column.
    const ggml_tensor *v = op->src[2], *state = op->src[5];
    if (op->src[3]->ne[0] != 1 || v->ne[0] % TF_STATE_STEP != 0 || !ggml_are_same_shape(op->src[0], op->src[1]) || op->src[1]->ne[3] != v->ne[3]) {
        return 0;
    }
    while (++index < graph->n_nodes && does_nothing(graph->nodes[index])) {}
    if (index == graph->n_nodes) {
        return 0;
    }
    const ggml_tensor * copy = graph->nodes[index];
    const int           kept = kept_states(op);
    const bool whole_states = kept == 1 ? ggml_is_contiguous(copy) : copy->ne[2] == kept && copy->nb[1] == ggml_row_size(copy->type, copy->ne[0]);
    const bool stores = copy->op == GGML_OP_CPY && copy->type == GGML_TYPE_F32 && whole_states &&
                        ggml_is_contiguous(copy->src[0]) && ggml_nelements(copy) == kept * ggml_nelements(state) &&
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

}  // namespace

int fuse_delta_net(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    ggml_tensor * node = graph->nodes[index];
    if (const int copy = storing_copy(graph, index)) {
        compute(params, node, old_states(graph, index), graph->nodes[copy]);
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
