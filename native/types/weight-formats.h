// One row for each type of weights that our code treats in its own way. The loader and the CPU back end ask here.
#pragma once

#include "../../templates/tritforge_kernels.h"
#include "tritforge-types.h"

#include <optional>

namespace tritforge {

enum class weight_kind {
    one_scale,  // ternary, with a scale for the whole matrix
    groups,     // ternary or binary, with a scale for each group; the kernel library knows it by ggml's name
    wide,       // more bits for a weight, as in most heads
};

struct weight_format {
    ggml_type              type;
    weight_kind            kind;
    std::optional<tf_type> kernel_type;  // of wide weights
    const char *           layout;       // of groups, once they are repacked, unless another is asked for
    const char *           recoded;      // the kernel library's name for them in the other ternary layout
    bool                   added;        // by our patches, so llama.cpp has no code for it
    // Of added types with groups:
    size_t   scale_at;   // in a block
    uint32_t file_type;  // the value of general.file_type
};

constexpr weight_format WEIGHT_FORMATS[] = {
    // type             kind                    kernel_type  layout   recoded           added  scale_at  file_type
    { GGML_TYPE_I2_S,   weight_kind::one_scale, {},          nullptr, nullptr,          true,  0,        0 },
    { GGML_TYPE_Q2_0,   weight_kind::groups,    {},          "q2_0",  "q2_0_in_tq1_0",  false, 0,        0 },
    { GGML_TYPE_PQ2_0,  weight_kind::groups,    {},          "q2_0",  "pq2_0_in_tq1_0", true,  0,        141 },
    { GGML_TYPE_TQ2_0,  weight_kind::groups,    {},          "q2_0",  "tq2_0_in_tq1_0", false, 0,        0 },
    { GGML_TYPE_PTQ1_0, weight_kind::groups,    {},          "tq1_0", "ptq1_0_in_q2_0", true,  26,       143 },
    { GGML_TYPE_TQ1_0,  weight_kind::groups,    {},          "tq1_0", "tq1_0_in_q2_0",  false, 0,        0 },
    { GGML_TYPE_Q1_0,   weight_kind::groups,    {},          "q1_0",  nullptr,          false, 0,        0 },
    { GGML_TYPE_F32,    weight_kind::wide,      TF_F32,      nullptr, nullptr,          false, 0,        0 },
    { GGML_TYPE_F16,    weight_kind::wide,      TF_F16,      nullptr, nullptr,          false, 0,        0 },
    { GGML_TYPE_BF16,   weight_kind::wide,      TF_BF16,     nullptr, nullptr,          false, 0,        0 },
    { GGML_TYPE_Q8_0,   weight_kind::wide,      TF_Q8_0,     nullptr, nullptr,          false, 0,        0 },
    { GGML_TYPE_Q4_0,   weight_kind::wide,      TF_Q4_0,     nullptr, nullptr,          false, 0,        0 },
    { GGML_TYPE_Q4_K,   weight_kind::wide,      TF_Q4_K,     nullptr, nullptr,          false, 0,        0 },
    { GGML_TYPE_Q6_K,   weight_kind::wide,      TF_Q6_K,     nullptr, nullptr,          false, 0,        0 },
};

// Those into which I2_S can be repacked. The first is the default.
constexpr const char * I2_S_LAYOUTS[] = { "i2_s", "tl1", "tl2" };

// Those into which any ternary type with groups can be repacked.
constexpr const char * TERNARY_GROUP_LAYOUTS[] = { "q2_0", "tq1_0" };

// A type without a row is wide, and only llama.cpp has code for it.
inline const weight_format & format_of(ggml_type type) {
    static constexpr weight_format other = { GGML_TYPE_COUNT, weight_kind::wide, {}, nullptr, nullptr, false, 0, 0 };
    for (const weight_format & format : WEIGHT_FORMATS) {
        if (format.type == type) return format;
    }
    return other;
}

inline bool is_low_bit(ggml_type type) { return format_of(type).kind != weight_kind::wide; }
inline bool has_groups(ggml_type type) { return format_of(type).kind == weight_kind::groups; }

}  // namespace tritforge
