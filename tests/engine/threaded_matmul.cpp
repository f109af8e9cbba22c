// Ternary products on ggml's threads, in every layout, for the thread sanitizer to watch.
// Prints how many there were, and fails unless each equals the same product on one thread.

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

#include <cstdio>
#include <cstring>
#include <random>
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

int main() {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    const auto extra_types = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    std::vector<ggml_backend_buffer_type_t> types = { ggml_backend_cpu_buffer_type() };
    for (auto * type = extra_types(ggml_backend_reg_dev_get(cpu, 0)); *type; type++) {
        if (strncmp(ggml_backend_buft_name(*type), "TRITFORGE_", 10) == 0) types.push_back(*type);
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
    printf("%d\n", products);
}
