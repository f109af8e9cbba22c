#pragma once

#include "traits.h"
#include "tritforge_kernels.h"

namespace tritforge {

// Some products with the same tokens, and what is computed together with them.
struct stack {
    int           count = 0;
    ggml_tensor * products[TF_MOST_MATRICES];

    const ggml_tensor * norm         = nullptr;  // the node, whose input then stands for the tokens
    const ggml_tensor * norm_weights = nullptr;
    tf_gate             gate         = TF_NO_GATE;
    const ggml_tensor * residual     = nullptr;
    ggml_tensor *       result       = nullptr;  // of the gate, or of adding the residual
};

// Whether `op` is a low-bit product that can be in a stack that begins with `first`.
bool can_stack(const ggml_tensor * first, const ggml_tensor * op);

void compute(const ggml_compute_params * params, const stack & products);

// The product of low-bit weights with F32 activations, shared among ggml's threads.
struct matmul : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) final;
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) final;

    // Each fills in what depends on the type of the weights. Their data may not be there yet.
    virtual void      choose(const ggml_tensor * weights, tf_product & product) const = 0;
    virtual tf_matrix matrix_of(const ggml_tensor * weights) const = 0;
};

// The scale that follows an I2_S tensor's codes.
float i2s_scale(const ggml_tensor * weights, const void * data);

struct i2s_matmul final : matmul {
    const char * layout;

    // Null for a tensor that a plain buffer holds as the file does.
    uint8_t * packed = nullptr;
    float     scale  = 0.0f;

    explicit i2s_matmul(const char * layout) : layout(layout) {}

    void      choose(const ggml_tensor * weights, tf_product & product) const override;
    tf_matrix matrix_of(const ggml_tensor * weights) const override;
};

// Null unless the node is a product of I2_S or of regular groups.
matmul * matmul_for(const ggml_tensor * op);

}  // namespace tritforge
