#pragma once

#include "traits.h"

namespace tritforge {

// The product of a large matrix of ggml's own types with one token, or null for any other node.
ggml::cpu::tensor_traits * head_for(const ggml_tensor * op);

}  // namespace tritforge
