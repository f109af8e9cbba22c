// What the patched llama-server calls.
#pragma once

#include "chat.h"

struct task_params;

// The system prompt of `tritforge serve -p`, for which llama-server has no option.
// A conversation that begins with a system prompt of its own keeps that one.
void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages);

// Whether this token, which the client would see as `shown`, is the last of the answer.
bool tritforge_ends_answer(const task_params & request, const llama_vocab * vocab, const common_chat_templates * templates,
                           llama_token token, const std::string & shown);

// Whether a worker that holds some of the model has gone, so that the next request would fail.
bool tritforge_worker_is_lost();
