#include "marks.h"

#include <algorithm>
#include <climits>

namespace tritforge {

namespace {

constexpr int LONGEST_GAP = 2048;  // the most that is lost where a prompt parts unforeseen, or a run is killed
constexpr int LOOSE_END   = 4;     // tokens that may be split otherwise once the text goes on
constexpr int LONGEST_CUE = 64;    // tokens with which a template opens an answer

// The next turn may open the answer otherwise, for example without its reasoning.
int firm_end(const outline & prompt) {
    const auto & answers = prompt.assistant_turns;
    return !answers.empty() && prompt.size - answers.back() <= LONGEST_CUE ? answers.back() : prompt.size - LOOSE_END;
}

std::set<int> likely_partings(const outline & prompt) {
    const auto &  users = prompt.user_turns, &answers = prompt.assistant_turns;
    std::set<int> found(prompt.marked.begin(), prompt.marked.end());
    if (!users.empty()) {
        found.insert(users.front());  // another conversation, or old turns dropped
        found.insert(users.end() - std::min<size_t>(2, users.size()), users.end());  // a question that is edited
        // At the next question, a template may drop the reasoning from all the answers to this one.
        if (const auto first = std::upper_bound(answers.begin(), answers.end(), users.back()); first != answers.end()) {
            found.insert(*first);
        }
    }
    if (!answers.empty()) found.insert(answers.back());  // an answer that the request has begun
    found.insert(firm_end(prompt));                      // a retry, or the next turn
    return found;
}

}  // namespace

state_marks::state_marks(const outline & prompt, int start, int known) : marks{ start }, last(std::min(prompt.kept, prompt.size - 1)) {
    std::set<int> wanted = likely_partings(prompt);
    wanted.insert(known);
    wanted.insert(prompt.picture_ends.begin(), prompt.picture_ends.end());
    for (const int mark : wanted) {
        while (std::min(mark, last) - *marks.rbegin() > LONGEST_GAP + LEAST_GAP) marks.insert(*marks.rbegin() + LONGEST_GAP);
        add(mark);
        // Even a picture of few tokens is slow to encode.
        if (start < mark && mark <= last && std::count(prompt.picture_ends.begin(), prompt.picture_ends.end(), mark)) marks.insert(mark);
    }
    // A chat of very short turns must move on too.
    const int end = firm_end(prompt);
    if (marks.size() == 1 && start < end && end <= last) marks.insert(end);
}

void state_marks::add(int mark) {
    const auto after = marks.upper_bound(mark);
    if (mark <= last && after != marks.begin() && mark - *std::prev(after) >= LEAST_GAP) marks.insert(mark);
}

int state_marks::next_after(int count) const {
    const auto next = marks.upper_bound(count);
    return next == marks.end() ? INT_MAX : *next;
}

}  // namespace tritforge
