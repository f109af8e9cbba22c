// The tokens that a draft block scores. A tokenizer numbers its tokens roughly by how common they are, so these are
// the first quarter, and the rarer ones that were seen lately. Scoring all would cost twice as much as the block.
#pragma once

#include "ggml-cpp.h"
#include "llama.h"

#include <unordered_set>
#include <vector>

namespace tritforge {

class short_vocabulary {
  public:
    explicit short_vocabulary(ggml_tensor * head);

    // Returns whether the token was in it already.
    bool admit(llama_token token);

    // Adds the scores of `x`, which is the head's input, to a graph. When that has its memory, call set_inputs.
    void build(ggml_context * context, ggml_cgraph * graph, ggml_tensor * x, bool whole);
    void set_inputs();

    // Once the graph is computed: the likeliest tokens, the best first.
    std::vector<llama_token_data> likeliest() const;

  private:
    ggml_tensor * const head;
    const int           common;  // tokens

    ggml_context_ptr        tensors;
    ggml_backend_buffer_ptr buffer;
    ggml_tensor *           rare_rows;  // copies of the head's

    std::vector<llama_token>        rare;  // by row; the oldest gives way
    std::unordered_set<llama_token> is_rare;
    size_t                          admitted = 0, copied = 0;

    ggml_tensor   common_head, rare_head;
    ggml_tensor * new_tokens = nullptr, * new_rows = nullptr, * common_scores = nullptr, * rare_scores = nullptr;
};

}  // namespace tritforge
