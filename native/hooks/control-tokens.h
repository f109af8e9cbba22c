// Keeping what a conversation says apart from the control tokens that its template writes.
#pragma once

#include "chat.h"

namespace tritforge {

// The session's prompt, in which control tokens that come from `inputs` are escaped (see tokenizer/escapes.h).
// Where it has pictures, so is any text that spells their marker.
// An assistant's message keeps those that belong within an answer, such as the markers of reasoning and tool calls.
std::string escaped_prompt(const common_chat_session & session, const common_chat_templates * templates,
                           const llama_vocab * vocab, common_chat_templates_inputs inputs);

}  // namespace tritforge
