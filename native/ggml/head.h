#pragma once

#include "traits.h"

namespace tritforge {

// Our MUL_MAT for a matrix of ggml's own types and a few tokens, or null where ggml's should run.
ggml::cpu::tensor_traits * head_for(const ggml_tensor * op);

}  // namespace tritforge
