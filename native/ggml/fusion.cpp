#include "convolution.h"
#include "delta-net.h"
#include "draft-log.h"
#include "encoder.h"
#include "node-flags.h"
#include "rotation.h"
#include "rows.h"
#include "side-by-side.h"
#include "stacks.h"
#include "tritforge-ggml.h"

#include "ggml-impl.h"

#include <cstdlib>
#include <string>

// Fusing changes no result, so only this shows whether it happens.
static void trace(const ggml_cgraph * graph, int index, int more) {
    static const bool wanted = std::getenv("TRITFORGE_TRACE_FUSION") != nullptr;
    if (!wanted) {
        return;
    }
    std::string operations;
    for (int at = index; at <= index + more; at++) {
        if (!tritforge::does_nothing(graph->nodes[at])) {
            operations = operations + " " + ggml_op_desc(graph->nodes[at]);
        }
    }
    GGML_LOG_INFO("tritforge: fused%s\n", operations.c_str());
}

int tritforge_fuse(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    using namespace tritforge;
    if (graph->nodes[index]->flags & OF_ENCODER) {
        const int more = fuse_linear(graph, index, params);
        if (more && params->ith == 0) trace(graph, index, more);
        return more;
    }
    if (!(graph->nodes[index]->flags & OF_TERNARY_MODEL)) {
        return 0;
    }
    log_convolution(graph->nodes[index], params);
    for (const auto fuse : { fuse_products, fuse_norm, fuse_independent, fuse_rotation, fuse_convolution, fuse_delta_net }) {
        if (const int more = fuse(graph, index, params)) {
            if (params->ith == 0) trace(graph, index, more);
            return more;
        }
    }
    return 0;
}
