#include "ngrams.h"

#include <algorithm>

namespace tritforge {

namespace {

// A match of at least `tokens` is first taken to go on with this chance.
constexpr struct { int tokens; double guess; } MATCHES[] = { { 3, 0.3 }, { 4, 0.4 }, { 6, 0.55 }, { 8, 0.7 }, { 12, 0.85 }, { 24, 0.95 } };

constexpr int    SHORTEST = 3, LONGEST = 24;  // a longer match is no better
constexpr double TRUST = 4;

int kind_of(int matched) {
    return (int) std::count_if(std::begin(MATCHES), std::end(MATCHES), [&](const auto & kind) { return kind.tokens <= matched; }) - 1;
}

}  // namespace

void ngram_drafts::propose(const std::vector<llama_token> & text, llama_token last, int most) {
    static_assert(std::size(MATCHES) == KINDS);
    const int size = (int) text.size();
    int       found = -1;
    matched         = SHORTEST - 1;
    for (int at = size - 1; at >= 0 && matched < LONGEST; at--) {
        if (text[at] != last) continue;
        int length = 1;
        while (length < LONGEST && length <= at && text[at - length] == text[size - length]) length++;
        if (length > matched) matched = length, found = at;
    }
    proposed.clear();
    // A match near the end runs on into its own proposal.
    for (int at = found + 1; found >= 0 && (int) proposed.size() < most; at++) {
        proposed.push_back(at < size ? text[at] : at == size ? last : llama_token(proposed[at - size - 1]));
    }
}

std::vector<double> ngram_drafts::odds() const {
    std::vector<double> chances;
    for (int at = 0; at < (int) proposed.size(); at++) {
        const int kind = kind_of(matched + at);
        chances.push_back(right[kind].mean(MATCHES[kind].guess, TRUST));
    }
    return chances;
}

void ngram_drafts::answered(llama_token token) {
    if (proposed.empty()) {
        return;
    }
    fading_average & kind = right[kind_of(matched++)];
    kind.fade();
    kind.add(token == proposed.front());
    proposed.erase(proposed.begin(), token == proposed.front() ? proposed.begin() + 1 : proposed.end());
}

}  // namespace tritforge
