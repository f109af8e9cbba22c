// The draft block of Qwen3.5: one layer that takes a token and the model's last hidden state before it, and guesses
// the next token.
//
// It attends only to the recent tokens that this process has computed. So the prefix store need keep nothing for it,
// and a long prompt costs it no more than a short one. Whatever it misses can only make a guess worse.
#pragma once

#include "llama.h"

#include <functional>
#include <memory>
#include <vector>

namespace tritforge {

class draft_block {
  public:
    // Chooses among the likeliest tokens, or ends the draft with LLAMA_TOKEN_NULL.
    using picker = std::function<llama_token(std::vector<llama_token_data> &)>;

    virtual ~draft_block() = default;

    // The model has computed a token, as this row of its last batch. That replaces any token from its position on.
    virtual void observe(llama_seq_id sequence, llama_pos position, llama_token token, int row) = 0;

    // An answer to these tokens of text begins.
    virtual void begin(llama_seq_id sequence, const std::vector<llama_token> & prompt) = 0;

    // The answer has gained a token, which tells whether the short vocabulary suits it.
    virtual void answered(llama_seq_id sequence, llama_token token) = 0;

    // Whether it can guess what follows a token at this position.
    virtual bool can_draft(llama_seq_id sequence, llama_pos position) = 0;

    // Reads all but the last few tokens that it has put off, so that the time of `draft` is a usual one.
    virtual void catch_up(llama_seq_id sequence) = 0;

    // At most `depth` tokens to follow `token`, which stands at the position that can_draft was asked about.
    virtual std::vector<llama_token> draft(llama_seq_id sequence, llama_token token, int depth, const picker & pick) = 0;
};

// Null unless the model was loaded with such a block, and runs on this CPU alone.
LLAMA_API std::unique_ptr<draft_block> draft_block_of(llama_context * context);

}  // namespace tritforge
