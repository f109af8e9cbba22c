#pragma once

#include "traits.h"

namespace tritforge {

// As tritforge_fuse, for two small nodes that need no barrier between them.
int fuse_independent(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
