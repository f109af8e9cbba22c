// Taking draft tokens back from a delta net, without a copy of its state.
#pragma once

#include "llama.h"

namespace tritforge {

constexpr int MOST_DRAFTS = 15;  // with the token before them, they fill one tile of the token tables

// Tries it on an empty context. False if the model has no delta net, or if our kernels do not compute all of it.
LLAMA_API bool start_rewinding(llama_context * context);

// How many draft tokens llama_memory_seq_rm can take back from a recurrent state, by logs or by llama.cpp's own copies.
LLAMA_API uint32_t rewindable_tokens(const llama_context * context);

// The sequence's next token is certain, and the `count` after that one are drafts.
LLAMA_API void expect_drafts(llama_context * context, llama_seq_id sequence, int count);

}  // namespace tritforge
