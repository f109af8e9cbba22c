// The products and the attention of the encoder of pictures, on our kernels.

#include "encoder.h"

#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"

namespace tritforge {

namespace {

bool is_linear(const ggml_tensor * op) {
    if (op->op != GGML_OP_MUL_MAT || ggml_is_empty(op)) {
        return false;
    }
    const ggml_tensor * weights = op->src[0];
    const ggml_type     type    = weights->type;
    return (type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 || type == GGML_TYPE_Q8_0) && !weights->extra &&
           weights->op == GGML_OP_NONE && ggml_is_matrix(weights) && ggml_is_contiguous(weights) && is_plain_floats(op->src[1]);
}

tf_linear linear_of(const ggml_tensor * op, int threads) {
    const ggml_tensor *weights = op->src[0], *tokens = op->src[1];
    return {
        (int) weights->ne[1], (int) weights->ne[0], (int) ggml_nrows(tokens), threads, *format_of(weights->type).kernel_type,
        weights->data, (const float *) tokens->data, (float *) op->data, nullptr, nullptr, 0, nullptr,
    };
}

void multiply(const ggml_compute_params * params, tf_linear product) {
    product.work = aligned_work(params);
    share_jobs(params, kernels().prepare_linear(&product, params->ith), [&](int job) { kernels().run_linear(&product, job, params->ith); });
}

struct linear final : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override {
        const tf_linear product = linear_of(op, n_threads);
        size = TF_ALIGNMENT + kernels().linear_size(&product);
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        multiply(params, linear_of(op, params->nth));
        return true;
    }
};

bool is_full_attention(const ggml_tensor * op) {
    if (op->op != GGML_OP_FLASH_ATTN_EXT || ggml_is_empty(op)) {
        return false;
    }
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2];
    const bool plain = !op->src[3] && !op->src[4] && !op->src[5] &&  // no mask, no sinks, no gathered rows
                       ggml_get_op_params_f32(op, 1) == 0.0f && ggml_get_op_params_f32(op, 2) == 0.0f;  // no ALiBi, no cap
    return plain && q->type == GGML_TYPE_F32 && k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 && ggml_are_same_shape(q, k) &&
           ggml_are_same_shape(q, v) && q->ne[3] == 1 && q->ne[0] % 4 == 0 && q->ne[0] <= TF_MOST_DEPTH;
}

tf_full_attention attention_of(const ggml_tensor * op, int threads) {
    const auto rows = [&](int source) -> tf_rows {
        const ggml_tensor * tensor = op->src[source];
        return { tensor->data, *format_of(tensor->type).kernel_type, tensor->nb[1], tensor->nb[2], 0 };
    };
    const ggml_tensor * q = op->src[0];
    return { (int) q->ne[0], (int) q->ne[2], (int) q->ne[1], threads, ggml_get_op_params_f32(op, 0), rows(0), rows(1), rows(2), (float *) op->data, nullptr };
}

struct full_attention final : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override {
        const tf_full_attention a = attention_of(op, n_threads);
        size = TF_ALIGNMENT + kernels().full_attention_size(&a);
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        tf_full_attention a = attention_of(op, params->nth);
        a.work = aligned_work(params);
        share_jobs(params, kernels().full_attention_jobs(&a), [&](int job) { kernels().attend_fully(&a, job, params->ith); });
        return true;
    }
};

// The node after `index`, if it is of this kind and the only one that reads that one.
const ggml_tensor * sole_reader(const ggml_cgraph * graph, int index, ggml_op op) {
    const ggml_tensor *before = graph->nodes[index], *node = node_at(graph, index + 1, op);
    const bool reads = node && (node->src[0] == before || node->src[1] == before);
    return reads && is_plain_floats(node) && ggml_are_same_shape(node, before) && ggml_node_has_n_uses(graph, index, 1) ? node : nullptr;
}

}  // namespace

ggml::cpu::tensor_traits * encoder_node_for(const ggml_tensor * op) {
    static linear         product;
    static full_attention attention;
    if (is_linear(op)) {
        return &product;
    }
    return is_full_attention(op) ? &attention : nullptr;
}

int fuse_linear(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    const ggml_tensor *op = graph->nodes[index], *biased = is_linear(op) ? sole_reader(graph, index, GGML_OP_ADD) : nullptr;
    const ggml_tensor * bias = biased && biased->src[0] == op ? biased->src[1] : nullptr;
    if (!bias || !is_plain_floats(bias) || !ggml_is_vector(bias) || bias->ne[0] != op->ne[0] || bias->op != GGML_OP_NONE) {
        return 0;
    }
    tf_linear product = linear_of(op, params->nth);
    product.bias      = (const float *) bias->data;
    if (const ggml_tensor * activated = sole_reader(graph, index + 1, GGML_OP_UNARY)) {
        product.gelu = ggml_get_unary_op(activated) == GGML_UNARY_OP_GELU;
    } else if (const ggml_tensor * sum = sole_reader(graph, index + 1, GGML_OP_ADD)) {
        const ggml_tensor * residual = sum->src[sum->src[0] == biased ? 1 : 0];
        product.residual = is_plain_floats(residual) && ggml_are_same_shape(residual, sum) ? (const float *) residual->data : nullptr;
    }
    const int more = product.gelu || product.residual ? 2 : 1;
    product.y      = (float *) graph->nodes[index + more]->data;
    multiply(params, product);
    return more;
}

}  // namespace tritforge
