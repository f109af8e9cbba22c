// Where a model's ternary weights go as it loads, and what computes it.

#include "tritforge-load.h"

#include "../drafts/sources.h"
#include "../ggml/groups.h"
#include "group-weights.h"
#include "llama-impl.h"
#include "llama-model-loader.h"
#include "refusals.h"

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
            tritforge::refuse_file(tritforge::refusal::DAMAGED, name + " is I2_S but is no projection of whole 128-weight blocks");
        }
        found = true;
    }
    return found;
}

bool tritforge_is_ternary(const llama_model_loader & loader) {
    const auto is_ours = [](const auto & entry) { return tritforge::has_whole_groups(entry.second.tensor) && tritforge::groups_are_ours(); };
    return has_i2s(loader) || std::any_of(loader.weights_map.begin(), loader.weights_map.end(), is_ours);
}

// Empty if none is named.
static std::string named_kernel(llama_model_loader & loader) {
    using namespace tritforge;
    std::string kernel;
    const auto is_its_layout = [&](const weight_format & weights) { return weights.layout && kernel == weights.layout; };
    if (loader.get_key("tritforge.kernel", kernel, false) && !std::count(std::begin(I2_S_LAYOUTS), std::end(I2_S_LAYOUTS), kernel) &&
        std::none_of(std::begin(WEIGHT_FORMATS), std::end(WEIGHT_FORMATS), is_its_layout)) {
        refuse_file(refusal::UNSUPPORTED, "tritforge.kernel is '" + kernel + "', and not i2_s, tl1, tl2, q2_0 or tq1_0");
    }
    return kernel;
}

void tritforge_choose_buffer_types(
    llama_model_loader & loader, std::vector<std::pair<ggml_backend_dev_t, ggml_backend_buffer_type_t>> & types) {
    using namespace tritforge;
    const std::string kernel = named_kernel(loader);
    const auto is_among = [&](const auto & layouts) { return std::count(std::begin(layouts), std::end(layouts), kernel) > 0; };

    const std::string for_i2s    = "TRITFORGE_" + (is_among(I2_S_LAYOUTS) ? kernel : I2_S_LAYOUTS[0]);
    const std::string for_groups = std::string(GROUP_BUFFER) + (is_among(TERNARY_GROUP_LAYOUTS) ? "_" + kernel : "");
    const bool        ternary    = tritforge_is_ternary(loader);

    loader.load_mtp |= tritforge::drafts_from("block");

    const auto unwanted = [&](const auto & entry) {
        const std::string name = ggml_backend_buft_name(entry.second);
        if (name == for_groups) {
            return !groups_are_ours();
        }
        if (name.rfind("TRITFORGE_", 0) == 0) {
            return name != for_i2s;
        }
        // What ggml repacks, it rounds in one way for a token and in another for a batch. A tied head would be held twice, too.
        return ternary && (name == "CPU_REPACK" || name == "AMX" || name == "CPU_KLEIDIAI");
    };
    types.erase(std::remove_if(types.begin(), types.end(), unwanted), types.end());
}

void tritforge_admit_weights(ggml_tensor * weights, const void * data) {
    tritforge_check_weights(weights, data);
    tritforge::flag_regular_groups(weights, data);
}

static void require_quantiser(ggml_type type) {
    if (tritforge::format_of(type).added) {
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
