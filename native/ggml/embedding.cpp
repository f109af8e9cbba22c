#include "embedding.h"

#include "groups.h"
#include "kernel-library.h"

namespace tritforge {

namespace {

struct embedding final : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor *, size_t & size) override {
        size = 0;
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        const ggml_tensor *table = op->src[0], *ids = op->src[1];
        const tf_encoding * packed = table->flags & PACKED_GROUPS ? &encoding_of(kernels(), table) : nullptr;
        for (int64_t i = params->ith; i < ggml_nelements(ids); i += params->nth) {
            const int64_t i0 = i % ids->ne[0], i1 = i / ids->ne[0] % ids->ne[1], i2 = i / ids->ne[0] / ids->ne[1];
            const int32_t row = *(const int32_t *) ((const char *) ids->data + i0 * ids->nb[0] + i1 * ids->nb[1] + i2 * ids->nb[2]);
            GGML_ASSERT(row >= 0 && row < table->ne[1]);
            float * weights = (float *) ((char *) op->data + i0 * op->nb[1] + i1 * op->nb[2] + i2 * op->nb[3]);
            if (packed) {
                packed->read_row((int) table->ne[0], table->data, row, weights);
            } else {
                const char * blocks = (const char *) table->data + row * table->nb[1] + i1 * table->nb[2] + i2 * table->nb[3];
                ggml_get_type_traits(table->type)->to_float(blocks, weights, table->ne[0]);
            }
        }
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * embedding_for(const ggml_tensor * op) {
    static embedding instance;
    if (op->op != GGML_OP_GET_ROWS) {
        return nullptr;
    }
    const ggml_tensor * table = op->src[0];
    return table->flags & PACKED_GROUPS || (has_groups(table->type) && format_of(table->type).added) ? &instance : nullptr;
}

}  // namespace tritforge
