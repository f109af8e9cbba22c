// How a prompt says that the spelling of a control token is only text: a character of it is escaped. The tokenizers
// find no token there, and put the character back before they split the text between tokens into words.
//
// An escaped byte is U+FFFE, then U+FDD0 plus its high four bits, then U+FDE0 plus its low four. Unicode sets these
// noncharacters aside for a program's own use, so no template looks for them, trims them or changes their case.
#pragma once

#include <string>
#include <string_view>

namespace tritforge {

constexpr char32_t         ESCAPE      = 0xFFFE;
constexpr std::string_view ESCAPE_UTF8 = "\xEF\xBF\xBE";

inline std::string escape(std::string_view bytes) {
    std::string escaped;
    for (const unsigned char byte : bytes) {
        escaped += ESCAPE_UTF8;
        escaped += { '\xEF', '\xB7', char(0x90 | byte >> 4), '\xEF', '\xB7', char(0xA0 | (byte & 15)) };
    }
    return escaped;
}

inline std::string unescape(std::string_view text) {
    constexpr size_t LENGTH = 9, HIGH = 5, LOW = 8;
    std::string plain;
    for (size_t at; (at = text.find(ESCAPE_UTF8)) != text.npos && at + LENGTH <= text.size();) {
        const char byte       = char((text[at + HIGH] & 15) << 4 | (text[at + LOW] & 15));
        const bool is_escaped = text.substr(at, LENGTH) == escape({ &byte, 1 });
        plain += text.substr(0, at);
        plain += is_escaped ? byte : text[at];
        text.remove_prefix(at + (is_escaped ? LENGTH : 1));
    }
    return plain += text;
}

// For llama.cpp's own tokenizers, whose fragments refer to a text. The new texts are kept in `store`.
template <typename Fragments, typename Store>
void unescape_fragments(Fragments & fragments, Store & store) {
    for (auto before = fragments.before_begin(); std::next(before) != fragments.end(); ++before) {
        const auto &           fragment = *std::next(before);
        const std::string_view text     = std::string_view(fragment.raw_text).substr(fragment.offset, fragment.length);
        if (text.find(ESCAPE_UTF8) != text.npos) {
            const std::string & plain = store.emplace_front(unescape(text));
            fragments.erase_after(before);
            fragments.emplace_after(before, plain, 0, plain.size());
        }
    }
}

}  // namespace tritforge
