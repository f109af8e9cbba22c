// What the patched llama-server calls.
#pragma once

#include "chat.h"

#include <functional>
#include <memory>

struct server_http_req;
struct server_http_res;
struct task_params;

using tritforge_handler = std::function<std::unique_ptr<server_http_res>(const server_http_req &)>;

// Calls the handler with the request reworded as llama.cpp needs it, or throws if part of it would be ignored.
std::unique_ptr<server_http_res> tritforge_answer(const tritforge_handler & handler, const server_http_req & request);

// Throws if a request for embeddings wants vectors of another size than the model's.
void tritforge_check_dimensions(const common_json & request, const llama_model * model);

// The system prompt of `tritforge serve -p`, for which llama-server has no option.
// A conversation that begins with a system prompt of its own keeps that one.
void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages);

// Renders a conversation. If the template refuses a system message after the first turn, as Qwen3.5's does, such
// messages are merged into one at the start. Any other refusal is the client's fault, which a retry cannot cure.
common_chat_session tritforge_start_chat(const common_chat_templates * templates, const llama_vocab * vocab,
                                         common_chat_templates_inputs inputs, const common_chat_session_params & params);

// A conversation's ids as in training: llama.cpp would add EOS, and a second BOS where the template's is not first.
llama_tokens tritforge_chat_tokens(const common_chat_session & session, const common_chat_templates * templates,
                                   const llama_vocab * vocab);

// Throws for a model whose file asks for pooling. It has no trained head, and would answer nonsense.
void tritforge_require_text_model(const llama_model * model);

// Whether this token, which the client would see as `shown`, is the last of the answer.
bool tritforge_ends_answer(const task_params & request, const llama_vocab * vocab, const common_chat_templates * templates,
                           llama_token token, const std::string & shown);

// Whether a worker that holds some of the model has gone, so that the next request would fail.
bool tritforge_worker_is_lost();
