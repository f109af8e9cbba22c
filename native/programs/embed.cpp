// tritforge-embed: an embedding model's vectors, for `tritforge run`. It takes llama.cpp's usual flags.
//
// The text is that of -p or -f, or else each line of standard input that is not blank. Each text gives one
// line of output: a JSON array, of length 1 unless --embd-normalize says otherwise.

#include "arg.h"
#include "common.h"
#include "log.h"

#include <algorithm>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

class Embedder {
public:
    explicit Embedder(common_params & params) :
        params(params), model(llama_model_load_from_file(params.model.path.c_str(), common_model_params_to_llama(params))) {
        if (!model) {
            throw std::runtime_error("cannot load " + params.model.path);
        }
    }

    std::vector<float> embed(const std::string & text) {
        const llama_tokens tokens = common_tokenize(llama_model_get_vocab(model.get()), text, true, true);
        const size_t limit = params.n_ctx > 0 ? params.n_ctx : llama_model_n_ctx_train(model.get());
        if (tokens.empty()) {
            throw std::runtime_error("this text has no tokens");
        }
        if (tokens.size() > limit) {
            throw std::runtime_error(string_format("prompt is too long (%zu tokens, max %zu)", tokens.size(), limit));
        }
        make_room(tokens.size());
        const float * pooled = evaluate(tokens);
        std::vector<float> vector(llama_model_n_embd_out(model.get()));
        if (!std::all_of(pooled, pooled + vector.size(), [](float value) { return std::isfinite(value); })) {
            throw std::runtime_error("the model's vector is not finite; download or convert it again");
        }
        common_embd_normalize(pooled, vector.data(), int(vector.size()), params.embd_normalize);
        return vector;
    }

private:
    // The context grows with the texts, since a cache of the trained length would take gigabytes.
    void make_room(size_t count) {
        if (context && count <= llama_n_ctx(context.get())) {
            return;
        }
        llama_context_params wanted = common_context_params_to_llama(params);
        wanted.n_ctx   = uint32_t(GGML_PAD(count, 512));
        wanted.n_batch = wanted.n_ubatch = std::min(wanted.n_ubatch, wanted.n_ctx);
        create_context(wanted);
        // Only the last token's state, in a causal model, is the same when a text goes in by parts.
        const bool in_parts = llama_get_causal_attn(context.get()) && llama_get_memory(context.get()) &&
                              llama_pooling_type(context.get()) == LLAMA_POOLING_TYPE_LAST;
        if (!in_parts && llama_n_ubatch(context.get()) < wanted.n_ctx) {
            wanted.n_batch = wanted.n_ubatch = wanted.n_ctx;
            create_context(wanted);
        }
    }

    void create_context(const llama_context_params & wanted) {
        context.reset();
        context.reset(llama_init_from_model(model.get(), wanted));
        if (!context) {
            throw std::runtime_error("cannot allocate a context");
        }
        const auto pooling = llama_pooling_type(context.get());
        if (pooling == LLAMA_POOLING_TYPE_NONE || pooling == LLAMA_POOLING_TYPE_RANK) {
            throw std::runtime_error("this model's pooling gives no one vector for a text; run it with -- --pooling mean, cls or last");
        }
    }

    const float * evaluate(const llama_tokens & tokens) {
        llama_memory_clear(llama_get_memory(context.get()), false);
        const size_t step = llama_n_ubatch(context.get());
        common_batch batch(context.get());
        for (size_t start = 0; start < tokens.size(); start += step) {
            batch.clear();
            for (size_t position = start; position < std::min(start + step, tokens.size()); position++) {
                batch.add(tokens[position], llama_pos(position), 0, true);
            }
            if (llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get()) != 0) {
                throw std::runtime_error("llama.cpp could not evaluate the text");
            }
        }
        return llama_get_embeddings_seq(context.get(), 0);
    }

    const common_params & params;
    llama_model_ptr       model;
    llama_context_ptr     context;
};

void print(const std::vector<float> & vector) {
    for (size_t i = 0; i < vector.size(); i++) {
        std::printf("%s%.9g", i ? ", " : "[", vector[i]);  // nine digits give a float back exactly
    }
    std::printf("]\n");
    std::fflush(stdout);
}

}  // namespace

int main(int argc, char ** argv) try {
    std::setlocale(LC_NUMERIC, "C");
    common_init();
    common_params params;
    if (!common_params_parse(argc, argv, params, LLAMA_EXAMPLE_EMBEDDING)) {
        return 1;
    }
    params.embedding  = true;
    params.n_parallel = 1;

    llama_backend_init();
    Embedder embedder(params);
    if (!params.prompt.empty()) {
        print(embedder.embed(params.prompt));
        return 0;
    }
    for (std::string line; std::getline(std::cin, line);) {
        line.erase(line.find_last_not_of('\r') + 1);
        if (line.find_first_not_of(" \t") != std::string::npos) {
            print(embedder.embed(line));
        }
    }
    return 0;
} catch (const std::exception & error) {
    LOG_ERR("%s\n", error.what());
    common_log_flush(common_log_main());
    return 1;
}
