// Plays rounds of drafting on a made-up clock, where a token alone takes 1. Prints the tokens for each unit of time.
//
//   draft_depths SEQUENCES TIME_OF_A_DRAFT_TOKEN TIME_OF_A_STEP ACCEPTANCE...
//
// Each acceptance is the block's for 1,000 tokens, and gets a line. Times are noisy, and now and then the machine pauses.

#include "drafts/depth.cpp"

#include <cstdio>
#include <cstdlib>
#include <random>

int main(int count, char ** words) {
    using namespace tritforge;
    const int    sequences = std::atoi(words[1]);
    const double per_draft = std::atof(words[2]), per_step = std::atof(words[3]), plain = 1 + (sequences - 1) * per_draft;
    std::mt19937 random;
    const auto   uniform = [&] { return random() / 4294967296.0; };
    const auto   noisy   = [&](double time) { return time * (uniform() < 0.01 ? 50 : 0.9 + 0.2 * uniform()); };

    depth_chooser                 chooser;
    std::vector<block_acceptance> blocks(sequences);
    for (int phase = 4; phase < count; phase++) {
        double tokens = 0, time = 0;
        while (tokens < 1000 * sequences) {
            std::vector<offer> offers;
            for (block_acceptance & block : blocks) {
                block.fade();
                offers.push_back({ block.odds(5), {} });
            }
            std::vector<int> depths;
            double           pass = plain;
            for (const choice & chosen : chooser.choose(offers, 0)) {
                int accepted = 0;
                while (accepted < chosen.depth && uniform() < std::atof(words[phase])) accepted++;
                blocks[depths.size()].record(chosen.depth, accepted);
                if (chosen.depth) chooser.time_block(chosen.depth, noisy(chosen.depth * per_step));
                depths.push_back(chosen.depth);
                tokens += 1 + accepted;
                pass += chosen.depth * per_draft;
                time += chosen.depth * per_step;
            }
            chooser.time_pass(depths, noisy(pass));
            time += pass;
        }
        std::printf("%f\n", tokens / time);
    }
}
