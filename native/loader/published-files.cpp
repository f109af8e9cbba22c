// The metadata of files that bitnet.cpp and other forks wrote, put right in memory.

#include "tritforge-load.h"

#include "../types/weight-formats.h"
#include "llama-hparams.h"
#include "llama-impl.h"
#include "llama-model-loader.h"
#include "refusals.h"

namespace {

using namespace tritforge;

constexpr size_t   ONE_BIT_LLM_VOCABULARY = 32002;
constexpr size_t   LLAMA3_VOCABULARY      = 128256;
constexpr uint32_t LLAMA3_END_OF_TEXT     = 128001;
constexpr uint32_t LLAMA3_END_OF_TURN     = 128009;
constexpr uint32_t NEWEST_ROTATION        = 2;
constexpr uint32_t FORMAT_VERSION         = 1;

// The format that BitNet-b1.58-2B-4T was trained on. The tokenizer adds BOS.
constexpr const char * BITNET_2B_CHAT =
    "{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] | trim }}<|eot_id|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}";

int64_t find(const gguf_context * metadata, const char * key, gguf_type type) {
    const int64_t id = gguf_find_key(metadata, key);
    return id >= 0 && gguf_get_kv_type(metadata, id) == type ? id : -1;
}

uint32_t number(const gguf_context * metadata, const char * key) {
    const int64_t id = find(metadata, key, GGUF_TYPE_UINT32);
    return id < 0 ? 0 : gguf_get_val_u32(metadata, id);
}

std::string text(const gguf_context * metadata, const char * key) {
    const int64_t id = find(metadata, key, GGUF_TYPE_STRING);
    return id < 0 ? "" : gguf_get_val_str(metadata, id);
}

size_t vocabulary_size(const gguf_context * metadata) {
    const int64_t id = find(metadata, "tokenizer.ggml.tokens", GGUF_TYPE_ARRAY);
    return id >= 0 && gguf_get_arr_type(metadata, id) == GGUF_TYPE_STRING ? gguf_get_arr_n(metadata, id) : 0;
}

// Copies each `<prefix>name` to `bitnet.name`. The originals stay, for llama-quantize to write out.
void alias_keys(llama_model_loader & loader, const std::string & prefix) {
    gguf_context * metadata = loader.metadata;
    const auto alias = [&](const std::string & key) { return "bitnet." + key.substr(prefix.size()); };

    std::vector<std::string> keys;
    for (int64_t id = 0; id < gguf_get_n_kv(metadata); id++) {
        if (const std::string key = gguf_get_key(metadata, id); key.rfind(prefix, 0) == 0) {
            keys.push_back(key);
        }
    }
    for (const std::string & key : keys) {
        const int64_t id = gguf_find_key(metadata, key.c_str());
        const std::string to = alias(key);
        switch (gguf_get_kv_type(metadata, id)) {
            case GGUF_TYPE_UINT32:  gguf_set_val_u32 (metadata, to.c_str(), gguf_get_val_u32 (metadata, id)); break;
            case GGUF_TYPE_INT32:   gguf_set_val_i32 (metadata, to.c_str(), gguf_get_val_i32 (metadata, id)); break;
            case GGUF_TYPE_FLOAT32: gguf_set_val_f32 (metadata, to.c_str(), gguf_get_val_f32 (metadata, id)); break;
            case GGUF_TYPE_BOOL:    gguf_set_val_bool(metadata, to.c_str(), gguf_get_val_bool(metadata, id)); break;
            case GGUF_TYPE_STRING:  gguf_set_val_str (metadata, to.c_str(), text(metadata, key.c_str()).c_str()); break;
            default: refuse_file(refusal::DAMAGED, key + " has a type that no BitNet model uses");
        }
    }
    for (const auto & [key, value] : std::unordered_map(loader.kv_overrides)) {
        if (key.rfind(prefix, 0) == 0) {
            loader.kv_overrides[alias(key)] = value;
        }
    }
}

// Judged by its dimensions and vocabulary. What our own converter wrote is right already.
bool is_published_2b(const gguf_context * metadata) {
    return number(metadata, "bitnet.embedding_length") == 2560 && number(metadata, "bitnet.block_count") == 30 &&
           number(metadata, "bitnet.feed_forward_length") == 6912 && vocabulary_size(metadata) == LLAMA3_VOCABULARY &&
           gguf_find_key(metadata, "tritforge.format_version") < 0;
}

void correct_published_2b(gguf_context * metadata) {
    std::string corrected;
    if (text(metadata, "tokenizer.ggml.pre").empty()) {
        gguf_set_val_str(metadata, "tokenizer.ggml.pre", "llama-bpe");
        corrected += ", pre-tokenizer";
    }
    // A fine-tune with a template of its own keeps it, and its stop token with it.
    if (text(metadata, "tokenizer.chat_template").find("BITNETAssistant") != std::string::npos) {
        gguf_set_val_str(metadata, "tokenizer.chat_template", BITNET_2B_CHAT);
        corrected += ", chat template";
        if (number(metadata, "tokenizer.ggml.eos_token_id") == LLAMA3_END_OF_TEXT) {
            gguf_set_val_u32(metadata, "tokenizer.ggml.eos_token_id", LLAMA3_END_OF_TURN);
            corrected += ", stop token";
        }
    }
    if (!corrected.empty()) {
        LLAMA_LOG_WARN("tritforge: corrected in memory, as BitNet-b1.58-2B-4T was trained: %s\n", corrected.c_str() + 2);
    }
}

// For a while bitnet.cpp wrote Llama 3's special tokens with its BOS glued to the front of each.
void unglue_special_tokens(gguf_context * metadata) {
    const std::string bos = "<|begin_of_text|>";
    const size_t size = vocabulary_size(metadata), bos_id = number(metadata, "tokenizer.ggml.bos_token_id");
    const int64_t key = gguf_find_key(metadata, "tokenizer.ggml.tokens");
    if (bos_id >= size || gguf_get_arr_str(metadata, key, bos_id) != bos + bos) {
        return;
    }
    std::vector<std::string>  tokens(size);
    std::vector<const char *> pointers(size);
    for (size_t id = 0; id < size; id++) {
        tokens[id] = gguf_get_arr_str(metadata, key, id);
        const bool glued = tokens[id].size() > bos.size() && tokens[id].rfind(bos, 0) == 0;
        pointers[id] = tokens[id].c_str() + (glued ? bos.size() : 0);
    }
    gguf_set_arr_str(metadata, "tokenizer.ggml.tokens", pointers.data(), size);
    LLAMA_LOG_WARN("tritforge: corrected in memory: special tokens that bitnet.cpp wrote with BOS in front\n");
}

// bitnet.cpp's converter falls back to the mean, and no such model was trained for that.
void pool_last_token(llama_model_loader & loader) {
    const std::string key = loader.llm_kv(LLM_KV_POOLING_TYPE);
    if (number(loader.metadata, key.c_str()) != LLAMA_POOLING_TYPE_LAST) {
        gguf_set_val_u32(loader.metadata, key.c_str(), LLAMA_POOLING_TYPE_LAST);
        LLAMA_LOG_WARN("tritforge: corrected in memory, as the BitNet embedding models were trained: last-token pooling\n");
    }
}

// Without a version llama.cpp ignores the rotation's other keys, and rotated weights then answer nonsense.
void require_known_rotation(const gguf_context * metadata) {
    const uint32_t version = number(metadata, "prism.hadamard.version");
    if (version > NEWEST_ROTATION) {
        refuse_file(refusal::UNSUPPORTED, format("version %u of the Hadamard rotation is not implemented", version));
    }
    for (int64_t id = 0; version == 0 && id < gguf_get_n_kv(metadata); id++) {
        if (std::string(gguf_get_key(metadata, id)).rfind("prism.hadamard.", 0) == 0) {
            refuse_file(refusal::DAMAGED, "the Hadamard rotation has no valid version, so the file is damaged");
        }
    }
}

void require_known_format(const gguf_context * metadata) {
    const char * key = "tritforge.format_version";
    if (gguf_find_key(metadata, key) >= 0 && number(metadata, key) != FORMAT_VERSION) {
        refuse_file(refusal::UNSUPPORTED, "the file was written by a newer tritforge");
    }
}

// llama.cpp would abort.
void require_possible_depth(llama_model_loader & loader) {
    uint32_t layers = 1;
    loader.get_key(loader.arch_name + ".block_count", layers, false);
    if (layers > LLAMA_MAX_LAYERS) {
        refuse_file(refusal::UNSUPPORTED, format("the model has %u layers, and llama.cpp runs at most %d", layers, LLAMA_MAX_LAYERS));
    }
    if (layers == 0) {
        refuse_file(refusal::DAMAGED, "the model has no layers, so the file is damaged");
    }
}

// The older files call themselves Q2_0, and the forks do not agree on the numbers of the newer ones.
void label_by_weights(llama_model_loader & loader) {
    for (const tritforge::weight_format & weights : tritforge::WEIGHT_FORMATS) {
        if (!weights.file_type) {
            continue;
        }
        uint64_t count = 0;
        for (const auto & [name, weight] : loader.weights_map) {
            count += weight.tensor->type == weights.type ? ggml_nelements(weight.tensor) : 0;
        }
        if (2 * count > loader.n_elements) {
            gguf_set_val_u32(loader.metadata, "general.file_type", weights.file_type);
        }
    }
}

}  // namespace

