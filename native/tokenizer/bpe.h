// Byte-pair encoding of one word, on the tables that llama.cpp has already loaded.
#pragma once

#include "tokenizer/text.h"

#include <cstdint>

struct llama_vocab;

namespace tritforge {

struct bpe {
    const llama_vocab & vocab;
    std::vector<bool>   outside_model;  // padding and most added tokens, which no merge may produce

    bool ignore_merges = false;  // a word found whole in the vocabulary is one token
    bool rank_by_score = false;  // SentencePiece: any pair merges whose result is a token, best score first
    bool byte_fallback = false;  // an unknown character becomes <0xNN> tokens,
    bool emit_unknown  = false;  // or else the unknown token, or else nothing
    bool fuse_unknown  = false;  // one unknown token for a run of them

    void encode(text_view word, std::vector<int32_t> & ids) const;

private:
    int32_t              find(const std::string & token) const;
    std::vector<int32_t> characters(text_view word) const;
    int32_t              merge(int32_t left, int32_t right, double & rank) const;
};

}  // namespace tritforge
