#include "tritforge-scores.h"

#include "softmax.h"
#include "speculative.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

namespace tritforge::scores {

constexpr int MOST_AT_ONCE = 64;  // tokens, each with logits for the whole vocabulary

struct alternative {
    llama_token id;
    std::string piece;
    float       logprob;
};

struct score {
    float                    logprob;
    std::vector<alternative> likeliest;
};

static std::map<int, std::vector<score>> taken;  // by slot, for its current task

static score score_of(llama_context * context, int row, llama_token next, int alternatives) {
    const float * logits  = llama_get_logits_ith(context, row);
    const int     count   = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    const double  total   = log_sum_exp(logits, count);
    const auto    logprob = [&](llama_token id) {  // JSON has no infinity
        return std::fmax(float(logits[id] - total), std::numeric_limits<float>::lowest());
    };
    score result = { logprob(next), {} };
    for (const llama_token id : likeliest(logits, count, alternatives)) {
        result.likeliest.push_back({ id, common_token_to_piece(context, id), logprob(id) });
    }
    return result;
}

static void compute(const tritforge_scoring_slot & slot, int start, int end) {
    const server_tokens & tokens = slot.task.tokens;
    common_batch          batch(slot.context);
    for (int at = start; at < end; at++) {
        batch.add(tokens[at], at, slot.id, true);
    }
    common_set_adapter_lora(slot.context, slot.adapters);
    llama_set_embeddings(slot.context, false);
    if (llama_process(slot.context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) || (slot.drafter && !common_speculative_process(slot.drafter, batch))) {
        slot.prompt.clear();  // so that the next task removes whatever was computed
        throw std::runtime_error("the prompt could not be scored");
    }
    for (int at = start; at < end; at++) {
        slot.prompt.tokens.push_back(tokens[at]);
        taken[slot.id].push_back(score_of(slot.context, at - start, tokens[at + 1], slot.task.params.sampling.n_probs));
    }
}

struct scored_result : server_task_result_cmpl_final {
    std::vector<score> scores;

    json to_json() override {
        json entries = json::array();
        for (const score & each : scores) {
            json top = json::array();
            for (const alternative & other : each.likeliest) {
                top.push_back(json{ { "id", other.id }, { "bytes", completion_token_output::str_to_bytes(other.piece) }, { "logprob", other.logprob } });
            }
            entries.push_back(json{ { "logprob", each.logprob }, { "top_logprobs", top } });
        }
        json answer             = server_task_result_cmpl_final::to_json();
        answer["prompt_scores"] = std::move(entries);
        return answer;
    }
};

}  // namespace tritforge::scores

void tritforge_read_scoring(server_task & task, const json & request) {
    if (!request.contains("score_from")) {
        return;
    }
    const int from = json_value(request, "score_from", 0);
    if (from < 1 || from > task.n_tokens() || task.type != SERVER_TASK_TYPE_COMPLETION || task.params.n_cmpl > 1 || task.params.stream ||
        request.contains("messages") || task.tokens.get_text_tokens().size() != task.tokens.size()) {
        throw std::invalid_argument("'score_from' needs one whole answer to a prompt of text, and a token of it after the first");
    }
    // llama.cpp reuses no more than the shared tokens, unless there are none.
    task.decision.pointer = task.n_tokens_shared = from - 1;
    task.params.n_cache_reuse                    = 0;
    task.params.sampling.backend_sampling        = false;
    for (const int mark : json_value(request, "score_marks", std::vector<int>())) {
        task.params.message_spans.add(COMMON_CHAT_ROLE_UNKNOWN, std::max(mark, 0), 0);
    }
}

int tritforge_score_tokens(const tritforge_scoring_slot & slot, int most_outputs, int32_t & allowed) {
    namespace own   = tritforge::scores;
    const int first = tritforge_first_scored(slot.task), last = slot.task.n_tokens() - 1;
    if (slot.is_new) {
        if (lora_all_alora(slot.adapters)) {
            throw std::invalid_argument("a prompt cannot be scored with an activated LoRA adapter");
        }
        if (first == 0) {
            slot.prompt.clear();
        }
        own::taken[slot.id].clear();
        allowed = 0;
        return 0;
    }
    const int start = slot.prompt.n_tokens();
    if (start < first) {
        allowed = std::min(allowed, first - start);
    }
    if (start < first || start >= last) {
        return 0;
    }
    const int count = std::min({ allowed, most_outputs, own::MOST_AT_ONCE, last - start });
    own::compute(slot, start, start + count);
    allowed = 0;
    return count;
}

std::unique_ptr<server_task_result_cmpl_final> tritforge_final_result(int slot, const server_task & task) {
    if (tritforge_first_scored(task) < 0) {
        return std::make_unique<server_task_result_cmpl_final>();
    }
    auto result    = std::make_unique<tritforge::scores::scored_result>();
    result->scores = std::move(tritforge::scores::taken[slot]);
    return result;
}