std::string tritforge_architecture(const std::string & name) {
    return name == "bitnet-b1.58" || name == "bitnet-25" ? "bitnet" : name;
}

void tritforge_adapt_metadata(llama_model_loader & loader, const std::string & path) {
    tritforge_begin_checks(path);
    require_known_format(loader.metadata);
    require_known_rotation(loader.metadata);
    require_possible_depth(loader);
    unglue_special_tokens(loader.metadata);
    label_by_weights(loader);
    if (tritforge_has_input_norms(loader)) {
        pool_last_token(loader);
    }

    bool squared_relu = false;
    if (tritforge_architecture(loader.arch_name) != loader.arch_name) {
        alias_keys(loader, loader.arch_name + ".");
        loader.arch_name = "bitnet";
        loader.llm_kv    = LLM_KV(LLM_ARCH_BITNET);
        // These names mean squared ReLU, but bitnet.cpp now gives them to the SiLU models of 1bitLLM too.
        squared_relu = vocabulary_size(loader.metadata) != ONE_BIT_LLM_VOCABULARY;
    }
    if (loader.arch_name != "bitnet") {
        return;
    }
    // Also under the name `bitnet`, which people give it so that stock llama.cpp will load it.
    if (is_published_2b(loader.metadata)) {
        correct_published_2b(loader.metadata);
        squared_relu = true;
    }
    if (squared_relu && gguf_find_key(loader.metadata, "bitnet.hidden_activation") < 0) {
        gguf_set_val_str(loader.metadata, "bitnet.hidden_activation", "relu2");
    }
}
