#pragma once

#include "traits.h"

namespace tritforge {

// As tritforge_fuse, for a gated delta net and the copies of its state.
int fuse_delta_net(const ggml_cgraph * graph, int index, const ggml_compute_params * params);

}  // namespace tritforge
