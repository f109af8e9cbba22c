// A prefix's name is a hash of its tokens and of all else that changes its bits, so equal names mean equal bits.
// The hash is SHA-256, cut to 128 bits, since a server's clients choose the tokens.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tritforge {

using prefix_name = std::array<uint8_t, 16>;

using position = std::array<int32_t, 4>;  // on each axis of M-RoPE; for text, all are the same

// A run of tokens, with the name of each of its prefixes. A picture's tokens are negative, and come from its hash.
class named_tokens {
public:
    // `identity` says all but the tokens.
    explicit named_tokens(const std::string & identity = "");

    void push_back(int32_t token);

    // `id` says all that changes the picture's embeddings. The text after it goes on from position `next`.
    void push_picture(const std::string & id, const std::vector<position> & of_tokens, int32_t next);

    // The most tokens, up to `count`, that do not end within a picture.
    int whole(int count) const;

    int                 size() const { return (int) tokens.size(); }
    const int32_t *     data() const { return tokens.data(); }
    const prefix_name & name(int count) const { return names[count]; }  // of the first `count` tokens
    const position *    positions() const { return places.data(); }       // with one more, for the next token

private:
    std::vector<int32_t>     tokens;
    std::vector<prefix_name> names;
    std::vector<position>    places = { position() };
    std::map<int, int>       picture_starts;  // by their ends
};

}  // namespace tritforge
