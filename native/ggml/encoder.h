#pragma once

#include "traits.h"

namespace tritforge {

// Null if ggml's own code must compute this node of the encoder of pictures.
ggml::cpu::tensor_traits * encoder_node_for(const ggml_tensor * op);

// A product with its bias, and then GELU or the residual. Returns how many more nodes it has computed.
int fuse_linear(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
