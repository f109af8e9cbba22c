// What the patched llama-server calls.
#pragma once

#include "../drafts/drafter.h"
#include "../drafts/rewinding.h"
#include "chat.h"
#include "pictures.h"
#include "tritforge-prefixes.h"
#include "tritforge-scores.h"

// To the server, a delta net's log of draft tokens is as good as llama.cpp's copies of its state.
#define llama_n_rs_seq tritforge::rewindable_tokens

struct task_params;

// Starts the session, and returns its prompt, in which the control tokens that the request spells are escaped.
// A template's refusal is the client's fault, which a retry cannot cure.
std::string tritforge_start_chat(common_chat_session & session, const common_chat_templates * templates, const llama_vocab * vocab,
                                 common_chat_templates_inputs inputs, const common_chat_session_params & params);

// That prompt's tokens as in training: llama.cpp would add EOS, and a second BOS where the template's is not first.
server_tokens tritforge_chat_tokens(const std::string & prompt, const std::vector<raw_buffer> & pictures, const common_chat_session & session,
                                    const common_chat_templates * templates, const llama_vocab * vocab);

// Each token of a picture is LLAMA_TOKEN_NULL.
llama_tokens tritforge_token_ids(const server_tokens & tokens);

// Whether this token, which the client would see as `shown`, is the last of the answer.
bool tritforge_ends_answer(const task_params & request, const llama_vocab * vocab, const common_chat_templates * templates,
                           llama_token token, const std::string & shown);

// Whether a worker that holds some of the model has gone, so that the next request would fail.
bool tritforge_worker_is_lost();
