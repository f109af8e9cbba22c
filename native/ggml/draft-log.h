// What a delta net's layer notes of draft tokens, so that they can be taken back. drafts/rewinding.cpp keeps these logs,
// and the CPU's back end finds a layer's in the `extra` of the tensors that hold its states.
#pragma once

#include "../../templates/tritforge_kernels.h"

struct ggml_compute_params;
struct ggml_tensor;

namespace tritforge {

// Sequences are numbered as in the batch that is being computed, where each has `tokens`.
struct draft_log {
    struct pass {
        tf_delta_log net;
        int          first_draft;  // among the tokens
        float *      dropped;      // [drafts][channels], for the input that each pushes out of the convolution's state
    };

    // By any of the batch's sequences. If not, the pass is an ordinary one.
    virtual bool is_in_use(int sequences) const = 0;
    virtual pass plan(int sequence, int tokens) = 0;

    // One thread calls each, when its part of the layer is done.
    virtual void convolved(int sequence) = 0;
    virtual void advance(int sequence, int tokens) = 0;

  protected:
    ~draft_log() = default;
};

// These two are the back end's. The first gives null where no log is kept.
draft_log * log_of(const ggml_tensor * states);

// If the node joins a convolution's state to new tokens, this writes what their drafts will push out.
void log_convolution(const ggml_tensor * node, const ggml_compute_params * params);

}  // namespace tritforge
