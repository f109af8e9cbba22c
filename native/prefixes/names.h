// A prefix's name is a hash of its tokens and of all else that changes its bits, so equal names mean equal bits.
// The hash is SHA-256, cut to 128 bits, since a server's clients choose the tokens.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace tritforge {

using prefix_name = std::array<uint8_t, 16>;

// A run of tokens, with the name of each of its prefixes.
class named_tokens {
public:
    // `identity` says all but the tokens.
    explicit named_tokens(const std::string & identity = "");

    void push_back(int32_t token);

    int                 size() const { return (int) tokens.size(); }
    const int32_t *     data() const { return tokens.data(); }
    const prefix_name & name(int count) const { return names[count]; }  // of the first `count` tokens

private:
    std::vector<int32_t>     tokens;
    std::vector<prefix_name> names;
};

}  // namespace tritforge
