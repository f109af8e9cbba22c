#include "depth.h"

#include <algorithm>
#include <numeric>

namespace tritforge {

namespace {

constexpr double FIRST_ODDS = 0.85, ODDS_TRUST = 1.75;
constexpr double MEMORY     = 24;  // in tries, since a text can soon change its kind
constexpr double TIME_TRUST = 0.5;
constexpr double STALE      = 0.4;   // the weight below which a pass without drafts is timed again
constexpr double FIRST_STEP = 0.06;  // of the block, in passes
constexpr double FREE_PASS  = 10;    // reading the weights is first taken to cost as much as computing so many tokens
constexpr double SAME_BATCH = 1.02;  // llama.cpp builds its graph anew for another

// The tokens that the first `depth` of a draft are likely to gain.
double gain(const std::vector<double> & odds, int depth) {
    double chance = 1, sum = 0;
    for (int at = 0; at < depth; at++) sum += chance *= odds[at];
    return sum;
}

// The machine may have paused, so a time can move an estimate only so far. One that is a mere guess may be far off.
void add_time(fading_average & times, double seconds, double estimate) {
    times.add(std::min(seconds, estimate * (times.weight > STALE / 2 ? 1.3 : 2)));
}

}  // namespace

void block_acceptance::fade() {
    for (fading_average & depth : right) depth.fade();
}

void block_acceptance::record(int drafted, int accepted) {
    right.resize(std::max<size_t>(right.size(), drafted));
    for (int at = 0; at < std::min(drafted, accepted + 1); at++) {
        if (right[at].weight > MEMORY) right[at].fade(MEMORY / right[at].weight);
        right[at].add(at < accepted);
    }
}

std::vector<double> block_acceptance::odds(int most) const {
    std::vector<double> chances;
    double              chance = FIRST_ODDS;
    for (int at = 0; at < most; at++) {
        if (at < (int) right.size()) chance = right[at].mean(chance, ODDS_TRUST);
        chances.push_back(chance);
    }
    return chances;
}

// 1 until it has been timed.
double depth_chooser::pass_times::plain() const {
    const auto found = measured.find({ 0, true });
    return found != measured.end() && found->second.weight > 1e-9 ? found->second.mean(0, 0) : 1;
}

// The slope of the line that fits the times best.
double depth_chooser::pass_times::per_draft(int sequences) const {
    const double base = plain();
    double       rise = base / (FREE_PASS + sequences), run = 1;
    for (const auto & [kind, times] : measured) {
        rise += (times.sum - times.weight * base) * kind.first;
        run += times.weight * kind.first * kind.first;
    }
    return std::max(0.0, rise / run);
}

double depth_chooser::pass_times::estimate(batch kind, double per_draft) const {
    const double guess = plain() + kind.first * per_draft;
    const auto   found = measured.find(kind);
    return found != measured.end() ? found->second.mean(guess, TIME_TRUST) : guess;
}

depth_chooser::batch depth_chooser::batch_of(const std::vector<int> & depths) {
    return { std::accumulate(depths.begin(), depths.end(), 0), std::equal(depths.begin() + 1, depths.end(), depths.begin()) };
}

std::vector<choice> depth_chooser::choose(const std::vector<offer> & offers, int least) {
    const int    count = (int) offers.size();
    pass_times & times = passes[count];
    for (auto & [kind, average] : times.measured) average.fade();
    step.fade();

    std::vector<choice> best(count), tried(count);
    if (!least && times.measured[{ 0, true }].weight < STALE) {
        return best;
    }
    int most_block = 0, most_ngrams = 0;
    for (const offer & each : offers) {
        most_block  = std::max(most_block, (int) each.block.size());
        most_ngrams = std::max(most_ngrams, (int) each.ngrams.size());
    }

    const double     per_draft = times.per_draft(count), per_step = step.mean(FIRST_STEP * times.plain(), TIME_TRUST);
    double           best_rate = 0;
    std::vector<int> depths(count);
    for (int block = std::min(least, most_block); block <= most_block; block++) {
        for (int ngrams = std::min(least, most_ngrams); ngrams <= most_ngrams; ngrams++) {
            double tokens = count, seconds = 0;
            for (int at = 0; at < count; at++) {
                const offer & own   = offers[at];
                const int     steps = std::min(block, (int) own.block.size()), copied = std::min(ngrams, (int) own.ngrams.size());
                const double  by_block = gain(own.block, steps), by_ngrams = gain(own.ngrams, copied);
                tried[at]  = by_block > by_ngrams ? choice{ true, steps } : choice{ false, copied };
                depths[at] = tried[at].depth;
                tokens += std::max(by_block, by_ngrams);
                if (tried[at].from_block) seconds += steps * per_step;
            }
            const batch  kind = batch_of(depths);
            const double rate = tokens / (seconds + times.estimate(kind, per_draft)) * (kind == times.last ? SAME_BATCH : 1);
            if (rate > best_rate) best_rate = rate, best = tried;
        }
    }
    return best;
}

void depth_chooser::time_pass(const std::vector<int> & depths, double seconds) {
    pass_times & times = passes[(int) depths.size()];
    times.last         = batch_of(depths);
    const bool is_first = times.measured[{ 0, true }].weight == 0;
    add_time(times.measured[times.last], seconds, is_first ? seconds : times.estimate(times.last, times.per_draft((int) depths.size())));
}

void depth_chooser::time_block(int steps, double seconds) {
    const double guess = passes.empty() ? seconds : FIRST_STEP * passes.begin()->second.plain();
    add_time(step, seconds / steps, step.mean(guess, TIME_TRUST));
}

}  // namespace tritforge
