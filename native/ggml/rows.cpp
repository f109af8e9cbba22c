// The norms and gates that no product has taken in. Each works on one row at a time.

#include "rows.h"

#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"

namespace tritforge {

namespace {

float * row_of(const ggml_tensor * tensor, int64_t row) {
    const int64_t matrix = row / tensor->ne[1];
    return (float *) ((char *) tensor->data + row % tensor->ne[1] * tensor->nb[1] + matrix % tensor->ne[2] * tensor->nb[2] +
                      matrix / tensor->ne[2] * tensor->nb[3]);
}

bool has_float_rows(const ggml_tensor * tensor) { return tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float); }

template <typename Work>
void for_own_rows(const ggml_compute_params * params, const ggml_tensor * y, Work work) {
    const int64_t rows = ggml_nrows(y);
    for (int64_t row = rows * params->ith / params->nth; row < rows * (params->ith + 1) / params->nth; row++) work(row);
}

void normalize(const ggml_compute_params * params, const ggml_tensor * op, const float * weights, const ggml_tensor * y) {
    for_own_rows(params, y, [&](int64_t row) {
        kernels().normalize((int) y->ne[0], row_of(op->src[0], row), weights, ggml_get_op_params_f32(op, 0), row_of(y, row));
    });
}

struct norm final : without_work {
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        normalize(params, op, nullptr, op);
        return true;
    }
};

struct gate final : without_work {
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        for_own_rows(params, op, [&](int64_t row) {
            kernels().gate(TF_SILU, (int) op->ne[0], row_of(op->src[0], row), row_of(op->src[1], row), row_of(op, row));
        });
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * norm_for(const ggml_tensor * op) {
    static norm instance;
    return has_float_rows(op) && has_float_rows(op->src[0]) ? &instance : nullptr;
}

ggml::cpu::tensor_traits * gate_for(const ggml_tensor * op) {
    static gate instance;
    const bool silu = ggml_get_glu_op(op) == GGML_GLU_OP_SWIGLU && op->src[1] && !ggml_get_op_params_i32(op, 1);  // not swapped
    return silu && has_float_rows(op) && has_float_rows(op->src[0]) && has_float_rows(op->src[1]) ? &instance : nullptr;
}

const ggml_tensor * norm_weights(const ggml_cgraph * graph, int index) {
    const ggml_tensor *op = node_at(graph, index, GGML_OP_RMS_NORM), *times = node_at(graph, index + 1, GGML_OP_MUL);
    if (!op || !times || times->src[0] != op || !norm_for(op) || !has_float_rows(times)) {
        return nullptr;
    }
    const ggml_tensor * weights = times->src[1];
    const bool one_row = is_plain_floats(weights) && ggml_is_vector(weights) && weights->ne[0] == op->ne[0];
    return one_row && ggml_node_has_n_uses(graph, index, 1) ? weights : nullptr;
}

int fuse_norm(const ggml_cgraph * graph, int index, const ggml_compute_params * params) {
    const ggml_tensor * weights = norm_weights(graph, index);
    if (weights) {
        normalize(params, graph->nodes[index], (const float *) weights->data, graph->nodes[index + 1]);
    }
    return weights ? 1 : 0;
}

}  // namespace tritforge
