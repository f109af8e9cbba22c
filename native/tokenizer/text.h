// Text as code points, and sets of them.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tritforge {

using text      = std::u32string;
using text_view = std::u32string_view;

// A byte that is not UTF-8 becomes the surrogate U+DC00 + byte, and encoding gives the byte back.
text        decode_utf8(std::string_view bytes);
std::string encode_utf8(text_view characters);

class char_set {
public:
    char_set() = default;
    char_set(char32_t first, char32_t last);

    // A general category, a script, Space, Word, Numeric or Punctuation8. Throws on any other name.
    static char_set named(const std::string & name);

    void     add(const char_set & other);
    char_set complement() const;
    char_set in_any_case() const;

    bool contains(char32_t c) const { return c < latin1.size() ? latin1[c] : search(c); }

private:
    void normalise();
    bool search(char32_t c) const;

    std::vector<std::pair<char32_t, char32_t>> ranges;  // inclusive, sorted and disjoint
    std::bitset<256>                           latin1;  // the same, for the commonest characters
};

}  // namespace tritforge
