// What the patched llama-server calls to check and reword a request's JSON.
#pragma once

#include "chat.h"

#include <functional>
#include <memory>

struct server_http_req;
struct server_http_res;

using tritforge_handler = std::function<std::unique_ptr<server_http_res>(const server_http_req &)>;

// Calls the handler with the request reworded as llama.cpp needs it, or throws if part of it would be ignored.
std::unique_ptr<server_http_res> tritforge_answer(const tritforge_handler & handler, const server_http_req & request);

// Throws if a request for embeddings wants vectors of another size than the model's.
void tritforge_check_dimensions(const common_json & request, const llama_model * model);

// The system prompt of `tritforge serve -p`, for which llama-server has no option.
// A conversation that begins with a system prompt of its own keeps that one.
void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages);

// Throws for a model whose file asks for pooling. It has no trained head, and would answer nonsense.
void tritforge_require_text_model(const llama_model * model);
