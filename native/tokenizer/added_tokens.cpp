#include "tokenizer/added_tokens.h"

#include <algorithm>

namespace tritforge {

static uint64_t edge(size_t parent, char32_t c) {
    return static_cast<uint64_t>(parent) << 32 | c;
}

void added_tokens::insert(text_view content, int32_t id, int32_t flags) {
    size_t at = 0;
    for (const char32_t c : content) {
        at = edges.emplace(edge(at, c), nodes.size()).first->second;
        nodes.resize(std::max(nodes.size(), at + 1));
    }
    nodes[at] = {id, flags};
}

const added_tokens::node * added_tokens::longest_match(text_view subject, size_t begin, size_t & end) const {
    const node * longest = nullptr;
    for (size_t i = begin, at = 0; i < subject.size(); ++i) {
        const auto child = edges.find(edge(at, subject[i]));
        if (child == edges.end()) {
            break;
        }
        at = child->second;
        if (nodes[at].id != plain_text) {
            longest = &nodes[at];
            end     = i + 1;
        }
    }
    return longest;
}

std::vector<added_tokens::segment> added_tokens::split(text_view subject, bool parse_special) const {
    static const char_set space = char_set::named("Space");
    static const char_set word  = [] {
        char_set with_joiners(0x200C, 0x200D);  // as Rust's \w has them
        with_joiners.add(char_set::named("Word"));
        return with_joiners;
    }();

    std::vector<segment> segments;
    size_t               covered = 0;
    for (size_t at = 0; at < subject.size();) {
        size_t       begin = at, end = at + 1;
        const node * token = longest_match(subject, begin, end);
        at                 = end;  // even a match that is then passed over hides what it overlaps
        if (!token || (token->flags & added_special && !parse_special)) {
            continue;
        }
        if (token->flags & added_single_word &&
            ((begin > 0 && word.contains(subject[begin - 1])) || (end < subject.size() && word.contains(subject[end])))) {
            continue;
        }
        while (token->flags & added_lstrip && begin > covered && space.contains(subject[begin - 1])) {
            --begin;
        }
        if (token->flags & added_rstrip) {
            for (end = std::max(end, covered); end < subject.size() && space.contains(subject[end]);) {
                ++end;
            }
        }
        if (begin > covered) {
            segments.push_back({covered, begin, plain_text});
        }
        segments.push_back({begin, end, token->id});
        covered = end;
    }
    if (covered < subject.size()) {
        segments.push_back({covered, subject.size(), plain_text});
    }
    return segments;
}

}  // namespace tritforge
