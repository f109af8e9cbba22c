#pragma once

#include "traits.h"

namespace tritforge {

// As tritforge_fuse, for the convolution before a delta net.
int fuse_convolution(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
