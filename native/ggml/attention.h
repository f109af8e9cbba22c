#pragma once

#include "traits.h"

namespace tritforge {

// Our FLASH_ATTN_EXT, or null where ggml's should run.
ggml::cpu::tensor_traits * attention_for(const ggml_tensor * op);

}  // namespace tritforge
