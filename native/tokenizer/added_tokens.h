// Tokens that are cut out of the text before anything else sees it.
#pragma once

#include "tokenizer/text.h"

#include <cstdint>
#include <unordered_map>

namespace tritforge {

// The bits of tokenizer.tritforge.added_flags.
enum added_flag : int32_t {
    added_special       = 1,
    added_lstrip        = 2,
    added_rstrip        = 4,
    added_single_word   = 8,
    added_normalized    = 16,
    added_outside_model = 32,
    added_known_flags   = 63,
};

class added_tokens {
public:
    static constexpr int32_t plain_text = -1;

    struct segment {
        size_t  begin, end;
        int32_t id;  // or plain_text
    };

    void insert(text_view content, int32_t id, int32_t flags);

    // The leftmost, longest matches and the text between them.
    std::vector<segment> split(text_view subject, bool parse_special) const;

private:
    struct node {
        int32_t id    = plain_text;
        int32_t flags = 0;
    };

    const node * longest_match(text_view subject, size_t begin, size_t & end) const;

    std::vector<node>                    nodes{1};  // a trie
    std::unordered_map<uint64_t, size_t> edges;     // by parent and character
};

}  // namespace tritforge
