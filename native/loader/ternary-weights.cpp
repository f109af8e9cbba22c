// Where a model's ternary weights go as it loads, and what computes it.

#include "tritforge-load.h"

#include "../ggml/groups.h"
#include "group-weights.h"
#include "llama-impl.h"
#include "llama-model-loader.h"

#include <algorithm>
#include <stdexcept>

static bool has_i2s(const llama_model_loader & loader) {
    bool found = false;
    for (const auto & [name, weight] : loader.weights_map) {
        const ggml_tensor * tensor = weight.tensor;
        if (tensor->type != GGML_TYPE_I2_S) {
            continue;
        }
        // Only products can read I2_S, and only whole blocks leave the scale where it is looked for.
        const bool multiplied = name.rfind("blk.", 0) == 0 && name.find("_norm") == std::string::npos;
        if (!multiplied || !ggml_is_matrix(tensor) || ggml_nelements(tensor) % 128 != 0) {
            throw std::runtime_error(name + " is I2_S but is no projection of whole 128-weight blocks; convert the model again");
        }
        found = true;
    }
    return found;
}

static bool is_ours(const llama_model_loader::llama_tensor_weight * weight) {
    return weight && tritforge::has_whole_groups(weight->tensor) && tritforge::groups_are_ours();
}

bool tritforge_is_ternary(const llama_model_loader & loader) {
    const auto & all = loader.weights_map;
    return has_i2s(loader) || std::any_of(all.begin(), all.end(), [](const auto & entry) { return is_ours(&entry.second); });
}

void tritforge_choose_buffer_types(
    llama_model_loader & loader, std::vector<std::pair<ggml_backend_dev_t, ggml_backend_buffer_type_t>> & types) {
    std::string kernel = "i2_s";
    loader.get_key("tritforge.kernel", kernel, false);
    if (kernel == "q2_0" || kernel == "tq1_0" || kernel == "q1_0") {
        kernel = "i2_s";  // a type with groups has only one layout, so naming that chooses nothing
    }
    if (kernel != "i2_s" && kernel != "tl1" && kernel != "tl2") {
        throw std::runtime_error("tritforge.kernel is '" + kernel + "'; expected i2_s, tl1 or tl2");
    }

    // Repacking a tied head would keep a second copy of the embeddings, a large part of a ternary model.
    const bool tied = tritforge_is_ternary(loader) && !loader.get_weight("output.weight") && !is_ours(loader.get_weight("token_embd.weight"));

    const auto unwanted = [&](const auto & entry) {
        const std::string name = ggml_backend_buft_name(entry.second);
        if (name == tritforge::GROUP_BUFFER) {
            return !tritforge::groups_are_ours();
        }
        return name.rfind("TRITFORGE_", 0) == 0 ? name != "TRITFORGE_" + kernel : tied && name == "CPU_REPACK";
    };
    types.erase(std::remove_if(types.begin(), types.end(), unwanted), types.end());
}

void tritforge_admit_weights(ggml_tensor * weights, const void * data) {
    tritforge_check_weights(weights, data);
    tritforge::flag_regular_groups(weights, data);
}

static void require_quantiser(ggml_type type) {
    if (type == GGML_TYPE_I2_S || type == GGML_TYPE_PQ2_0 || type == GGML_TYPE_PTQ1_0) {
        throw std::runtime_error(format("llama-quantize cannot write %s; name another type, or use `tritforge convert`", ggml_type_name(type)));
    }
}

bool tritforge_keeps_ternary(const llama_model_loader & loader, const llama_model_quantize_params & wanted) {
    require_quantiser(wanted.token_embedding_type);
    require_quantiser(wanted.output_tensor_type);
    for (const auto * rule = wanted.tt_overrides; rule && rule->pattern; rule++) {
        require_quantiser(rule->type);
    }
    if (!has_i2s(loader)) {
        return false;
    }
    if (wanted.token_embedding_type == GGML_TYPE_COUNT && wanted.output_tensor_type == GGML_TYPE_COUNT) {
        throw std::runtime_error("llama-quantize cannot change I2_S projections; use `tritforge convert FILE -q tq2_0 -o OUTPUT`, "
                                 "or give --token-embedding-type to change only the embeddings and the head");
    }
    LLAMA_LOG_WARN("tritforge: the projections stay I2_S, and the file keeps its label; `tritforge convert` changes them\n");
    return true;
}
