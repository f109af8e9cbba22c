// Low-bit products on ggml's threads, in every layout, for the thread sanitizer to watch.
// Prints how many there were, and fails unless each equals the same product on one thread.

#include "../../native/ggml/node-flags.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

static std::vector<float> multiply(ggml_backend_buffer_type_t type, int m, int k, int n, int threads) {
    std::mt19937 random(m + k + n);
    ggml_context * stored  = ggml_init({ ggml_tensor_overhead(), nullptr, true });
    ggml_tensor *  weights = ggml_new_tensor_2d(stored, GGML_TYPE_I2_S, k, m);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(stored, type);
    std::vector<uint8_t> bytes(ggml_nbytes(weights));
    for (uint8_t & byte : bytes) {
        for (int plane = 0; plane < 4; plane++) byte = byte << 2 | random() % 3;
    }
    const float scale = 0.5f;
    memcpy(&bytes[(size_t) m * k / 4], &scale, sizeof(scale));
    ggml_backend_tensor_set(weights, bytes.data(), 0, bytes.size());

    ggml_context * work = ggml_init({ 64 << 20, nullptr, false });
    ggml_tensor *  x    = ggml_new_tensor_2d(work, GGML_TYPE_F32, k, n);
    for (int i = 0; i < k * n; i++) ggml_get_data_f32(x)[i] = (float) (random() % 255) - 127;
    // Two in a row, since the second reuses the work buffer and the job counter of the first.
    ggml_tensor * y = ggml_add(work, ggml_mul_mat(work, weights, x), ggml_mul_mat(work, weights, x));
    ggml_cgraph * graph = ggml_new_graph(work);
    ggml_build_forward_expand(graph, y);
    GGML_ASSERT(ggml_graph_compute_with_ctx(work, graph, threads) == GGML_STATUS_SUCCESS);

    std::vector<float> result(ggml_get_data_f32(y), ggml_get_data_f32(y) + m * n);
    ggml_free(work);
    ggml_backend_buffer_free(buffer);
    ggml_free(stored);
    return result;
}

// A rotation with its signs, then a matrix, then experts of which some are skipped.
static std::vector<float> multiply_groups(ggml_type type, int n, int threads) {
    constexpr int k = 512, experts = 3, used = 2;
    std::mt19937 random(n);
    ggml_context * work = ggml_init({ 64 << 20, nullptr, false });
    const auto random_floats = [&](int columns, int rows) {
        ggml_tensor * values = ggml_new_tensor_2d(work, GGML_TYPE_F32, columns, rows);
        for (int i = 0; i < columns * rows; i++) ggml_get_data_f32(values)[i] = random() % 2 ? 1.0f : -1.0f;
        return values;
    };
    const auto random_weights = [&](int m, int count) {
        ggml_tensor * weights = ggml_new_tensor_3d(work, type, k, m, count);
        ggml_quantize_chunk(type, ggml_get_data_f32(random_floats(k, m * count)), weights->data, 0, m * count, k, nullptr);
        weights->flags |= tritforge::REGULAR_GROUPS;
        return weights;
    };
    ggml_tensor * ids = ggml_new_tensor_2d(work, GGML_TYPE_I32, used, n);
    for (int i = 0; i < used * n; i++) ((int32_t *) ids->data)[i] = (i + 1) % (experts + 1) - 1;

    ggml_tensor * y = ggml_mul(work, random_floats(k, n), ggml_set_name(random_floats(k, 1), "prism.hadamard.signs"));
    y = ggml_mul_mat(work, random_floats(128, 128), ggml_reshape_2d(work, y, 128, n * k / 128));
    ggml_mul_mat_set_hint(y, GGML_HINT_SRC0_IS_HADAMARD);
    y = ggml_mul_mat(work, random_weights(k, 1), ggml_reshape_2d(work, y, k, n));
    y = ggml_mul_mat_id(work, random_weights(200, experts), ggml_reshape_3d(work, y, k, 1, n), ids);
    ggml_cgraph * graph = ggml_new_graph(work);
    ggml_build_forward_expand(graph, y);
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) ggml_graph_node(graph, i)->flags |= tritforge::OF_TERNARY_MODEL;
    GGML_ASSERT(ggml_graph_compute_with_ctx(work, graph, threads) == GGML_STATUS_SUCCESS);

    std::vector<float> result(ggml_get_data_f32(y), ggml_get_data_f32(y) + ggml_nelements(y));
    ggml_free(work);
    return result;
}

int main() {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    const auto extra_types = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    std::vector<ggml_backend_buffer_type_t> types = { ggml_backend_cpu_buffer_type() };
    for (auto * type = extra_types(ggml_backend_reg_dev_get(cpu, 0)); *type; type++) {
        const std::string name = ggml_backend_buft_name(*type);
        if (name.rfind("TRITFORGE_", 0) == 0 && name.rfind("TRITFORGE_groups", 0) != 0) types.push_back(*type);
    }

    int products = 0;
    for (ggml_backend_buffer_type_t type : types) {
        for (const int k : { 256, 576 }) {
            for (const int n : { 1, 5, 70 }) {
                const std::vector<float> alone = multiply(type, 1090, k, n, 1);
                for (const int threads : { 2, 5 }) {
                    GGML_ASSERT(multiply(type, 1090, k, n, threads) == alone);
                    products++;
                }
            }
        }
    }
    for (const ggml_type type : { GGML_TYPE_Q2_0, GGML_TYPE_TQ1_0, GGML_TYPE_Q1_0 }) {
        for (const int n : { 1, 5, 70 }) {
            GGML_ASSERT(multiply_groups(type, n, 5) == multiply_groups(type, n, 1));
            products++;
        }
    }
    printf("%d\n", products);
}
