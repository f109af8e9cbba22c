#include "eviction.h"

#include <algorithm>
#include <map>
#include <queue>

namespace tritforge {

namespace {

constexpr uint64_t MOST_ENTRIES = 8192;
constexpr double   RECENT_SECONDS = 60;  // within which age says little

// A delta net's piece with no state after it is of use only to a prompt that is still being read.
constexpr double CHANCE_OF_A_STATE = 1.0 / 16;

struct ranking {
    const std::vector<candidate> &     all;
    std::vector<bool>                  gone;
    std::multimap<prefix_name, size_t> pieces, states;  // by their own names, and by their bases
    std::map<prefix_name, int>         resting_on;

    explicit ranking(const std::vector<candidate> & all) : all(all), gone(all.size()) {
        for (size_t i = 0; i < all.size(); i++) {
            const entry & held = all[i].held;
            resting_on[held.base]++;
            if (held.is_state()) {
                states.emplace(held.base, i);
            } else {
                pieces.emplace(held.name, i);
            }
        }
    }

    // Where a prompt would have to start from without this state.
    int previous_state(const entry & state) const {
        prefix_name base = state.base;
        for (int latest = state.end - 1;;) {
            int found = 0;
            for (auto [at, end] = states.equal_range(base); at != end; ++at) {
                const int tokens = all[at->second].held.end;
                if (!gone[at->second] && tokens <= latest) found = std::max(found, tokens);
            }
            const auto piece = pieces.find(base);
            if (found || piece == pieces.end()) return found;
            latest = std::min(latest, all[piece->second].held.start);
            base   = all[piece->second].held.base;
        }
    }

    // It only grows as others go.
    double worth(size_t i) const {
        const auto & [held, uses, idle_seconds] = all[i];
        const int tokens = held.end - (held.is_state() ? previous_state(held) : held.start);
        double    chance = (1.0 + uses) / (RECENT_SECONDS + std::max(0.0, idle_seconds));
        if (held.needs_state) chance *= CHANCE_OF_A_STATE;
        return chance * tokens * held.token_cost / held.bytes;
    }
};

}  // namespace

uint64_t charge(uint64_t bytes, uint64_t limit) { return std::max(bytes + 2 * sizeof(entry), limit / MOST_ENTRIES); }

std::optional<std::vector<size_t>> choose_victims(const std::vector<candidate> & all, const entry & added, uint64_t used,
                                                  uint64_t limit) {
    ranking ranks(all);
    ranks.resting_on[added.base]++;
    used += charge(added.bytes, limit);

    using ranked = std::pair<double, size_t>;
    std::priority_queue<ranked, std::vector<ranked>, std::greater<>> leaves;
    for (size_t i = 0; i < all.size(); i++) {
        if (all[i].held.is_state() || !ranks.resting_on[all[i].held.name]) leaves.emplace(ranks.worth(i), i);
    }

    std::vector<size_t> victims;
    while (used > limit - limit / 10 && !leaves.empty()) {  // the spare room makes this rare
        const auto [earlier_worth, i] = leaves.top();
        leaves.pop();
        if (const double worth = ranks.worth(i); worth > earlier_worth) {
            leaves.emplace(worth, i);
            continue;
        }
        const entry & victim = all[i].held;
        victims.push_back(i);
        ranks.gone[i] = true;
        used -= std::min(used, charge(victim.bytes, limit));
        if (--ranks.resting_on[victim.base] == 0) {
            for (auto [at, end] = ranks.pieces.equal_range(victim.base); at != end; ++at) {
                leaves.emplace(ranks.worth(at->second), at->second);
            }
        }
    }
    return used <= limit ? std::optional(victims) : std::nullopt;
}

}  // namespace tritforge
