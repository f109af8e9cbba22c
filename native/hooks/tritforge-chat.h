// The chat loop of our llama-completion.
//
// Upstream's loop appends fragments of the template to the context, charges the user's words to -n and
// mixes its prompts into stdout. This one renders and tokenizes the whole conversation at every turn, so
// the model sees the ids that it was trained on, and reuses what the cache shares with them.
#pragma once

#include "chat.h"
#include "common.h"
#include "sampling.h"

// False where options ask for something that only upstream's loop does, such as a reverse prompt.
bool tritforge_takes_chat(const common_params & params);

// Answers turns until the input ends, and returns the exit status.
int tritforge_chat(const common_params & params, llama_context * context, common_sampler * sampler,
                   const common_chat_templates * templates);
