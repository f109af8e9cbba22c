// Getting a low-bit model's graph ready for our kernels, before ggml gives its nodes their memory.

#include "tritforge-load.h"

#include "../ggml/node-flags.h"
#include "packed-caches.h"

#include <algorithm>

using namespace tritforge;

namespace {

constexpr ptrdiff_t FARTHEST = 96;  // nodes between two products with the same tokens

bool is_low_bit_product(const ggml_tensor * op) { return is_i2s_product(op) || is_group_product(op); }

bool is_product(const ggml_tensor * op) { return op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID; }

// A GPU may sum in F16 unless it is told otherwise, and BitNet's sums pass 65,504. This goes by the weights' type,
// since those on a GPU may have none of our flags.
void ask_for_f32_sums(ggml_tensor ** first, ggml_tensor ** end) {
    if (std::any_of(first, end, [](const ggml_tensor * op) { return is_product(op) && is_low_bit(op->src[0]->type); })) {
        std::for_each(first, end, [](ggml_tensor * op) { ggml_prec_set_acc(op, GGML_PREC_F32); });  // other nodes ignore it
    }
}

// Moves up the products that have the same tokens as the first node, so that they can run as one stack.
// Returns the last of them.
ggml_tensor ** gather_products(ggml_tensor ** first, ggml_tensor ** end) {
    const ggml_tensor * tokens = (*first)->src[1];
    ggml_tensor **      last   = first;
    for (ggml_tensor ** node = first + 1; node != end && node - first < FARTHEST; node++) {
        if ((*node)->op == GGML_OP_MUL_MAT && (*node)->src[1] == tokens && is_low_bit_product(*node)) {
            std::rotate(++last, node, node + 1);
        } else if (!does_nothing(*node) && root_of(*node) == root_of(tokens)) {
            break;  // it changes them in place
        }
    }
    return last;
}

// ggml would put the turned keys where the queries were, so that they could not be turned side by side.
// As a source of the keys, which RoPE does not read, the queries keep their memory.
void keep_queries(ggml_tensor ** rope, ggml_tensor ** end) {
    ggml_tensor ** const next = std::find_if_not(rope + 1, end, does_nothing);
    if (next != end && (*next)->op == GGML_OP_ROPE) {
        (*next)->src[GGML_MAX_SRC - 1] = (*rope)->src[0];
    }
}

// Moves a convolution and its SiLU up to the node that joins their state and tokens, so that the three can run as one.
// The SiLU keeps the memory of both, and the joining node notes how many of its last columns others read.
void gather_convolution(ggml_tensor ** concat, ggml_tensor ** end) {
    ggml_tensor * const  joined = *concat;
    ggml_tensor ** const last   = concat + std::min(FARTHEST, end - 1 - concat);
    ggml_tensor ** const sums   = std::find_if(concat, last, [](const ggml_tensor * op) { return op->op == GGML_OP_SSM_CONV; });
    if (sums == last || sums[0]->src[0] != joined || sums[0]->src[1]->op != GGML_OP_NONE ||
        sums[1]->op != GGML_OP_UNARY || ggml_get_unary_op(sums[1]) != GGML_UNARY_OP_SILU || sums[1]->src[0] != sums[0]) {
        return;
    }
    int64_t kept = 0;
    for (ggml_tensor ** node = concat; node != sums; node++) {
        if ((*node)->src[0] == joined) {
            const int64_t column = (*node)->op == GGML_OP_VIEW ? (*node)->view_offs % joined->nb[1] / joined->nb[0] : 0;
            kept = std::max(kept, joined->ne[0] - column);
        }
    }
    if (kept > 0) {  // or the state is stored later, and from columns that are not known here
        joined->op_params[1]           = (int32_t) kept;
        sums[1]->src[GGML_MAX_SRC - 2] = joined->src[0];
        sums[1]->src[GGML_MAX_SRC - 1] = joined->src[1];
        std::rotate(concat + 1, sums, sums + 2);
    }
}

}  // namespace

ggml_cgraph * tritforge_mark_graph(ggml_cgraph * graph) {
    ggml_tensor ** const first = ggml_graph_nodes(graph), ** const end = first + ggml_graph_n_nodes(graph);
    ask_for_f32_sums(first, end);
    const bool is_low_bit_model = std::any_of(first, end, is_low_bit_product);
    mark_caches(first, end, is_low_bit_model);
    if (!is_low_bit_model) {
        return graph;
    }
    std::for_each(first, end, [](ggml_tensor * node) { node->flags |= OF_TERNARY_MODEL; });
    for (ggml_tensor ** node = first; node != end; node++) {
        if ((*node)->op == GGML_OP_MUL_MAT && is_low_bit_product(*node)) {
            node = gather_products(node, end);
        } else if ((*node)->op == GGML_OP_ROPE) {
            keep_queries(node, end);
        } else if ((*node)->op == GGML_OP_CONCAT) {
            gather_convolution(node, end);
        }
    }
    return graph;
}
