// The rotation of a product's input. The graph has it as three nodes: times the signs, reshape into blocks, transform.

#include "rotation.h"

#include "jobs.h"
#include "kernel-library.h"
#include "node-flags.h"

#include "ggml-impl.h"

#include <algorithm>
#include <cstring>
#include <string_view>

namespace tritforge {

namespace {

bool is_transform(const ggml_tensor * op) {
    return op->op == GGML_OP_MUL_MAT && ggml_get_op_params_i32(op, 1) == GGML_HINT_SRC0_IS_HADAMARD &&
           op->src[1]->type == GGML_TYPE_F32 && ggml_is_contiguous(op->src[1]) && ggml_is_contiguous(op);
}

// One thread's share of the blocks. `signs` may be null, and otherwise has one for each value in a row of x.
void rotate(const ggml_compute_params * params, const ggml_tensor * x, const float * signs, ggml_tensor * y) {
    const int64_t block = y->ne[0], blocks = ggml_nrows(y), width = signs ? x->ne[0] : ggml_nelements(x);
    const int64_t end = blocks * (params->ith + 1) / params->nth * block;
    for (int64_t at = blocks * params->ith / params->nth * block, count; at < end; at += count) {
        count = std::min(end - at, width - at % width);
        kernels().rotate((int) block, count, (const float *) x->data + at, signs ? signs + at % width : nullptr, (float *) y->data + at);
    }
}

struct rotation final : without_work {
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        rotate(params, op->src[1], nullptr, op);
        return true;
    }
};

bool is_sign_flip(const ggml_tensor * op) {
    if (op->op != GGML_OP_MUL) {
        return false;
    }
    const ggml_tensor *x = op->src[0], *signs = op->src[1];
    return std::string_view(signs->name).rfind("prism.hadamard.signs", 0) == 0 && signs->type == GGML_TYPE_F32 &&
           ggml_is_vector(signs) && signs->ne[0] == x->ne[0] && x->type == GGML_TYPE_F32 && ggml_is_contiguous(x);
}

// ggml took x to be dead by the time that y is written, and may have given y some of its memory.
bool overlap_unevenly(const ggml_tensor * x, const ggml_tensor * y) {
    const uintptr_t a = (uintptr_t) x->data, b = (uintptr_t) y->data;
    return a != b && std::max(a, b) - std::min(a, b) < ggml_nbytes(y);
}

}  // namespace

ggml::cpu::tensor_traits * rotation_for(const ggml_tensor * op) {
    static rotation instance;
    return is_transform(op) ? &instance : nullptr;
}

int fuse_rotation(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    if (index + 2 >= graph->n_nodes || !is_sign_flip(graph->nodes[index])) {
        return 0;
    }
    ggml_tensor *flip = graph->nodes[index], *blocks = graph->nodes[index + 1], *y = graph->nodes[index + 2];
    const bool chained = blocks->op == GGML_OP_RESHAPE && blocks->src[0] == flip && is_transform(y) && y->src[1] == blocks;
    if (!chained || flip->ne[0] % y->ne[0] != 0 || overlap_unevenly(flip->src[0], y) ||
        !ggml_node_has_n_uses(graph, index, 1) || ggml_node_get_use_count(graph, index + 1) != 1) {
        return 0;
    }
    rotate(params, flip->src[0], (const float *) flip->src[1]->data, y);
    return 2;
}

}  // namespace tritforge
