// Attention on our kernels. Once the ternary products are fast, this is much of what is left.

#include "attention.h"

#include "cache-buffer.h"
#include "cache-marks.h"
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
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3];
    const auto cache = is_packed(k) ? packed_heads : rows_of;
    return {
        (int) q->ne[0], (int) q->ne[2], (int) k->ne[2], (int) q->ne[1], (int) k->ne[1], (int) q->ne[3], threads,
        ggml_get_op_params_f32(op, 0), rows_of(q), cache(k), cache(v), mask ? rows_of(mask) : tf_rows{}, (float *) op->data, nullptr, is_packed(k),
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

}  // namespace

ggml::cpu::tensor_traits * attention_for(const ggml_tensor * op) {
    static attention instance;
    return is_plain_attention(op) ? &instance : nullptr;
}

}  // namespace tritforge
