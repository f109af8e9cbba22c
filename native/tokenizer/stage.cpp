#include "tokenizer/stage.h"

#include "loader/refusals.h"
#include "unicode.h"

#include <algorithm>

namespace tritforge {
namespace {

int index_of(const std::string & name, std::initializer_list<std::string_view> names) {
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) {
        refuse_file(refusal::UNSUPPORTED, "the tokenizer stage '" + name + "' is not supported");
    }
    return found - names.begin();
}

// GPT-2's alphabet: a printable character for each byte.
text to_byte_alphabet(text_view piece) {
    static const text alphabet = [] {
        text letters;
        for (int byte = 0; byte < 256; ++byte) {
            letters += decode_utf8(unicode_byte_to_utf8(byte));
        }
        return letters;
    }();

    text result;
    for (const unsigned char byte : encode_utf8(piece)) {
        result += alphabet[byte];
    }
    return result;
}

}  // namespace

stage::stage(const std::string & name, const std::string & first, const std::string & second) {
    inverted = name == "split_inverted";
    op       = inverted ? split :
                          operation(index_of(name, {"split", "replace", "prepend", "ensure_prefix", "nfc", "byte_level"}));
    if (op == split) {
        delimiter = compile_pattern(first);
        on_match  = behaviour(index_of(second, {"Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext"}));
    } else if (op == replace) {
        delimiter = compile_pattern(first);
        content   = decode_utf8(second);
    } else if (op == prepend || op == ensure_prefix) {
        content    = decode_utf8(first);
        first_only = index_of(second, {"always", "first"}) == 1;
    }
}

std::vector<span> stage::parts(text_view piece) const {
    std::vector<span> kept;
    bool              follows_delimiter = false;

    const auto add = [&](span part, bool is_delimiter) {
        const bool joins = (on_match == contiguous && is_delimiter == follows_delimiter) ||
                           (on_match == merged_with_previous && is_delimiter && !follows_delimiter) ||
                           (on_match == merged_with_next && !is_delimiter && follows_delimiter);
        if (joins && !kept.empty()) {
            kept.back().end = part.end;
        } else if (on_match != removed || !is_delimiter) {
            kept.push_back(part);
        }
        follows_delimiter = is_delimiter;
    };

    size_t at = 0;
    for (const span match : find_all(delimiter, piece)) {
        if (match.begin > at) {
            add({at, match.begin}, inverted);
        }
        add(match, !inverted);
        at = match.end;
    }
    if (at < piece.size()) {
        add({at, piece.size()}, inverted);
    }
    kept.erase(std::remove_if(kept.begin(), kept.end(), [](span part) { return part.begin == part.end; }), kept.end());
    return kept;
}

text stage::rewrite(text_view piece, bool starts_input) const {
    if (piece.empty()) {
        return {};
    }
    if (op == byte_level) {
        return to_byte_alphabet(piece);
    }
    if (op == nfc) {
        const auto composed = unicode_cpts_normalize_nfc({piece.begin(), piece.end()});
        return {composed.begin(), composed.end()};
    }
    if (op == replace) {
        text   result;
        size_t at = 0;
        for (const span match : find_all(delimiter, piece)) {
            result.append(piece.substr(at, match.begin - at)).append(content);
            at = match.end;
        }
        return result.append(piece.substr(at));
    }
    const bool present = op == ensure_prefix && piece.substr(0, content.size()) == content;
    return present || (first_only && !starts_input) ? text(piece) : text(content).append(piece);
}

}  // namespace tritforge
