#pragma once

#include "traits.h"

namespace tritforge {

// A MUL_MAT for a matrix of ggml's own types that gives a token the same bits in any batch, or null where ggml's should run.
ggml::cpu::tensor_traits * head_for(const ggml_tensor * op);

}  // namespace tritforge
