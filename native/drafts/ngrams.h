// Drafts from the text itself: what followed, the last time that it ended as it does now.
#pragma once

#include "average.h"
#include "llama.h"

#include <array>
#include <vector>

namespace tritforge {

class ngram_drafts {
  public:
    // Looks for the longest earlier match for the end of `text` and then `last`.
    void propose(const std::vector<llama_token> & text, llama_token last, int most);

    const std::vector<llama_token> & proposal() const { return proposed; }

    // For each proposed token, the chance that it is right if those before it are.
    std::vector<double> odds() const;

    // The answer has gained a token. Every proposal is judged in this way, whether or not it became a draft.
    void answered(llama_token token);

    void begin() { proposed.clear(); }

  private:
    static constexpr int KINDS = 6;

    std::vector<llama_token>          proposed;
    int                               matched = 0;  // tokens before the proposal
    std::array<fading_average, KINDS> right;        // by the length of the match
};

}  // namespace tritforge
