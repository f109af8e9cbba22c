// Tokens that a grammar's rules would take, but that would spoil the answer's text.

#include "llama-grammar.h"
#include "llama-vocab.h"

#include <algorithm>

namespace {

// llama.cpp's decoder takes overlong forms, surrogates, numbers past Unicode, and any byte after a first one.
bool continues_utf8(llama_partial_utf8 state, const std::string & piece) {
    for (const unsigned char byte : piece) {
        if (state.n_remain > 0) {
            // Only a character's second byte can meet these values.
            const bool of_three = state.n_remain == 2, of_four = state.n_remain == 3;
            const int  least = of_three && state.value == 0 ? 0xA0 : of_four && state.value == 0 ? 0x90 : 0x80;
            const int  most  = of_three && state.value == 0xD ? 0x9F : of_four && state.value == 4 ? 0x8F : 0xBF;
            if (byte < least || byte > most) {
                return false;
            }
            state = { state.value << 6 | (byte & 0x3F), state.n_remain - 1 };
        } else if (byte >= 0x80) {
            if (byte < 0xC2 || byte > 0xF4) {
                return false;
            }
            const int more = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
            state          = { uint32_t(byte & (0x3F >> more)), more };
        }
    }
    return true;
}

// Whether the rule lists this very character. A range or a negated class does not.
bool names(const llama_grammar_element * element, uint32_t character) {
    if (element->type != LLAMA_GRETYPE_CHAR) {
        return false;
    }
    do {
        const bool is_range = element[1].type == LLAMA_GRETYPE_CHAR_RNG_UPPER;
        if (!is_range && element->value == character) {
            return true;
        }
        element += is_range ? 2 : 1;
    } while (element->type == LLAMA_GRETYPE_CHAR_ALT);
    return false;
}

// Whether the grammar goes on with this very text, as it does with a template's markers.
bool spells(llama_grammar grammar, const std::string & piece) {
    std::vector<uint32_t> characters = llama_grammar_decode_utf8(piece, grammar.partial_utf8).first;
    characters.pop_back();  // a zero
    for (const uint32_t character : characters) {
        auto &     stacks   = grammar.stacks;
        const auto is_other = [&](const llama_grammar_stack & stack) { return stack.empty() || !names(stack.back(), character); };
        stacks.erase(std::remove_if(stacks.begin(), stacks.end(), is_other), stacks.end());
        llama_grammar_accept(&grammar, character);
    }
    return !grammar.stacks.empty();
}

}  // namespace

// A control token prints as nothing, or ends the answer, so it is no free text. It may still come where the answer may end.
bool tritforge_grammar_may_take(const llama_grammar & grammar, llama_token token, const std::string & piece) {
    if (!continues_utf8(grammar.partial_utf8, piece)) {
        return false;
    }
    if (!(grammar.vocab->token_get_attr(token) & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN))) {
        return true;
    }
    const auto takes_any = [](const llama_grammar_stack & stack) { return stack.empty() || stack.back()->type == LLAMA_GRETYPE_TOKEN_NOT; };
    return llama_grammar_is_opaque(grammar, token) || std::any_of(grammar.stacks.begin(), grammar.stacks.end(), takes_any) ||
           spells(grammar, piece);
}
