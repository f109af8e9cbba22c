#pragma once

#include "traits.h"

namespace tritforge {

// The scale that follows an I2_S tensor's codes.
float i2s_scale(const ggml_tensor * weights, const void * data);

// The product of one I2_S tensor with F32 activations, shared among ggml's threads.
struct matmul : ggml::cpu::tensor_traits {
    const char * layout;

    // Null for a tensor that a plain buffer holds as the file does.
    uint8_t * packed = nullptr;
    float     scale  = 0.0f;

    explicit matmul(const char * layout) : layout(layout) {}

    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override;
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override;
};

}  // namespace tritforge
