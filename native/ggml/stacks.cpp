// A stack is some products with the same tokens, such as Q, K and V. It runs as one list of jobs, between two barriers:
//
//   [norm, times weights]  product, product, ...  [gate | add the residual]
//
// The loader has put such products side by side. The tokens are read before anything is written, so it does no harm
// that ggml may have given their memory to a later node.

#include "stacks.h"

#include "matmul.h"
#include "nodes.h"
#include "rows.h"

namespace tritforge {

namespace {

bool is_read_once(const ggml_cgraph * graph, int index) { return ggml_node_has_n_uses(graph, index, 1); }

// Adds the products from `index` on that can join the stack.
void gather(const ggml_cgraph * graph, int index, stack & found) {
    while (found.count < TF_MOST_MATRICES) {
        ggml_tensor * op = node_at(graph, index + found.count, GGML_OP_MUL_MAT);
        if (!op || !can_stack(found.count ? found.products[0] : op, op)) {
            return;
        }
        found.products[found.count++] = op;
    }
}

// Each of these takes the nodes after the products at `index`, and returns how many, if they are of its kind.

int take_gate(const ggml_cgraph * graph, int index, stack & found) {
    if (found.count != 2 || !ggml_are_same_shape(found.products[0], found.products[1]) ||
        !is_read_once(graph, index) || !is_read_once(graph, index + 1)) {
        return 0;
    }
    const auto take = [&](tf_gate gate, const ggml_tensor * gated, const ggml_tensor * up, ggml_tensor * result, int nodes) {
        if (gated != found.products[0] || up != found.products[1] || !is_plain_floats(result)) {
            return 0;
        }
        found.gate   = gate;
        found.result = result;
        return nodes;
    };
    if (ggml_tensor * glu = node_at(graph, index + 2, GGML_OP_GLU); glu && gate_for(glu)) {
        return take(TF_SILU, glu->src[0], glu->src[1], glu, 1);
    }
    ggml_tensor *relu = node_at(graph, index + 2, GGML_OP_UNARY), *square = node_at(graph, index + 3, GGML_OP_SQR);
    ggml_tensor * times = node_at(graph, index + 4, GGML_OP_MUL);
    const bool chained = relu && square && times && ggml_get_unary_op(relu) == GGML_UNARY_OP_RELU && square->src[0] == relu &&
                         times->src[0] == square && is_read_once(graph, index + 2) && is_read_once(graph, index + 3);
    return chained ? take(TF_RELU_SQUARED, relu->src[0], times->src[1], times, 3) : 0;
}

int take_residual(const ggml_cgraph * graph, int index, stack & found) {
    if (found.count != 1 || !is_read_once(graph, index)) {
        return 0;
    }
    int last = index;
    for (; node_at(graph, last + 1, GGML_OP_RESHAPE); last++) {
        const ggml_tensor * view = graph->nodes[last + 1];
        if (view->src[0] != graph->nodes[last] || ggml_node_get_use_count(graph, last + 1) != 1 || (view->flags & GGML_TENSOR_FLAG_OUTPUT)) {
            return 0;
        }
    }
    ggml_tensor *product = graph->nodes[last], *sum = node_at(graph, last + 1, GGML_OP_ADD);
    if (!sum || (sum->src[0] != product && sum->src[1] != product)) {
        return 0;
    }
    const ggml_tensor * residual = sum->src[sum->src[0] == product];
    if (!ggml_are_same_shape(residual, product) || !is_plain_floats(residual) || !is_plain_floats(sum)) {
        return 0;
    }
    found.residual = residual;
    found.result   = sum;
    return last + 1 - index;
}

}  // namespace

int fuse_products(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    stack found;
    found.norm_weights = norm_weights(graph, index);
    const int first = found.norm_weights ? index + 2 : index;
    gather(graph, first, found);
    if (!found.count) {
        return 0;
    }
    if (found.norm_weights) {
        found.norm = graph->nodes[index];
        const bool only_theirs = found.products[0]->src[1] == graph->nodes[index + 1] && ggml_node_has_n_uses(graph, index + 1, found.count);
        if (!only_theirs || !is_plain_floats(found.norm->src[0])) {
            return 0;
        }
    }
    const int after = found.count == 1 ? take_residual(graph, first, found) : take_gate(graph, first, found);
    const int more  = first + found.count + after - 1 - index;
    if (more) {
        compute(params, found);
    }
    return more;
}

}  // namespace tritforge
