#include "matmul.h"

#include "groups.h"
#include "jobs.h"
#include "kernel-library.h"

#include "ggml-impl.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tritforge {

namespace {

// The bytes from each row to the next, or 0 if that changes from one matrix of a batch to another.
size_t even_stride(const ggml_tensor * rows) {
    size_t stride = 0, count = 1;
    for (int axis = 1; axis < GGML_MAX_DIMS; count *= rows->ne[axis++]) {
        if (count == 1) {
            stride = rows->nb[axis];
        } else if (rows->ne[axis] > 1 && rows->nb[axis] != count * stride) {
            return 0;
        }
    }
    return stride;
}

void run(const ggml_compute_params * params, const tf_product & product) {
    share_jobs(params, kernels().prepare_share(&product, params->ith), [&](int job) { kernels().run_job(&product, job, params->ith); });
    if (kernels().product_merges(&product)) {
        ggml_barrier(params->threadpool);
        kernels().merge_product(&product, params->ith);
    }
}

void run_in_slices(ggml_compute_params * params, tf_product product, const ggml_tensor * op) {
    const ggml_tensor * tokens = op->src[1];
    product.x_stride = tokens->nb[1] / sizeof(float);
    for (int64_t slice = 0; slice < op->ne[2] * op->ne[3]; slice++) {
        const int64_t i2 = slice % op->ne[2], i3 = slice / op->ne[2];
        product.x = (const float *) ((const char *) tokens->data + i2 * tokens->nb[2] + i3 * tokens->nb[3]);
        product.matrices[0].y = (float *) ((char *) op->data + i2 * op->nb[2] + i3 * op->nb[3]);
        run(params, product);
        ggml_barrier(params->threadpool);
    }
}

// In ggml the expert -1 gives a row of zeros. The kernels know no such expert, so they compute the first in its place.
void run_experts(ggml_compute_params * params, tf_product product, int32_t * spare_ids) {
    const tf_routing given = *product.routing;
    const int slots = product.n * given.used;
    const auto id_of = [&](int slot) { return given.ids[slot / given.used * given.ids_stride + slot % given.used]; };
    bool skips = false;
    for (int slot = 0; slot < slots; slot++) {
        GGML_ASSERT(id_of(slot) >= -1 && id_of(slot) < given.experts);
        skips |= id_of(slot) < 0;
    }
    if (!skips) {
        return run(params, product);
    }

    tf_routing filled = given;
    filled.ids        = spare_ids;
    filled.ids_stride = given.used;
    product.routing   = &filled;
    for (int slot = params->ith; slot < slots; slot += params->nth) spare_ids[slot] = std::max(0, id_of(slot));
    ggml_barrier(params->threadpool);
    run(params, product);
    ggml_barrier(params->threadpool);
    for (int slot = params->ith; slot < slots; slot += params->nth) {
        if (id_of(slot) < 0) {
            const tf_matrix & to = product.matrices[0];
            std::fill_n(to.y + slot / given.used * to.y_stride + slot % given.used * given.y_slot_stride, to.m, 0.0f);
        }
    }
}

size_t spare_ids_size(const tf_product & product) {
    return product.routing ? GGML_PAD(sizeof(int32_t) * product.n * product.routing->used, TF_ALIGNMENT) : 0;
}

struct groups final : matmul {
    void choose(const ggml_tensor * weights, tf_product & product) const override {
        product.packed = (weights->flags & PACKED_GROUPS) != 0;
        // Where each job packs its own rows (--no-repack, RPC), it takes the layout that is cheapest to write.
        product.encoding = product.packed ? &encoding_of(kernels(), weights)
                                          : &encoding_of(kernels(), weights->type, is_recoded_for(weights->type, "q2_0"));
        const char * layout = weights->flags & GROUPS_WITH_TWOS ? TF_LAYOUT_WITH_TWOS : product.encoding->layout->name;
        product.choice      = kernels().choose(layout, (int) weights->ne[1], product.k, product.n, product.threads);
    }

