// Where a model's ternary weights go as it loads, and what computes it.

#include "tritforge-load.h"

#include "../ggml/node-flags.h"
#include "llama-impl.h"
#include "llama-model-loader.h"

#include <algorithm>
#include <stdexcept>

bool tritforge_is_ternary(const llama_model_loader & loader) {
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

void tritforge_choose_buffer_types(
    llama_model_loader & loader, std::vector<std::pair<ggml_backend_dev_t, ggml_backend_buffer_type_t>> & types) {
    std::string kernel = "i2_s";
    loader.get_key("tritforge.kernel", kernel, false);
    if (kernel != "i2_s" && kernel != "tl1" && kernel != "tl2") {
        throw std::runtime_error("tritforge.kernel is '" + kernel + "'; expected i2_s, tl1 or tl2");
    }

    // Repacking a tied head would keep a second copy of the embeddings, a large part of a ternary model.
    const bool tied = tritforge_is_ternary(loader) && !loader.get_weight("output.weight");

    const auto unwanted = [&](const auto & entry) {
        const std::string name = ggml_backend_buft_name(entry.second);
        return name.rfind("TRITFORGE_", 0) == 0 ? name != "TRITFORGE_" + kernel : tied && name == "CPU_REPACK";
    };
    types.erase(std::remove_if(types.begin(), types.end(), unwanted), types.end());
}

ggml_cgraph * tritforge_mark_graph(ggml_cgraph * graph) {
    ggml_tensor ** const first = ggml_graph_nodes(graph), ** const last = first + ggml_graph_n_nodes(graph);
    if (std::any_of(first, last, tritforge::is_ternary_product)) {
        std::for_each(first, last, [](ggml_tensor * node) { node->flags |= tritforge::OF_TERNARY_MODEL; });
    }
    return graph;
}

bool tritforge_keeps_ternary(const llama_model_loader & loader, const llama_model_quantize_params & wanted) {
    if (!tritforge_is_ternary(loader)) {
        return false;
    }
    if (wanted.token_embedding_type == GGML_TYPE_COUNT && wanted.output_tensor_type == GGML_TYPE_COUNT) {
        throw std::runtime_error("llama-quantize cannot change I2_S projections; use `tritforge convert FILE -q tq2_0 -o OUTPUT`, "
                                 "or give --token-embedding-type to change only the embeddings and the head");
    }
    LLAMA_LOG_WARN("tritforge: the projections stay I2_S, and the file keeps its label; `tritforge convert` changes them\n");
    return true;
}
