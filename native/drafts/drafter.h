// Our drafts, as one of llama.cpp's kinds of speculation. They take the place of `ngram-simple`, if they have a source.
//
// The server samples every token from the model's own logits, and goes on while the draft agrees. So a draft changes
// neither the text nor the random numbers that a seed gives.
#pragma once

#include "sampling.h"
#include "speculative.h"

#include <functional>
#include <memory>

namespace tritforge {

struct drafter {
    virtual ~drafter() = default;

    virtual int  most() const = 0;
    virtual void begin(llama_seq_id sequence, const llama_tokens & prompt) = 0;
    virtual void process(const common_batch & batch) = 0;
    virtual void draft(std::vector<common_speculative_draft_params> & requests) = 0;
    virtual void accept(llama_seq_id sequence, int accepted) = 0;
};

// Makes the drafter, if one is asked for, and says how the context can take tokens back.
common_context_seq_rm_type prepare_drafts(llama_context * context, const common_params_speculative & settings,
                                          std::function<common_sampler *(llama_seq_id)> sampler_of);

// The one that was prepared, or null.
std::unique_ptr<drafter> take_drafter();

// llama.cpp's base class is private to its own file.
template <typename implementation>
struct speculation final : implementation {
    const std::unique_ptr<drafter> own;

    speculation(std::unique_ptr<drafter> own, uint32_t sequences) :
        implementation(COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE, sequences, own->most()), own(std::move(own)) {}

    void begin(llama_seq_id sequence, const llama_tokens & prompt) override { own->begin(sequence, prompt); }
    bool process(const common_batch & batch) override { return own->process(batch), true; }
    void draft(std::vector<common_speculative_draft_params> & requests) override { own->draft(requests); }
    void accept(llama_seq_id sequence, uint16_t accepted, bool) override { own->accept(sequence, accepted); }
};

}  // namespace tritforge
