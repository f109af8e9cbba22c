#include "draft-log.h"

#include "ggml-cpu-impl.h"
#include "node-flags.h"

namespace tritforge {

draft_log * log_of(const ggml_tensor * states) {
    const ggml_tensor * cache = root_of(states);
    return std::string_view(cache->name).rfind("cache_", 0) == 0 ? static_cast<draft_log *>(cache->extra) : nullptr;
}

void log_convolution(const ggml_tensor * node, const ggml_compute_params * params) {
    if (node->op != GGML_OP_CONCAT || root_of(node->src[0])->op != GGML_OP_GET_ROWS) {
        return;
    }
    const ggml_tensor *state = node->src[0], *inputs = node->src[1];  // a column for each token
    draft_log * log = log_of(root_of(state)->src[0]);
    if (!log || state->ne[0] != TF_TAPS - 1) {
        return;
    }
    const int     tokens   = (int) inputs->ne[0];
    const int64_t channels = node->ne[1], first = channels * params->ith / params->nth, end = channels * (params->ith + 1) / params->nth;
    for (int sequence = 0; sequence < node->ne[2]; sequence++) {
        const draft_log::pass pass    = log->plan(sequence, tokens);
        float *               dropped = pass.dropped;
        for (int token = pass.first_draft; token < tokens; token++, dropped += channels) {
            const ggml_tensor * from   = token < state->ne[0] ? state : inputs;
            const int64_t       column = from == state ? token : token - state->ne[0];
            const char *        values = (const char *) from->data + column * from->nb[0] + sequence * from->nb[2];
            for (int64_t channel = first; channel < end; channel++) dropped[channel] = *(const float *) (values + channel * from->nb[1]);
        }
        if (params->ith == 0 && pass.dropped) log->convolved(sequence);
    }
}

}  // namespace tritforge
