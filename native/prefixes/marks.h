// The tokens of a prompt after which a delta net's state is saved: those where a later prompt is likely to part.
#pragma once

#include <set>
#include <vector>

namespace tritforge {

// Saving a state and ending a batch for it costs about as much as computing this many tokens.
constexpr int LEAST_GAP = 16;

// Positions in a prompt, each in ascending order.
struct outline {
    int              size = 0;
    int              kept = 0;  // no other prompt will have the tokens after these
    std::vector<int> user_turns, assistant_turns;
    std::vector<int> marked;        // by the request
    std::vector<int> picture_ends;  // after the token that closes each
};

class state_marks {
public:
    state_marks() = default;

    // The prompt is computed from `start`, and is the same as an earlier one up to `known`.
    state_marks(const outline & prompt, int start, int known);

    // It is left out if it is close after another mark.
    void add(int mark);

    bool has(int count) const { return marks.count(count); }
    int  next_after(int count) const;  // INT_MAX if there is none

private:
    std::set<int> marks;  // the first is the start
    int           last = 0;
};

}  // namespace tritforge
