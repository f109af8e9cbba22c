#pragma once

#include "traits.h"

namespace tritforge {

// The Hadamard transform, which a graph writes as a product with a hint, or null for any other node.
ggml::cpu::tensor_traits * rotation_for(const ggml_tensor * op);

// As tritforge_fuse, for the signs and the transform.
int fuse_rotation(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
