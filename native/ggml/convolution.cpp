// The convolution before a delta net. The graph transposes the tokens to join them to the state, convolves that,
// applies SiLU and stores the last columns as the new state. Here the tokens are read where they lie.

#include "convolution.h"

#include "kernel-library.h"
#include "nodes.h"

namespace tritforge {

namespace {

constexpr int EARLIER = TF_TAPS - 1;

bool is_usual(const ggml_tensor * joined, const ggml_tensor * taps) {
    const ggml_tensor *state = joined->src[0], *x = joined->src[1];
    const size_t row = sizeof(float) * x->ne[1];
    const bool transposed = x->nb[1] == sizeof(float) && x->nb[0] == row && x->nb[2] == row * x->ne[0];
    return transposed && is_plain_floats(state) && state->ne[0] == EARLIER && x->ne[1] % TF_STATE_STEP == 0 &&
           is_plain_floats(taps) && taps->ne[0] == TF_TAPS;
}

// Whether the node copies the last columns of each channel into rows that hold nothing else.
bool stores_state(const ggml_tensor * copy, const ggml_tensor * joined) {
    const ggml_tensor * last = copy->src[0];
    return last->view_src == joined && ggml_are_same_shape(last, joined->src[0]) && ggml_are_same_stride(last, joined) &&
           last->view_offs == sizeof(float) * (joined->ne[0] - EARLIER) && copy->type == GGML_TYPE_F32 &&
           copy->nb[0] == sizeof(float) && copy->ne[0] == EARLIER * joined->ne[1] && ggml_is_matrix(copy);
}

}  // namespace

int fuse_convolution(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    const ggml_tensor * joined = node_at(graph, index, GGML_OP_CONCAT);
    const ggml_tensor * sums   = node_at(graph, index + 1, GGML_OP_SSM_CONV);
    const ggml_tensor * silu   = node_at(graph, index + 2, GGML_OP_UNARY);
    // The loader has found the pattern if the last node keeps the tokens alive.
    if (!joined || !sums || !silu || silu->src[GGML_MAX_SRC - 1] != joined->src[1] || !is_usual(joined, sums->src[1])) {
        return 0;
    }
    const int kept = ggml_get_op_params_i32(joined, 1);
    tf_convolution c = {
        (int) sums->ne[0], (int) sums->ne[1], (int) sums->ne[2],
        (const float *) joined->src[0]->data, (const float *) joined->src[1]->data, (const float *) sums->src[1]->data, (float *) silu->data,
        (float *) joined->data + joined->ne[0] - kept, kept, joined->nb[1] / sizeof(float), joined->nb[2] / sizeof(float),
    };

    int next = index + 3;
    while (next < graph->n_nodes && does_nothing(graph->nodes[next])) next++;
    const ggml_tensor * copy = node_at(graph, next, GGML_OP_CPY);
    const bool stores = copy && stores_state(copy, joined) && ggml_node_get_use_count(graph, index) == 2;
    if (stores) {
        c.after                 = (float *) copy->data;
        c.after_channel_stride  = EARLIER;
        c.after_sequence_stride = copy->nb[1] / sizeof(float);
    }
    kernels().convolve(&c, params->ith, params->nth);
    return stores ? next - index : 2;
}

}  // namespace tritforge
