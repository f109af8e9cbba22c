#include "drafter.h"

#include "block.h"
#include "depth.h"
#include "llama-cpp.h"
#include "log.h"
#include "ngrams.h"
#include "rewinding.h"
#include "sources.h"

#include <algorithm>
#include <utility>

namespace tritforge {

namespace {

double seconds_now() { return ggml_time_us() * 1e-6; }

class mixed_drafter final : public drafter {
  public:
    mixed_drafter(llama_context * context, const common_params_speculative & settings, std::function<common_sampler *(llama_seq_id)> sampler_of) :
        context(context), vocabulary(llama_model_get_vocab(llama_get_model(context))), sampler_of(std::move(sampler_of)),
        longest(std::min<int>(settings.ngram_simple.size_m, MOST_DRAFTS)), deepest(std::max(0, settings.draft.n_max)),
        least(std::max(0, settings.draft.n_min)), uses_ngrams(drafts_from("ngrams")),
        block(deepest ? draft_block_of(context) : nullptr), answers(llama_n_seq_max(context)) {
        if (block) LOG_INF("tritforge: drafting with the model's draft block\n");
    }

    int most() const override { return longest; }

    void begin(llama_seq_id sequence, const llama_tokens & prompt) override {
        answers[sequence].known = prompt.size();
        answers[sequence].ngrams.begin();
        if (block) block->begin(sequence, prompt);
    }

    void process(const common_batch & batch) override {
        const bool has_no_prompt = std::all_of(batch.tokens.begin(), batch.tokens.end(), [](const auto & token) { return token.output; });
        if (!depths.empty() && has_no_prompt) {
            chooser.time_pass(depths, seconds_now() - drafted_at);
        }
        depths.clear();
        for (int row = 0; block && row < batch.size(); row++) {
            const common_batch::token & token = batch.tokens[row];
            if (token.id != LLAMA_TOKEN_NULL) block->observe(token.seq_id, token.pos[0], token.id, row);
        }
    }

    void draft(std::vector<common_speculative_draft_params> & requests) override {
        std::vector<llama_seq_id> sequences;
        std::vector<offer>        offers;
        for (llama_seq_id sequence = 0; sequence < (llama_seq_id) requests.size(); sequence++) {
            if (!requests[sequence].drafting) continue;
            sequences.push_back(sequence);
            offers.push_back(offer_of(sequence, requests[sequence]));
        }
        const std::vector<choice> choices = chooser.choose(offers, least);
        depths.clear();
        for (size_t at = 0; at < sequences.size(); at++) {
            const llama_seq_id sequence = sequences[at];
            answer &           own      = answers[sequence];
            llama_tokens &     result   = *requests[sequence].result;
            if (choices[at].from_block) {
                result = ask_block(sequence, requests[sequence].id_last, choices[at].depth);
            } else {
                result.assign(own.ngrams.proposal().begin(), own.ngrams.proposal().begin() + choices[at].depth);
            }
            own.from_block = choices[at].from_block ? (int) result.size() : 0;
            depths.push_back((int) result.size());
            expect_drafts(context, sequence, (int) result.size());
        }
        drafted_at = seconds_now();
    }

    void accept(llama_seq_id sequence, int accepted) override {
        answers[sequence].acceptance.record(std::exchange(answers[sequence].from_block, 0), accepted);
    }

  private:
    struct answer {
        size_t           known = 0;  // tokens of the text that the sources have been told of
        ngram_drafts     ngrams;
        block_acceptance acceptance;
        int              from_block = 0;  // tokens in the last draft
    };

    // The model would compute the token that ends an answer for nothing, and keep a state that is past the answer.
    bool ends_answer(llama_token token) const { return llama_vocab_is_eog(vocabulary, token); }

