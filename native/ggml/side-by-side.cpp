// Queries and keys are turned by RoPE, and keys and values go into the cache. Neither of a pair waits for the other.

#include "side-by-side.h"

#include "cache-buffer.h"
#include "nodes.h"
#include "ops.h"

#include <algorithm>

namespace tritforge {

namespace {

bool overlap(const ggml_tensor * a, const ggml_tensor * b) {
    const uintptr_t from_a = (uintptr_t) a->data, from_b = (uintptr_t) b->data;
    return from_a < from_b + ggml_nbytes(b) && from_b < from_a + ggml_nbytes(a);
}

// ggml may have given a node the memory of something that the node before it was the last to read.
bool disturbs(const ggml_tensor * writer, const ggml_tensor * other) {
    const auto touched = [&](const ggml_tensor * source) { return source && overlap(writer, source); };
    return touched(other) || std::any_of(other->src, other->src + GGML_MAX_SRC, touched);
}

}  // namespace

int fuse_independent(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    ggml_tensor * first = graph->nodes[index];
    // Other types than F32 would be converted in the work buffer.
    if ((first->op != GGML_OP_ROPE && first->op != GGML_OP_SET_ROWS) || first->src[0]->type != GGML_TYPE_F32 || ggml_is_empty(first)) {
        return 0;
    }
    int next = index;
    while (++next < graph->n_nodes && does_nothing(graph->nodes[next])) {}
    ggml_tensor * second = node_at(graph, next, first->op);
    // RoPE's threads divide the work buffer by the size of a head.
    if (!second || second->src[0]->type != GGML_TYPE_F32 || second->ne[0] != first->ne[0] || disturbs(first, second) || disturbs(second, first)) {
        return 0;
    }
    const auto compute = first->op == GGML_OP_ROPE ? ggml_compute_forward_rope : ggml_compute_forward_set_rows;
    for (ggml_tensor * op : { first, second }) {
        (is_packed(op) ? compute_on_packed : compute)(params, op);
    }
    return next - index;
}

}  // namespace tritforge
