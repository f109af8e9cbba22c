// Tokenizes as the checkpoint's own tokenizer does. This is all that the patched llama-vocab.cpp sees.
#pragma once

#include "llama-vocab.h"
#include "tokenizer/escapes.h"

#include <set>

struct gguf_context;

namespace tritforge {

struct tokenizer {
    virtual ~tokenizer() = default;

    virtual std::vector<llama_token> encode(const std::string & input, bool add_special, bool parse_special) const = 0;
};

// Whether we know this tokenizer.ggml.pre name better than llama.cpp does.
bool has_published_pipeline(const std::string & pre_name);

// The pipeline that the file carries or names, or null to leave the file to llama.cpp. Throws if it is damaged.
std::unique_ptr<tokenizer> load_tokenizer(const gguf_context * file, const llama_vocab & vocab);

// llama.cpp guesses token types, stop tokens, BOS and EOS. In a file that carries its pipeline, the file wins.
void restore_declared_tokens(const gguf_context * file, std::vector<llama_vocab::token_data> & tokens,
                             std::set<llama_token> & stops, llama_token & bos, llama_token & eos);

}  // namespace tritforge

// For ctypes, which cannot safely pass llama_model_params by value. Null on failure, with the reason on stderr.
extern "C" LLAMA_API llama_model * tritforge_load_vocabulary(const char * path);
