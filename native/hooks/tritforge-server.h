// What the patched llama-server calls.
#pragma once

#include "chat.h"

struct task_params;

// The system prompt of `tritforge serve -p`, for which llama-server has no option.
// A conversation that begins with a system prompt of its own keeps that one.
void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages);

// Renders a conversation. If the template refuses a system message after the first turn, as Qwen3.5's does, such
// messages are merged into one at the start. Any other refusal is the client's fault, which a retry cannot cure.
common_chat_session tritforge_start_chat(const common_chat_templates * templates, const llama_vocab * vocab,
                                         common_chat_templates_inputs inputs, const common_chat_session_params & params);

// Throws for a model whose file asks for pooling. It has no trained head, and would answer nonsense.
void tritforge_require_text_model(const llama_model * model);

// Whether this token, which the client would see as `shown`, is the last of the answer.
bool tritforge_ends_answer(const task_params & request, const llama_vocab * vocab, const common_chat_templates * templates,
                           llama_token token, const std::string & shown);

// Whether a worker that holds some of the model has gone, so that the next request would fail.
bool tritforge_worker_is_lost();
