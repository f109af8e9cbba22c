// Where an assistant's turn ends.
#pragma once

#include "llama.h"

struct common_chat_templates;

namespace tritforge {

// Whether a control token is markup within an answer even if llama.cpp's parser does not expect it. Other tokens that
// are named so, and that the template writes, may open a tool's turn.
bool is_unlisted_markup(const llama_vocab * vocab, const common_chat_templates * templates, llama_token token);

// Some chat models end a turn with a control token that their files do not list as a stop. It prints as
// nothing, and they ramble on. True for any control token that has no place within an assistant's turn.
bool is_undeclared_stop(const llama_vocab * vocab, const common_chat_templates * templates, llama_token token);

}  // namespace tritforge
