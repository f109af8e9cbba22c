#pragma once

#include "traits.h"

namespace tritforge {

// Our RMS_NORM and GLU, or null where ggml's should run. They give the same bits as inside a product.
ggml::cpu::tensor_traits * norm_for(const ggml_tensor * op);
ggml::cpu::tensor_traits * gate_for(const ggml_tensor * op);

// If the node at `index` is our norm, and only the next one reads it, to multiply it by weights: those weights.
const ggml_tensor * norm_weights(const ggml_cgraph * graph, int index);

// As tritforge_fuse, for those two nodes.
int fuse_norm(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
