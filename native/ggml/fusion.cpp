#include "delta-net.h"
#include "rotation.h"
#include "tritforge-ggml.h"

int tritforge_fuse(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    const int more = tritforge::fuse_rotation(graph, index, params);
    return more ? more : tritforge::fuse_delta_net(graph, index, params);
}