    tf_matrix matrix_of(const ggml_tensor * weights) const override { return { (int) weights->ne[1], 0.0f, weights->data, nullptr, 0 }; }
};

tf_matrix matrix_with_result(const ggml_tensor * op) {
    tf_matrix matrix = matmul_for(op)->matrix_of(op->src[0]);
    matrix.y         = (float *) op->data;
    matrix.y_stride  = op->nb[op->op == GGML_OP_MUL_MAT_ID ? 2 : 1] / sizeof(float);
    return matrix;
}

tf_product describe(const ggml_tensor * op, int threads, tf_routing & routing) {
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    tf_product product = {};
    product.k           = (int) weights->ne[0];
    product.threads     = threads;
    product.x           = (const float *) tokens->data;
    product.count       = 1;
    product.matrices[0] = matrix_with_result(op);
    if (op->op == GGML_OP_MUL_MAT_ID) {
        const ggml_tensor * ids = op->src[2];
        routing.experts       = (int) weights->ne[2];
        routing.used          = (int) ids->ne[0];
        routing.ids           = (const int32_t *) ids->data;
        routing.ids_stride    = ids->nb[1] / sizeof(int32_t);
        routing.x_slot_stride = tokens->ne[1] == 1 ? 0 : tokens->nb[1] / sizeof(float);
        routing.y_slot_stride = op->nb[1] / sizeof(float);
        product.routing  = &routing;
        product.n        = (int) op->ne[2];
        product.x_stride = tokens->nb[2] / sizeof(float);
    } else {
        product.x_stride = even_stride(tokens) / sizeof(float);
        product.n        = (int) (product.x_stride ? ggml_nrows(tokens) : tokens->ne[1]);
    }
    matmul_for(op)->choose(weights, product);
    return product;
}

size_t work_needed(const tf_product & product) { return TF_ALIGNMENT + spare_ids_size(product) + kernels().work_size(&product); }

// With the tile that serves any number of threads.
tf_product untuned(const ggml_tensor * op, tf_product product) {
    const int threads = std::exchange(product.threads, 0);
    matmul_for(op)->choose(op->src[0], product);
    product.threads = threads;
    return product;
}

// OpenMP may start fewer threads than the work buffer was planned for, and their tile may not fit into it.
tf_product describe_to_run(const ggml_tensor * op, const ggml_compute_params * params, tf_routing & routing) {
    const tf_product product = describe(op, params->nth, routing);
    return product.choice->threads && work_needed(product) > params->wsize ? untuned(op, product) : product;
}

}  // namespace

bool can_stack(const ggml_tensor * first, const ggml_tensor * op) {
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    const bool alike = weights->type == first->src[0]->type && tokens == first->src[1] &&
                       !((weights->flags ^ first->src[0]->flags) & (PACKED_GROUPS | GROUPS_WITH_TWOS | RECODED_GROUPS)) &&
                       !weights->extra == !first->src[0]->extra;
    return alike && matmul_for(op) && is_plain_product(op) && ggml_is_contiguous(tokens) && ggml_is_contiguous(op);
}

// The tallest matrix chooses the kernel. The work buffer that was planned for it alone is enough for all.
void compute(const ggml_compute_params * params, const stack & s) {
    const auto by_height = [](const ggml_tensor * a, const ggml_tensor * b) { return a->ne[0] < b->ne[0]; };
    tf_routing none;
    tf_product product = describe_to_run(*std::max_element(s.products, s.products + s.count, by_height), params, none);
    product.work  = aligned_work(params);
    product.count = s.count;
    std::transform(s.products, s.products + s.count, product.matrices, matrix_with_result);
    if (s.norm) {
        product.x       = (const float *) s.norm->src[0]->data;
        product.norm    = (const float *) s.norm_weights->data;
        product.epsilon = ggml_get_op_params_f32(s.norm, 0);
    }
    product.gate     = s.gate;
    product.residual = s.residual ? (const float *) s.residual->data : nullptr;
    if (s.result) {
        product.matrices[0].y = (float *) s.result->data;
    }
    run(params, product);
}

bool matmul::work_size(int n_threads, const ggml_tensor * op, size_t & size) {
    size = 0;
    if (!ggml_is_empty(op)) {
        tf_routing routing;
        const tf_product product = describe(op, n_threads, routing);
        size = std::max(work_needed(product), product.choice->threads ? work_needed(untuned(op, product)) : 0);
    }
    return true;
}

bool matmul::compute_forward(ggml_compute_params * params, ggml_tensor * op) {
    const ggml_tensor * tokens = op->src[1];
    GGML_ASSERT(is_plain_product(op) && tokens->nb[0] == sizeof(float) && ggml_is_contiguous(op));

    tf_routing routing;
    tf_product product = describe_to_run(op, params, routing);
    char * const work = aligned_work(params);
    product.work = work + spare_ids_size(product);
    if (product.routing) {
        GGML_ASSERT(op->src[2]->nb[0] == sizeof(int32_t) && (tokens->ne[1] == 1 || tokens->ne[1] == routing.used));
        run_experts(params, product, (int32_t *) work);
    } else if (product.x_stride) {
        run(params, product);
    } else {
        run_in_slices(params, product, op);
    }
    return true;
}

float i2s_scale(const ggml_tensor * weights, const void * data) {
    float scale;
    memcpy(&scale, (const char *) data + ggml_nelements(weights) / 4, sizeof(scale));
    return scale;
}

void i2s_matmul::choose(const ggml_tensor * weights, tf_product & product) const {
    product.choice = kernels().choose(layout, (int) weights->ne[1], product.k, product.n, product.threads);
    product.packed = packed != nullptr;
}

tf_matrix i2s_matmul::matrix_of(const ggml_tensor * weights) const {
    const float own_scale = packed || !weights->data ? scale : i2s_scale(weights, weights->data);
    return { (int) weights->ne[1], own_scale, packed ? packed : weights->data, nullptr, 0 };
}

// That includes weights in plain buffers (--no-repack, RPC), where ggml itself has no product for I2_S.
matmul * matmul_for(const ggml_tensor * op) {
    static i2s_matmul unpacked(I2_S_LAYOUTS[0]);
    static groups     in_groups;
    if (is_i2s_product(op)) {
        return op->src[0]->extra ? (i2s_matmul *) op->src[0]->extra : &unpacked;
    }
    return is_group_product(op) ? &in_groups : nullptr;
}

}  // namespace tritforge
