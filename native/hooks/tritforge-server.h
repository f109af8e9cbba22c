// The system prompt of `tritforge serve -p`, for which llama-server has no option.
#pragma once

#include "chat.h"

#include <cstdlib>

// A conversation that begins with a system prompt of its own keeps that one.
inline void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages) {
    const char * prompt = std::getenv("TRITFORGE_SYSTEM_PROMPT");
    if (!prompt || !*prompt || messages.empty() || messages[0].role == "system" || messages[0].role == "developer") {
        return;
    }
    common_chat_msg message;
    message.role    = "system";
    message.content = prompt;
    messages.insert(messages.begin(), message);
}
