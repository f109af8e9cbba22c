// What the loader and the model's graph tell the CPU backend. A tensor's flags travel with it, also to a worker.
#pragma once

#include "../types/weight-formats.h"

#include <string_view>

namespace tritforge {

// Far above ggml's own flags.
constexpr int32_t OF_TERNARY_MODEL = 1 << 30;
constexpr int32_t REGULAR_GROUPS   = 1 << 29;  // weights whose every group the loader has found fit for our kernels
constexpr int32_t PACKED_GROUPS    = 1 << 28;  // such weights, whose `data` is in a kernel's layout
constexpr int32_t GROUPS_WITH_TWOS = 1 << 27;  // such weights, of which some are twice their scale
constexpr int32_t RECODED_GROUPS   = 1 << 26;  // such weights, packed into the ternary layout that is not their type's own
constexpr int32_t OF_ENCODER       = 1 << 20;  // a node of the encoder of pictures

inline const ggml_tensor * root_of(const ggml_tensor * tensor) { return tensor->view_src ? tensor->view_src : tensor; }

// The head is the embeddings too, where the two are tied.
inline bool is_table(std::string_view name) { return name == "token_embd.weight" || name == "output.weight"; }

inline bool does_nothing(const ggml_tensor * node) {
    return node->op == GGML_OP_NONE || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_VIEW ||
           node->op == GGML_OP_PERMUTE || node->op == GGML_OP_TRANSPOSE || ggml_is_empty(node);
}

inline bool is_i2s_product(const ggml_tensor * op) {
    return op->op == GGML_OP_MUL_MAT && op->src[0]->type == GGML_TYPE_I2_S;
}

// Whether it multiplies F32 tokens by one whole matrix, or by experts.
inline bool is_plain_product(const ggml_tensor * op) {
    const bool product = op->op == GGML_OP_MUL_MAT_ID || (op->op == GGML_OP_MUL_MAT && ggml_is_matrix(op->src[0]));
    return product && !op->src[0]->view_src && op->src[1]->type == GGML_TYPE_F32;
}

inline bool is_group_product(const ggml_tensor * op) {
    return is_plain_product(op) && (op->src[0]->flags & REGULAR_GROUPS);
}

}  // namespace tritforge
