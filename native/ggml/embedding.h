#pragma once

#include "traits.h"

namespace tritforge {

// Looking up rows of a table that ggml cannot read, or null for any other node.
ggml::cpu::tensor_traits * embedding_for(const ggml_tensor * op);

}  // namespace tritforge
