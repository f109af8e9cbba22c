// Attention on our kernels. Once the ternary products are fast, this is much of what is left.

#include "attention.h"

#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"

namespace tritforge {

namespace {

// Along an axis of one, every head or sequence has the same rows.
tf_rows rows_of(const ggml_tensor * tensor) {
    return { tensor->data, *format_of(tensor->type).kernel_type, tensor->nb[1], tensor->nb[2], tensor->ne[3] > 1 ? tensor->nb[3] : 0 };
}

tf_attention describe(const ggml_tensor * op, int threads) {
    const ggml_tensor *q = op->src[0], *k = op->src[1];
    return {
        (int) q->ne[0], (int) q->ne[2], (int) k->ne[2], (int) q->ne[1], (int) k->ne[1], (int) q->ne[3], threads,
        ggml_get_op_params_f32(op, 0), rows_of(q), rows_of(k), rows_of(op->src[2]), rows_of(op->src[3]), (float *) op->data, nullptr,
    };
}

struct attention final : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override {
        const tf_attention a = describe(op, n_threads);
        size = TF_ALIGNMENT + kernels().attention_size(&a);
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        tf_attention a = describe(op, params->nth);
        a.work = aligned_work(params);
        const int  jobs   = kernels().attention_jobs(&a);
        const auto attend = [&](int job) { kernels().attend(&a, job, params->ith); };
        if (a.tokens == 1 && jobs <= 4 * params->nth) {  // too short to be worth a barrier
            for (int job = params->ith; job < jobs; job += params->nth) attend(job);
        } else {
            share_jobs(params, jobs, attend);
        }
        if (kernels().attention_merges(&a)) {
            ggml_barrier(params->threadpool);
            kernels().merge_share(&a, params->ith);
        }
        return true;
    }
};

bool is_our_cache(const ggml_tensor * cache) { return cache->type == GGML_TYPE_F16 || cache->type == GGML_TYPE_Q8_0; }

}  // namespace

ggml::cpu::tensor_traits * attention_for(const ggml_tensor * op) {
    static attention instance;
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3];
    const bool plain = mask && mask->ne[2] == 1 && !op->src[4] && !op->src[5] &&  // no sinks, no gathered rows
                       ggml_get_op_params_f32(op, 1) == 0.0f && ggml_get_op_params_f32(op, 2) == 0.0f;  // no ALiBi, no cap
    if (!plain || q->type != GGML_TYPE_F32 || !is_our_cache(k) || !is_our_cache(v) || mask->type != GGML_TYPE_F16) {
        return nullptr;
    }
    const bool sequences = k->ne[3] == q->ne[3] && (mask->ne[3] == 1 || mask->ne[3] == q->ne[3]);
    return sequences && ggml_are_same_shape(k, v) && q->ne[0] <= TF_MOST_DEPTH ? &instance : nullptr;
}

}  // namespace tritforge
