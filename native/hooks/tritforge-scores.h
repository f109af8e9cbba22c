// What the patched llama-server calls to score a prompt: the log probability of each token, given those before it.
//
// A completion asks for that with "score_from", the first token whose score it lacks. The tokens before that one
// are reused as for any prompt, except the last, whose logits are needed. The rest are computed a few at a time, and
// only their scores are kept.
#pragma once

#include "server-slot-sched.h"

#include <memory>

struct common_speculative;

// Also reads "score_marks", the numbers of tokens after which a delta net's state is worth keeping.
void tritforge_read_scoring(server_task & task, const json & request);

// The position of the first logits that the task reads, if it scores its prompt, and otherwise -1.
inline int tritforge_first_scored(const server_task & task) {
    return task.type == SERVER_TASK_TYPE_COMPLETION ? task.decision.pointer : -1;
}

struct tritforge_scoring_slot {
    int                                     id;
    llama_context *                         context;
    common_speculative *                    drafter;
    const server_task &                     task;
    server_prompt &                         prompt;
    std::vector<common_adapter_lora_info> & adapters;
    bool                                    is_new;  // llama.cpp has yet to decide what it reuses
};

int tritforge_score_tokens(const tritforge_scoring_slot & slot, int most_outputs, int32_t & allowed);

// Before each batch, for each busy slot, which may add `allowed` tokens of its prompt to it. That is lowered so that
// no scored token goes into the batch: those are computed here, as llama.cpp does with images. Returns their number.
template <typename server_slot>
int tritforge_score_step(const common_params & params, server_slot & slot, int32_t & allowed) {
    if (tritforge_first_scored(*slot.task) < 0) {
        return 0;
    }
    const bool is_new = slot.state == decltype(slot.state)::SLOT_STATE_STARTED;
    const int  count  = tritforge_score_tokens({ slot.id, slot.ctx_tgt, slot.spec, *slot.task, slot.prompt, slot.lora, is_new },
                                               params.n_outputs_max, allowed);
    slot.stats.n_prompt_processed += count;
    return count;
}

// An answer's end. For a task that scores its prompt, it has "prompt_scores" too.
std::unique_ptr<server_task_result_cmpl_final> tritforge_final_result(int slot, const server_task & task);