    offer offer_of(llama_seq_id sequence, const common_speculative_draft_params & request) {
        answer &             own  = answers[sequence];
        const llama_tokens & text = *request.prompt;
        for (size_t at = std::min(own.known, text.size()); at <= text.size(); at++) {
            const llama_token token = at < text.size() ? text[at] : request.id_last;
            own.ngrams.answered(token);
            if (block) block->answered(sequence, token);
        }
        own.known = text.size() + 1;
        own.acceptance.fade();

        const int room = std::min(longest, request.n_max);
        if (uses_ngrams) own.ngrams.propose(text, request.id_last, room);
        const llama_tokens & proposal = own.ngrams.proposal();
        offer                result   = { {}, own.ngrams.odds() };
        result.ngrams.resize(std::find_if(proposal.begin(), proposal.end(), [&](llama_token token) { return ends_answer(token); }) - proposal.begin());
        if (block && block->can_draft(sequence, request.pos0)) {
            result.block = own.acceptance.odds(std::min(deepest, room));
        }
        return result;
    }

    llama_tokens ask_block(llama_seq_id sequence, llama_token last, int depth) {
        block->catch_up(sequence);
        const double began = seconds_now();
        // The request's penalties and biases will apply to the model's logits, so they apply to the block's too.
        const llama_sampler_ptr sampler(llama_sampler_clone(common_sampler_get(sampler_of(sequence))));
        int                     steps = 0;
        const llama_tokens      drafted = block->draft(sequence, last, depth, [&](std::vector<llama_token_data> & candidates) {
            steps++;
            llama_token_data_array left = { candidates.data(), candidates.size(), -1, true };
            llama_sampler_apply(sampler.get(), &left);
            const auto        by_logit = [](const auto & a, const auto & b) { return a.logit < b.logit; };
            const llama_token token    = left.size ? std::max_element(left.data, left.data + left.size, by_logit)->id : candidates[0].id;
            llama_sampler_accept(sampler.get(), token);
            return ends_answer(token) ? LLAMA_TOKEN_NULL : token;
        });
        chooser.time_block(std::max(1, steps), seconds_now() - began);
        if (drafted.empty()) {
            answers[sequence].acceptance.record(1, 0);  // it took a step's time, and gained nothing
        }
        return drafted;
    }

    llama_context * const                                context;
    const llama_vocab * const                            vocabulary;
    const std::function<common_sampler *(llama_seq_id)> sampler_of;
    const int                                            longest, deepest, least;
    const bool                                           uses_ngrams;
    const std::unique_ptr<draft_block>                   block;

    std::vector<answer> answers;  // by sequence
    depth_chooser       chooser;
    std::vector<int>    depths;  // of the round whose pass is under way
    double              drafted_at = 0;
};

std::unique_ptr<drafter> prepared;

}  // namespace

common_context_seq_rm_type prepare_drafts(llama_context * context, const common_params_speculative & settings,
                                          std::function<common_sampler *(llama_seq_id)> sampler_of) {
    const bool is_wanted = drafts_from("ngrams") || drafts_from("block");
    if (!is_wanted || !std::count(settings.types.begin(), settings.types.end(), COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE)) {
        return common_context_can_seq_rm(context);
    }
    const common_context_seq_rm_type way = start_rewinding(context) ? COMMON_CONTEXT_SEQ_RM_TYPE_RS : common_context_can_seq_rm(context);
    if (way == COMMON_CONTEXT_SEQ_RM_TYPE_RS) {
        LOG_INF("tritforge: a delta net takes drafts back by its log\n");
    }
    // Going back to a checkpoint costs a second pass, which only llama.cpp's own long matches are worth.
    if (way == COMMON_CONTEXT_SEQ_RM_TYPE_RS || way == COMMON_CONTEXT_SEQ_RM_TYPE_PART) {
        prepared = std::make_unique<mixed_drafter>(context, settings, std::move(sampler_of));
    }
    return way;
}

std::unique_ptr<drafter> take_drafter() { return std::move(prepared); }

}  // namespace tritforge
