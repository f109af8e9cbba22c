// What the patched llama-server calls to use the prefix store.
#pragma once

#include "pictures.h"
#include "server-slot-sched.h"

#include <climits>

struct tritforge_slot {
    int                 id;
    int                 context;  // in tokens
    const server_task * task;     // null if it is idle
    server_prompt *     prompt;

    template <typename server_slot>
    static tritforge_slot of(server_slot & slot) {
        return { slot.id, slot.n_ctx, slot.task.get(), &slot.prompt };
    }
};

int tritforge_step_of(llama_context * context, common_params & params, const std::vector<tritforge_slot> & slots, int id);

// Before each batch, for each busy slot. It restores the start of a new prompt, and saves what was computed since.
// Returns how many tokens of its prompt the slot may add to the batch.
template <typename server_slot>
int tritforge_prefix_step(common_params & params, std::vector<server_slot> & slots, server_slot & slot) {
    if (slot.task->tokens.has_mtmd) {  // the encoder may be younger than the slot
        slot.mctx                   = tritforge::loaded_encoder().context;
        slot.prompt.tokens.has_mtmd = true;
        common_set_adapter_lora(slot.ctx_tgt, slot.lora);  // a picture is read before the batch, which sets these
    }
    std::vector<tritforge_slot> all;
    for (server_slot & each : slots) {
        all.push_back(tritforge_slot::of(each));
    }
    return slot.ctx_dft ? INT_MAX : tritforge_step_of(slot.ctx_tgt, params, all, slot.id);
}

// Before an answer's end is sent, since the client may then kill the server.
void tritforge_save_answer(const tritforge_slot & slot);

// Finds the places that the request's "prefix_marks" name, and adds them to the task's spans, with no role.
// Each mark has a text that it lies "before" or "after". With "last", what follows is not kept, and the span covers that.
void tritforge_mark_prompt(server_task & task, const json & request, const llama_vocab * vocab);
