// Sharing a node's work among ggml's threads.
#pragma once

#include "traits.h"
#include "tritforge_kernels.h"

namespace tritforge {

// A work size must have TF_ALIGNMENT to spare for this.
inline char * aligned_work(const ggml_compute_params * params) {
    return (char *) GGML_PAD((uintptr_t) params->wdata, TF_ALIGNMENT);
}

// Waits for all threads, and then gives each job to whichever is free, so that a slow core takes fewer.
template <typename Run>
void share_jobs(const ggml_compute_params * params, int jobs, Run run) {
    if (params->ith == 0) {
        ggml_threadpool_chunk_set(params->threadpool, params->nth);
    }
    ggml_barrier(params->threadpool);
    for (int job = params->ith; job < jobs; job = ggml_threadpool_chunk_add(params->threadpool, 1)) {
        run(job);
    }
}

// For a node that needs no work buffer.
struct without_work : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor *, size_t & size) final {
        size = 0;
        return true;
    }
};

}  // namespace tritforge
