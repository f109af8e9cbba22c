// The BitNet embedding models: a Qwen3 or Gemma3 whose every projection has an RMSNorm of its own on its input.

#include "tritforge-load.h"

#include "llama-model-loader.h"
#include "llama-model.h"

bool tritforge_has_input_norms(const llama_model_loader & loader) {
    return (loader.arch_name == "qwen3" || loader.arch_name == "gemma3") && loader.get_weight("blk.0.attn_q_norm_in.weight");
}

void tritforge_create_input_norms(llama_model_base & model, const llama_model_loader & loader) {
    if (!tritforge_has_input_norms(loader)) {
        return;
    }
    const LLM_TN name(model.arch);
    for (int index = 0; index < (int) model.layers.size(); index++) {
        const llama_layer & layer = model.layers[index];
        const std::pair<const ggml_tensor *, const char *> projections[] = {
            { layer.wq,       "attn_q_norm_in.weight" },
            { layer.wk,       "attn_k_norm_in.weight" },
            { layer.wv,       "attn_v_norm_in.weight" },
            { layer.wo,       "attn_output_norm_in.weight" },
            { layer.ffn_gate, "ffn_gate_norm_in.weight" },
            { layer.ffn_up,   "ffn_up_norm_in.weight" },
            { layer.ffn_down, "ffn_down_norm_in.weight" },
        };
        for (const auto & [weights, suffix] : projections) {
            if (weights) {  // else its norm is left over, and the loader refuses the file
                model.input_norms[weights] = model.create_tensor(name(LLM_TENSOR_INPUT_NORM, suffix, index), { weights->ne[0] }, 0);
            }
        }
    }
}
