#include "tokenizer/bpe.h"

#include "llama-vocab.h"

#include <algorithm>
#include <cstdio>
#include <queue>

namespace tritforge {
namespace {

constexpr int32_t none = LLAMA_TOKEN_NULL;

struct candidate {
    double  rank;
    int     position;
    int32_t left, right, merged;

    // The queue gives its greatest first: the lowest rank, then the leftmost.
    bool operator<(const candidate & other) const {
        return rank != other.rank ? rank > other.rank : position > other.position;
    }
};

}  // namespace

int32_t bpe::find(const std::string & token) const {
    const int32_t id = vocab.text_to_token(token);
    return id == none || outside_model[id] ? none : id;
}

std::vector<int32_t> bpe::characters(text_view word) const {
    std::vector<int32_t> ids, bytes;
    bool                 after_unknown = false;
    for (const char32_t c : word) {
        const std::string character = encode_utf8({&c, 1});
        bytes.assign(1, find(character));
        if (bytes[0] == none && byte_fallback) {
            bytes.clear();
            for (const unsigned char byte : character) {
                char name[8];
                std::snprintf(name, sizeof name, "<0x%02X>", byte);
                bytes.push_back(find(name));
            }
        }
        const bool known = std::count(bytes.begin(), bytes.end(), none) == 0;
        if (known) {
            ids.insert(ids.end(), bytes.begin(), bytes.end());
        } else if (emit_unknown && !(fuse_unknown && after_unknown)) {
            ids.push_back(vocab.token_unk());
        }
        after_unknown = !known;
    }
    return ids;
}

int32_t bpe::merge(int32_t left, int32_t right, double & rank) const {
    const std::string & first  = vocab.get_token_data(left).text;
    const std::string & second = vocab.get_token_data(right).text;
    const std::string   joined = first + second;
    const int32_t       merged = find(joined);
    if (merged == none) {
        return none;
    }
    if (rank_by_score) {
        rank = -vocab.token_get_score(merged);
        return merged;
    }
    // A stored merge cannot hold a space, and llama.cpp aborts when asked for one.
    rank = joined.find(' ') == std::string::npos ? vocab.find_bpe_rank(first, second) : -1;
    return rank < 0 ? none : merged;
}

void bpe::encode(text_view word, std::vector<int32_t> & ids) const {
    if (const int32_t whole = ignore_merges ? find(encode_utf8(word)) : none; whole != none) {
        ids.push_back(whole);
        return;
    }

    // A linked list over `symbols`, in which a merge keeps its left half's place.
    std::vector<int32_t> symbols = characters(word);
    const int            count   = symbols.size();
    std::vector<int>     next(count), previous(count + 1);
    for (int i = 0; i < count; ++i) {
        next[i]     = i + 1;
        previous[i] = i - 1;
    }

    std::priority_queue<candidate> queue;

    const auto offer = [&](int position) {
        if (position >= 0 && next[position] < count) {
            candidate pair{0, position, symbols[position], symbols[next[position]], none};
            pair.merged = merge(pair.left, pair.right, pair.rank);
            if (pair.merged != none) {
                queue.push(pair);
            }
        }
    };
    for (int i = 0; i < count; ++i) {
        offer(i);
    }
    while (!queue.empty()) {
        const candidate best = queue.top();
        queue.pop();
        const int left = best.position, right = next[left];
        if (symbols[left] != best.left || right == count || symbols[right] != best.right) {
            continue;  // an earlier merge took one of the two
        }
        symbols[left]         = best.merged;
        symbols[right]        = none;
        next[left]            = next[right];
        previous[next[right]] = left;
        offer(previous[left]);
        offer(left);
    }
    for (int i = 0; i < count; i = next[i]) {
        ids.push_back(symbols[i]);
    }
}

}  // namespace tritforge
