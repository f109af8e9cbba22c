// The output head on our kernels, and with it the other matrices of a low-bit model that are in ggml's own types.

#include "head.h"

#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"
#include "ops.h"

namespace tritforge {

namespace {

tf_head describe(const ggml_tensor * op, int threads) {
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    return {
        (int) weights->ne[1], (int) weights->ne[0], (int) ggml_nrows(tokens), threads, *format_of(weights->type).kernel_type,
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

// ggml's tiles for a batch round otherwise than its dot product for one token, so the dot product does all.
struct dot_products final : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor *, size_t &) override { return false; }  // ggml's own

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        ggml_compute_params without_tiles = *params;
        without_tiles.use_ref = true;
        ggml_compute_forward_mul_mat(&without_tiles, op);
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * head_for(const ggml_tensor * op) {
    static head         ours;
    static dot_products ggmls;
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    const bool as_in_file = !weights->extra && !weights->view_src && weights->op == GGML_OP_NONE &&
                            ggml_is_matrix(weights) && ggml_is_contiguous(weights);
    if (!as_in_file || !is_plain_floats(tokens)) {
        return nullptr;
    }
    if (format_of(weights->type).kernel_type) {
        return &ours;
    }
    // Layers of other types keep their tiles, without which prompts would be slow.
    return is_table(weights->name) ? &ggmls : nullptr;
}

}  // namespace tritforge
