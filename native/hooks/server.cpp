#include "tritforge-server.h"

#include "ggml-backend.h"
#include "server-task.h"
#include "tritforge-rpc.h"
#include "turns.h"

#include <cstdlib>

void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages) {
    const char * prompt = std::getenv("TRITFORGE_SYSTEM_PROMPT");
    if (!prompt || !*prompt || messages.empty() || messages[0].role == "system" || messages[0].role == "developer") {
        return;
    }
    common_chat_msg message;
    message.role    = "system";
    message.content = prompt;
    messages.insert(messages.begin(), message);
}

bool tritforge_ends_answer(const task_params & request, const llama_vocab * vocab, const common_chat_templates * templates,
                           llama_token token, const std::string & shown) {
    const bool chat = request.res_type == TASK_RESPONSE_TYPE_OAI_CHAT || request.res_type == TASK_RESPONSE_TYPE_OAI_RESP ||
                      request.res_type == TASK_RESPONSE_TYPE_ANTHROPIC;
    return llama_vocab_is_eog(vocab, token) ||
           (chat && shown.empty() && !request.sampling.ignore_eos && tritforge::is_undeclared_stop(vocab, templates, token));
}

bool tritforge_worker_is_lost() {
    const ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    return rpc && ((decltype(&tritforge_peer_is_lost)) ggml_backend_reg_get_proc_address(rpc, "tritforge_peer_is_lost"))();
}
