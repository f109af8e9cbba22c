// What the model's graph tells the CPU backend. A node's flags travel with it, also to a worker.
#pragma once

#include "ggml.h"

namespace tritforge {

// Far above ggml's own flags.
constexpr int32_t OF_TERNARY_MODEL = 1 << 30;

inline bool is_ternary_product(const ggml_tensor * op) {
    return op->op == GGML_OP_MUL_MAT && op->src[0]->type == GGML_TYPE_I2_S;
}

}  // namespace tritforge
