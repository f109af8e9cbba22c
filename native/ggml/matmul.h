#pragma once

#include "traits.h"
#include "tritforge_kernels.h"

namespace tritforge {

// The product of low-bit weights with F32 activations, shared among ggml's threads.
struct matmul : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) final;
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) final;

  private:
    // Fills in all that depends on the type of the weights. Their data may not be there yet.
    virtual void add_weights(const ggml_tensor * weights, tf_product & product) const = 0;

    tf_product describe(const ggml_tensor * op, int threads, tf_routing & routing) const;
};

// The scale that follows an I2_S tensor's codes.
float i2s_scale(const ggml_tensor * weights, const void * data);

struct i2s_matmul final : matmul {
    const char * layout;

    // Null for a tensor that a plain buffer holds as the file does.
    uint8_t * packed = nullptr;
    float     scale  = 0.0f;

    explicit i2s_matmul(const char * layout) : layout(layout) {}

  private:
    void add_weights(const ggml_tensor * weights, tf_product & product) const override;
};

// For any tensor with regular groups, whose flags say the rest.
matmul * group_matmul();

}  // namespace tritforge
