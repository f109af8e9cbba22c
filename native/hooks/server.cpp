#include "tritforge-server.h"

#include "../loader/refusals.h"
#include "control-tokens.h"
#include "ggml-backend.h"
#include "server-task.h"
#include "tritforge-rpc.h"
#include "turns.h"

#include <algorithm>
#include <stdexcept>

std::string tritforge_start_chat(common_chat_session & session, const common_chat_templates * templates, const llama_vocab * vocab,
                                 common_chat_templates_inputs inputs, const common_chat_session_params & params) {
    try {
        session = common_chat_session(templates, vocab, inputs, params);
        return tritforge::escaped_prompt(session, templates, vocab, inputs);
    } catch (const std::exception & error) {
        // llama.cpp wraps a template's errors, and only these words are left of their types.
        const std::string said = error.what(), raised = "Jinja Exception: ", failed = "While executing ";
        if (const size_t at = said.rfind(raised); at != said.npos) {
            throw std::invalid_argument(tritforge::coded("template-refused", said.substr(at + raised.size())));
        }
        if (const size_t at = said.find(failed); at != said.npos) {
            throw std::invalid_argument(tritforge::coded("template-failed", said.substr(at)));
        }
        throw;
    }
}

static bool writes(const common_chat_prompt & prompt, const std::string & token) {
    return std::any_of(prompt.parts.begin(), prompt.parts.end(), [&](const common_chat_prompt_part & part) {
        return !part.is_input && part.text.find(token) != std::string::npos;
    });
}

// llama.cpp strips a leading BOS. One that is left in a single turn is the template's choice of another place.
static bool places_bos(const common_chat_templates * templates, const std::string & bos) try {
    common_chat_templates_inputs inputs;
    inputs.messages.emplace_back();
    inputs.messages[0].role    = "user";
    inputs.messages[0].content = "Hello";
    inputs.force_pure_content  = true;
    return writes(common_chat_templates_apply(templates, inputs).prompt, bos);
} catch (const std::exception &) {
    return false;
}

server_tokens tritforge_chat_tokens(const std::string & prompt, const std::vector<raw_buffer> & pictures, const common_chat_session & session,
                                    const common_chat_templates * templates, const llama_vocab * vocab) {
    server_tokens tokens;
    if (llama_vocab_get_add_bos(vocab)) {
        const std::string bos = common_token_to_piece(vocab, llama_vocab_bos(vocab), true);
        if (!(writes(session.prompt(), bos) && places_bos(templates, bos))) {
            tokens.push_back(llama_vocab_bos(vocab));
        }
    }
    if (pictures.empty()) {
        tokens.insert(common_tokenize(vocab, prompt, false, true));
    } else {
        tritforge::tokenize_with_pictures(prompt, pictures, tokens);
    }
    return tokens;
}

llama_tokens tritforge_token_ids(const server_tokens & tokens) {
    llama_tokens ids(tokens.size());
    for (size_t i = 0; i < ids.size(); i++) {
        ids[i] = tokens[i];
    }
    return ids;
}

bool tritforge_ends_answer(const task_params & request, const llama_vocab * vocab, const common_chat_templates * templates,
                           llama_token token, const std::string & shown) {
    const bool chat = request.res_type == TASK_RESPONSE_TYPE_OAI_CHAT;
    return llama_vocab_is_eog(vocab, token) ||
           (chat && shown.empty() && !request.sampling.ignore_eos && tritforge::is_undeclared_stop(vocab, templates, token));
}

bool tritforge_worker_is_lost() {
    const ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    return rpc && ((decltype(&tritforge_peer_is_lost)) ggml_backend_reg_get_proc_address(rpc, "tritforge_peer_is_lost"))();
}
