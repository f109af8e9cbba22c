#include "delta-net.h"
#include "node-flags.h"
#include "rotation.h"
#include "rows.h"
#include "side-by-side.h"
#include "stacks.h"
#include "tritforge-ggml.h"

#include "ggml-impl.h"

int tritforge_fuse(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    using namespace tritforge;
    if (!(graph->nodes[index]->flags & OF_TERNARY_MODEL)) {
        return 0;
    }
    for (const auto fuse : { fuse_products, fuse_norm, fuse_independent, fuse_rotation, fuse_delta_net }) {
        if (const int more = fuse(graph, index, params)) {
            return more;
        }
    }
    return 0;
}
