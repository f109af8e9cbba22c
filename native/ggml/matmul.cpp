#include "matmul.h"

#include "kernel-library.h"

#include <cstring>

namespace tritforge {

static tf_product describe(const matmul & weights, const ggml_tensor * op, int threads) {
    tf_product product = {};
    product.m       = (int) op->src[0]->ne[1];
    product.k       = (int) op->src[0]->ne[0];
    product.n       = (int) ggml_nrows(op->src[1]);
    product.threads = threads;
    product.packed  = weights.packed != nullptr;
    product.choice  = kernels().choose(weights.layout, product.m, product.k, product.n);
    return product;
}

float i2s_scale(const ggml_tensor * weights, const void * data) {
    float scale;
    memcpy(&scale, (const char *) data + ggml_nelements(weights) / 4, sizeof(scale));
    return scale;
}

bool matmul::work_size(int n_threads, const ggml_tensor * op, size_t & size) {
    size = 0;
    if (!ggml_is_empty(op)) {
        const tf_product product = describe(*this, op, n_threads);
        size = TF_ALIGNMENT + kernels().work_size(&product);
    }
    return true;
}

bool matmul::compute_forward(ggml_compute_params * params, ggml_tensor * op) {
    const ggml_tensor * weights = op->src[0];
    const ggml_tensor * tokens  = op->src[1];
    GGML_ASSERT(!weights->view_src && ggml_is_matrix(weights));  // a view would lose the scale
    GGML_ASSERT(tokens->type == GGML_TYPE_F32 && ggml_is_contiguous_1(tokens) && ggml_is_contiguous_1(op));

    tf_product product = describe(*this, op, params->nth);
    product.scale    = packed ? scale : i2s_scale(weights, weights->data);
    product.weights  = packed ? packed : weights->data;
    product.x        = (const float *) tokens->data;
    product.x_stride = tokens->nb[1] / sizeof(float);
    product.y        = (float *) op->data;
    product.y_stride = op->nb[1] / sizeof(float);
    product.work     = (void *) GGML_PAD((uintptr_t) params->wdata, TF_ALIGNMENT);

    const int jobs = kernels().prepare_share(&product, params->ith);
    if (params->ith == 0) {
        ggml_threadpool_chunk_set(params->threadpool, params->nth);
    }
    // The wait here is for serial steps and the slower core, so a barrier that only spins gains little.
    ggml_barrier(params->threadpool);

    // Jobs go to whichever thread is free, so a slow core takes fewer.
    for (int job = params->ith; job < jobs; job = ggml_threadpool_chunk_add(params->threadpool, 1)) {
        kernels().run_job(&product, job, params->ith);
    }
    return true;
}

}  // namespace tritforge
