#pragma once

#include "traits.h"

namespace tritforge {

// The Hadamard transform, which a graph writes as a product with a hint, or null for any other node.
ggml::cpu::tensor_traits * rotation_for(const ggml_tensor * op);

}  // namespace tritforge
