// tritforge-logits: the engine's logits after each of the given tokens, for `tritforge verify`.
//
// IDS is a text file with one sequence of token ids a line. OUTPUT receives a row of float32 logits for each
// id, in order. The last STEPS ids of a sequence go in one at a time, as in generation, and those before
// them in batches, as a prompt does, so that both paths of the kernels are used.

#include "llama-cpp.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Sequence = std::vector<llama_token>;

constexpr int BATCH = 512;

std::vector<Sequence> read_sequences(const std::string & path) {
    std::vector<Sequence> sequences;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        std::istringstream words(line);
        sequences.emplace_back(std::istream_iterator<llama_token>(words), std::istream_iterator<llama_token>());
        if (!words.eof()) {
            throw std::runtime_error(path + " holds something other than token ids");
        }
    }
    if (sequences.empty()) {
        throw std::runtime_error(path + " is missing or empty");
    }
    return sequences;
}

// Marks llama.cpp's errors, so that the caller can pick the cause out of the log.
void log_message(ggml_log_level level, const char * text, void *) {
    std::fprintf(stderr, "%s%s", level == GGML_LOG_LEVEL_ERROR ? "error: " : "", text);
}

llama_model_ptr load_model(const std::string & path, const char * kernel) {
    llama_model_kv_override overrides[2] = {};  // An empty key ends the list.
    llama_model_params params = llama_model_default_params();
    if (kernel) {
        overrides[0].tag = LLAMA_KV_OVERRIDE_TYPE_STR;
        std::snprintf(overrides[0].key, sizeof overrides[0].key, "tritforge.kernel");
        std::snprintf(overrides[0].val_str, sizeof overrides[0].val_str, "%s", kernel);
        params.kv_overrides = overrides;
    }
    params.load_mode = LLAMA_LOAD_MODE_NONE;  // A mapped file would stay resident beside its repacked copy.
    llama_model_ptr model(llama_model_load_from_file(path.c_str(), params));
    if (!model) {
        throw std::runtime_error("cannot load " + path);
    }
    return model;
}

llama_context_ptr create_context(llama_model * model, const std::vector<Sequence> & sequences, int threads) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = BATCH;
    for (const Sequence & ids : sequences) {
        params.n_ctx = std::max(params.n_ctx, uint32_t(ids.size()));
    }
    params.n_batch = params.n_ubatch = BATCH;
    params.n_threads = params.n_threads_batch = threads;
    llama_context_ptr context(llama_init_from_model(model, params));
    if (!context) {
        throw std::runtime_error("cannot create a context");
    }
    return context;
}

void apply_adapter(llama_model * model, llama_context * context, const std::string & path) {
    llama_adapter_lora * adapter = llama_adapter_lora_init(model, path.c_str());  // the model frees it
    float scale = 1;
    if (!adapter || llama_set_adapters_lora(context, &adapter, 1, &scale) != 0) {
        throw std::runtime_error("cannot load " + path);
    }
}

void write_logits(llama_context * context, const Sequence & ids, int steps, std::ostream & output) {
    const size_t row_bytes = sizeof(float) * llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    const llama_batch_ext_ptr batch(llama_batch_ext_init(context));
    const int length = int(ids.size());
    llama_memory_clear(llama_get_memory(context), true);
    for (int start = 0, count; start < length; start += count) {
        count = std::clamp(length - steps - start, 1, BATCH);
        llama_batch_ext_clear(batch.get());
        for (llama_pos position = start; position < start + count; position++) {
            const int index = llama_batch_ext_add_token(batch.get(), 0, ids[position]);
            if (index < 0) {
                throw std::runtime_error("the model has no token " + std::to_string(ids[position]));
            }
            llama_batch_ext_set_pos(batch.get(), index, &position);
            llama_batch_ext_set_output_logits(batch.get(), index, true);
        }
        if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) != 0) {
            throw std::runtime_error("decoding failed at position " + std::to_string(start));
        }
        for (int index = 0; index < count; index++) {
            output.write(reinterpret_cast<const char *>(llama_get_logits_ith(context, index)), row_bytes);
        }
    }
}

}  // namespace

int main(int argc, char ** argv) try {
    if (argc < 6 || argc > 8) {
        std::fprintf(stderr, "usage: %s MODEL IDS OUTPUT THREADS STEPS [KERNEL [ADAPTER]]\n", argv[0]);
        return 2;
    }
    const std::vector<Sequence> sequences = read_sequences(argv[2]);
    const int threads = std::stoi(argv[4]);
    const int steps = std::max(0, std::stoi(argv[5]));

    llama_log_set(log_message, nullptr);
    llama_backend_init();
    const llama_model_ptr model = load_model(argv[1], argc > 6 ? argv[6] : nullptr);
    const llama_context_ptr context = create_context(model.get(), sequences, threads);
    if (argc == 8) {
        apply_adapter(model.get(), context.get(), argv[7]);
    }
    std::ofstream output(argv[3], std::ios::binary);
    for (const Sequence & ids : sequences) {
        write_logits(context.get(), ids, steps, output);
    }
    if (!output.flush()) {
        throw std::runtime_error(std::string("cannot write ") + argv[3] + "; is the disk full?");
    }
    return 0;
} catch (const std::exception & error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
