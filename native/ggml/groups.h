// Weights with a scale for each group, as both the loader and the CPU backend see them.
#pragma once

#include "node-flags.h"

namespace tritforge {

constexpr const char * GROUP_BUFFER = "TRITFORGE_groups";

inline bool has_whole_groups(const ggml_tensor * weights) {
    return has_groups(weights->type) && weights->ne[0] % TF_GROUP == 0;
}

inline const tf_encoding & encoding_of(const tf_library & kernels, const ggml_tensor * weights) {
    return *kernels.encoding(ggml_type_name(weights->type));
}

// Of one matrix. Experts follow each other.
inline size_t packed_size(const tf_encoding & encoding, const ggml_tensor * weights) {
    return GGML_PAD(weights->ne[1], TF_ROW_STEP) * encoding.layout->row_size((int) weights->ne[0]);
}

}  // namespace tritforge
