// A sequence's keys and values as rows, one for each token, which llama.cpp itself saves only as a whole.
// Token i is always in cell i, since attention adds keys up in the order of their cells.
#pragma once

#include "llama.h"

#include <array>
#include <string>

namespace tritforge {

struct cache_layout {
    size_t      token_bytes = 0;    // 0 if rows cannot give the bits of a fresh computation
    bool        has_state = false;  // a recurrent one, which cannot go back to an earlier token
    std::string description;        // of all in the context's own settings that changes the rows
};

LLAMA_API cache_layout layout_of_cache(llama_context * context);

// A token's on each axis of M-RoPE. It is the token's index until the first picture, which takes fewer positions than cells.
using position = std::array<llama_pos, 4>;

// How many of the sequence's first `most` tokens have their rows.
LLAMA_API int count_rows(llama_context * context, llama_seq_id sequence, const position * positions, int most);

// Removes the rows from this position on, and leaves a recurrent state as it is.
LLAMA_API void cut_rows(llama_context * context, llama_seq_id sequence, llama_pos from);

// `rows` receives, for one tensor after another, those of the tokens from `start` up to `end`.
LLAMA_API void copy_rows(llama_context * context, llama_seq_id sequence, int start, int end, uint8_t * rows);

// `rows` is such a copy. Its tokens from `from`, where the sequence must end, up to `to` are added.
// `tokens` and `positions` are those of the whole sequence. A picture's tokens are negative.
LLAMA_API void append_rows(llama_context * context, llama_seq_id sequence, const llama_token * tokens, const position * positions,
                           int from, int to, const uint8_t * rows, int start, int end);

}  // namespace tritforge
