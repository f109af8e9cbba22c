// Weights with a scale for each group, as both the loader and the CPU backend see them.
#pragma once

#include "node-flags.h"

namespace tritforge {

// Its types keep their own layouts. With `_` and a layout after it, it names the buffer type that gives them that one.
constexpr std::string_view GROUP_BUFFER = "TRITFORGE_groups";

// What the `extra` of each tensor in such a buffer points to. ggml reserves room for the largest form that a tensor may
// take. The loader moves each up to the one before, so the unused tail never becomes resident.
struct group_memory {
    char *       base;
    size_t       used;
    const char * layout;  // that is asked for, or null
};

inline bool has_whole_groups(const ggml_tensor * weights) {
    return has_groups(weights->type) && weights->ne[0] % TF_GROUP == 0;
}

// Whether a type leaves its own layout for this one, which may be null.
inline bool is_recoded_for(ggml_type type, const char * layout) {
    const weight_format & format = format_of(type);
    return layout && format.recoded && std::string_view(layout) != format.layout;
}

inline const tf_encoding & encoding_of(const tf_library & kernels, ggml_type type, bool recoded) {
    return *kernels.encoding(recoded ? format_of(type).recoded : ggml_type_name(type));
}

inline const tf_encoding & encoding_of(const tf_library & kernels, const ggml_tensor * weights) {
    return encoding_of(kernels, weights->type, weights->flags & RECODED_GROUPS);
}

// Of one matrix. Experts follow each other.
inline size_t packed_size(const tf_encoding & encoding, const ggml_tensor * weights) {
    return GGML_PAD(weights->ne[1], TF_ROW_STEP) * encoding.layout->row_size((int) weights->ne[0]);
}

}  // namespace tritforge
