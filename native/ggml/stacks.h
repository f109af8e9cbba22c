#pragma once

#include "traits.h"

namespace tritforge {

// As tritforge_fuse, for low-bit products with the norm before them and the gate or the residual after them.
int fuse_products(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
