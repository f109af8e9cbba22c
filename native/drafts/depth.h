// Chooses what a round drafts: whatever promises the most tokens for its time.
//
// - Each measurement fades with every round, toward a hopeful guess. So a depth that lost is tried again now and then,
//   and no schedule of probes is needed.
// - The sequences of a round share a depth for each source, since a delta net needs a pass for each length in a batch.
// - The choice changes no token, only the time.
#pragma once

#include "average.h"

#include <map>
#include <vector>

namespace tritforge {

// How often a draft block was right at each depth, in one sequence.
class block_acceptance {
  public:
    void fade();
    void record(int drafted, int accepted);

    // For each depth, the chance that its token is right if those before it are.
    std::vector<double> odds(int most) const;

  private:
    std::vector<fading_average> right;
};

// A sequence's odds, for as many tokens as each source can give.
struct offer {
    std::vector<double> block, ngrams;
};

struct choice {
    bool from_block = false;
    int  depth      = 0;
};

class depth_chooser {
  public:
    // Once for each round. A draft has at least `least` tokens, if a source has them.
    std::vector<choice> choose(const std::vector<offer> & offers, int least);

    // The time of the model's pass, where each sequence had so many draft tokens.
    void time_pass(const std::vector<int> & depths, double seconds);
    void time_block(int steps, double seconds);

  private:
    using batch = std::pair<int, bool>;  // its draft tokens, and whether all sequences have equally many

    // With one number of sequences.
    struct pass_times {
        std::map<batch, fading_average> measured;
        batch                           last = { 0, true };

        double plain() const;
        double per_draft(int sequences) const;
        double estimate(batch kind, double per_draft) const;
    };

    static batch batch_of(const std::vector<int> & depths);

    std::map<int, pass_times> passes;
    fading_average            step;
};

}  // namespace tritforge
