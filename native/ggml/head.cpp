// The output head on our kernels, and with it the other matrices of a low-bit model that are in ggml's own types.

#include "head.h"

#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"

namespace tritforge {

namespace {

// Enough for a draft and the token before it. For a prompt, ggml's tiles are quicker.
constexpr int64_t MOST_TOKENS = 80;

tf_head describe(const ggml_tensor * op, int threads) {
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    return {
        (int) weights->ne[1], (int) weights->ne[0], (int) ggml_nrows(tokens), threads, *kernel_type(weights->type),
        weights->data, (const float *) tokens->data, (float *) op->data, nullptr,
    };
}

struct head final : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override {
        const tf_head h = describe(op, n_threads);
        size = TF_ALIGNMENT + kernels().head_size(&h);
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        tf_head h = describe(op, params->nth);
        h.work = aligned_work(params);
        share_jobs(params, kernels().prepare_head(&h, params->ith), [&](int job) { kernels().run_head(&h, job); });
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * head_for(const ggml_tensor * op) {
    static head instance;
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    const bool as_in_file = !weights->extra && !weights->view_src && weights->op == GGML_OP_NONE &&
                            ggml_is_matrix(weights) && ggml_is_contiguous(weights);
    const bool known = kernel_type(weights->type) && weights->ne[0] % 32 == 0;
    return known && as_in_file && is_plain_floats(tokens) && ggml_nrows(tokens) <= MOST_TOKENS ? &instance : nullptr;
}

}  // namespace tritforge
