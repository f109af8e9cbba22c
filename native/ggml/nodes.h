// Questions about the nodes of a graph.
#pragma once

#include "node-flags.h"

#include "ggml-impl.h"

namespace tritforge {

inline bool is_plain_floats(const ggml_tensor * tensor) { return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor); }

// The node at `index`, if it is to be computed and is of this kind.
inline ggml_tensor * node_at(const ggml_cgraph * graph, int index, ggml_op op) {
    ggml_tensor * node = index < graph->n_nodes ? graph->nodes[index] : nullptr;
    return node && node->op == op && (node->flags & GGML_TENSOR_FLAG_COMPUTE) && !ggml_is_empty(node) ? node : nullptr;
}

}  // namespace tritforge
